"""A scan, and then a covering sample of its rows through the real trainer. Only what that shows is reported."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from vllint.commands.dry_run.comparing import compare, crash
from vllint.commands.dry_run.handover import Pick, hand_over, why_not_handed_over
from vllint.commands.dry_run.picking import Pool, pick
from vllint.commands.dry_run.trainer_process import events_of, find_interpreter
from vllint.commands.dry_run.traits import NOT_RUN, Survey, why_not_run
from vllint.commands.dry_run.worker.adapter import MACHINE_SETTINGS
from vllint.commands.dry_run.worker.request import Json, Request
from vllint.commands.scan.flagged_row import digest_of
from vllint.commands.scan.scan import Scan
from vllint.core.errors import VllintError
from vllint.core.findings import DraftFinding, Finding, Tally, Unchecked
from vllint.core.messages import counted, location
from vllint.core.secrets import secrets_in
from vllint.core.settings import Settings
from vllint.data.containers.content import id_of
from vllint.engine.execution.file_result import FileResult
from vllint.engine.execution.shard import Progress
from vllint.engine.plan import Plan
from vllint.engine.plan.job import Session, session_for
from vllint.measure.trainer.config import ScriptConfig, TrainConfig, read_section
from vllint.measure.trainer.unknown_options import Gap
from vllint.models.families.base import MEDIA_SETTINGS
from vllint.models.transformers_versions import is_release
from vllint.rules import RULES
from vllint.rules.linter import Linter, graded, judged

_RULES = ("dropped-row", "trainer-crash", "count-mismatch")
_GIVEN_SETTINGS = (*MEDIA_SETTINGS, "max_length", "media_root", "resize", "train_on_responses_only", "audio_in_video")
_STEPS = "gradient_accumulation_steps"
_LEFT_OUT_SHOWN = 3
_NOTHING_KEPT = "See why it drops them; the config may not fit the data."


@dataclass(frozen=True)
class Asked:
    python: str
    step: bool
    timeout: float


def check_plan(plan: Plan, asked: Asked) -> None:
    """Before the scan, which may be long."""
    find_interpreter(asked.python)
    if not plan.parts:
        raise VllintError("none of the files is a dataset")
    for session in {session_for(part.job) for part in plan.parts}:
        if session.trainer.adapter is None:
            raise VllintError(f"dry-run can't run {session.trainer.name}, which is not a package")
        if session.model.folder is None:
            raise VllintError("dry-run needs the model's own files: give --model a folder or a Hub id, not a preset")
        if session.settings.no_media:
            raise VllintError("the trainer opens the media, so dry-run can't go with --no-media")


class DryRun(Scan):
    def __init__(self, plan: Plan, task: Survey, progress: Progress | None = None) -> None:
        super().__init__(plan, task, progress)
        self.picks: list[Pick] = []
        self.left_out: list[str] = []
        self._inputs = dict(zip(self.files, plan.inputs, strict=True))
        self._found: list[tuple[int, int, Finding]] = []  # each after its file's index and its row
        if isinstance(plan.train, ScriptConfig) and plan.about_config:  # the trainer gets no script to refuse
            faults = (graded(RULES[one.rule], one).placed(plan.train.path) for one in plan.train.faults)
            self._found += [(-1, -1, fault) for fault in faults if fault in self.about_model]
        self._runs: list[Json] = []  # one for each process
        self._notices: list[str] = []
        self._has_refused = False
        self._doubted: list[Pick] = []
        self._unchecked: Counter[tuple[str, str]] = Counter()
        for trait, number in (entry for file in self.files for entry in file.tally.traits.items()):
            if trait.startswith(NOT_RUN):
                self._unchecked.update({(rule, trait.removeprefix(NOT_RUN)): number for rule in _RULES})

    def sample(self, most: int) -> None:
        rows, self.left_out = pick([Pool.of(*pair) for pair in self._inputs.items()], most)
        for index, places in groupby(rows, lambda place: place[0]):
            file = self.files[index]
            for number, line, record in file.records(row for _, row in places):
                one = Pick(file, number, line, record, file.session.measure(record, file.context))
                if not isinstance(one.row, DraftFinding) and why_not_run(one.row):
                    continue
                if why := why_not_handed_over(one):
                    self._unchecked.update((rule, why) for rule in _RULES)
                else:
                    self.picks.append(one)
        if not self.picks:
            reasons = dict.fromkeys([*self.unrecognised, *(why for _, why in self._unchecked)])
            raise VllintError(f"no row can go to the trainer: {'; '.join(reasons)}")

    def ask(self, asked: Asked, on_event: Callable[[Json], None]) -> None:
        """One process for each set of settings. A config's datasets differ only in how they are read."""
        groups: dict[Settings, list[Pick]] = {}
        for one in self.picks:
            groups.setdefault(replace(one.file.job.settings, columns=(), trainer_options=()), []).append(one)
        for picks in groups.values():
            request = self._request(picks, asked)
            places = [location(one.file.source.path, one.number, one.line) for one in picks]
            name = picks[0].file.session.trainer.name
            dropped = 0
            for event in events_of(request, asked.python, asked.timeout, name, places, self._secrets()):
                on_event(event)
                self._take(event, picks)
                dropped += "dropped" in event and picks[event["row"]] not in self._doubted
            if dropped == len(picks):
                message = f"{name} keeps no row of the sample, and raises if it has nothing to train on"
                self._add(picks[0].file, DraftFinding(message, remedy=_NOTHING_KEPT, rule="trainer-crash"))

    def __iter__(self) -> Iterator[Finding]:
        return (finding for *_, finding in sorted(self._found, key=lambda entry: entry[:2]))

    def total(self) -> Tally:
        scanned = super().total()
        tally = Tally(scanned.rows, scanned.samples, scanned.trained_rows, media=scanned.media)
        tally.unchecked.update({key: rows for key, rows in self._unchecked.items() if key[0] in self.rule_names})
        on_rows = [finding for finding in self if finding.row is not None]
        tally.flagged_rows = len({(one.path, one.row) for one in on_rows})
        tally.failing_rows = len({(one.path, one.row) for one in on_rows if one.severity == "error"})
        tally.findings.update((one.rule, one.severity) for one in on_rows)
        for finding in (finding for finding in self if finding.row is None):
            tally.note_whole(finding)
        return tally

    @property
    def rule_names(self) -> list[str]:
        asked = [name for name in _RULES if any(name in file.session.rules for file in self.one_of_each_job)]
        return list(dict.fromkeys([*asked, *(finding.rule for finding in self)]))

    @property
    def dry_run(self) -> Json:
        def joined(key: str) -> str:
            return ", ".join(dict.fromkeys(run[key] for run in self._runs))

        fields: Json = {key: joined(key) for key in ("trainer", "version", "transformers")}
        overridden = sorted({name for run in self._runs for name in run["overridden"]})
        numbers = {key: sum(run[key] for run in self._runs) for key in ("rows", "stepped_rows")}
        return fields | numbers | {"overridden": overridden, "left_out": self.left_out}

    @property
    def notices(self) -> list[str]:
        return super().notices + (self.own_notices if self._runs else [])

    @property
    def unmodelled(self) -> list[str]:
        """What the real trainer did not follow either."""
        if self._has_refused or not self._runs:
            return super().unmodelled
        # A trainer's own reasons are about its template and its environment, which the real one had.
        return [reason for reason in dict.fromkeys(self.plan.unmodelled) if not self._was_followed(reason)]

    def _was_followed(self, reason: str) -> bool:
        if not isinstance(reason, Gap):
            return False
        return all(
            run["has_config"]
            and reason.key not in run["overridden"]
            and (reason.key in run["follows"] if reason.is_known else run["knows_options"])
            for run in self._runs
        )

    def _followed_options(self) -> set[str]:
        return {one.key for one in self.plan.unmodelled if isinstance(one, Gap) and self._was_followed(one)}

    def _secrets(self) -> list[tuple[str, str]]:
        train = self.plan.train
        if train is None:
            return []
        return train.secrets if isinstance(train, ScriptConfig) else list(secrets_in(read_section(train.path).values))

    def _config_of(self, session: Session) -> TrainConfig | None:
        train = self.plan.train
        return train if train and train.trainer == session.trainer.name else None

    @property
    def unrecognised(self) -> list[str]:
        """The trainer may well take rows that vllint can't read."""
        return [f"{file.source.path} holds no rows" for file in self.files if not file.tally.rows]

    @property
    def own_notices(self) -> list[str]:
        notices, errors = list(self._notices), super().total().count("error")
        if left_out := self.left_out:
            listed = "; ".join(left_out[:_LEFT_OUT_SHOWN]) + "; ..." * (len(left_out) > _LEFT_OUT_SHOWN)
            notices.append(f"the sample lacks {counted(len(left_out), 'kind')} of row, so raise --rows: {listed}")
        return notices + [f"the scan found {counted(errors, 'error')}, which `vllint scan` lists"] * bool(errors)

    def _request(self, picks: list[Pick], asked: Asked) -> Request:
        session, folder = picks[0].file.session, os.path.abspath(tempfile.mkdtemp(dir=self.plan.scratch))
        settings, trainer, train = session.settings, session.trainer, self._config_of(session)
        configured = {name: value for name, (value, _) in train.values.items()} if train else {}
        own = {
            name: value
            for name in _GIVEN_SETTINGS
            if (value := getattr(settings, name) or None) != configured.get(name)
        }
        config = train.path if train else None
        if isinstance(train, ScriptConfig):  # the script itself is never run
            if root := own.get("media_root"):
                own["media_root"] = os.path.abspath(root)
            with open(config := os.path.join(folder, "arguments.json"), "w", encoding="utf-8") as file_of_arguments:
                # No row depends on it, and KTO does not start without.
                stand_in = {_STEPS: 1} if _STEPS in train.unresolved else {}
                json.dump(stand_in | (train.script or {}), file_of_arguments)
        options = trainer.native_options(own) | ({} if train else trainer.assumed_options())
        request = Request(
            str(trainer.adapter), os.path.abspath(str(session.model.folder)), session.model.family.name, folder, [], [],
            config, train.paths if train else {}, own, options,
            asked.step, trust_remote_code=settings.trust_remote_code, allow_remote=settings.allow_remote,
        )  # fmt: skip
        for index, (result, of_file) in enumerate(groupby(picks, lambda one: one.file)):
            listed = self._inputs[result].listed
            file, rows = hand_over(list(of_file), listed.name if train and listed else None, index, folder)
            request.files.append(file)
            request.rows += rows
        if isinstance(train, ScriptConfig):
            request.folder, request.environment = train.paths["folder"], train.environment
            for file in request.files if request.folder else ():
                file.path, file.media_root = os.path.abspath(file.path), os.path.abspath(file.media_root)
        return request

    def _take(self, event: Json, picks: list[Pick]) -> None:
        session = picks[0].file.session
        if "started" in event:
            about = {"trainer": session.trainer.name, "has_config": self._config_of(session) is not None}
            self._runs.append(event["started"] | about | {"rows": 0, "stepped_rows": 0})
            self._note_version(session, event["started"]["transformers"])
        if "doing" in event or not self._runs:
            return
        run = self._runs[-1]
        who = f"{'transformers' if session.trainer.is_plain else run['trainer']} {run['version']}"
        if "refused" in event:
            self._has_refused, train = True, self.plan.train
            if isinstance(train, ScriptConfig) and set(train.unresolved) - {_STEPS, *MACHINE_SETTINGS}:
                lacking = f"without {', '.join(train.unresolved)}, which vllint can't resolve"
                raise VllintError(f"{who} does not start {lacking}: {event['refused']}")
            message, remedy = f"{who} refuses to start: {event['refused']}", "Correct the trainer's config."
            self._add(picks[0].file, DraftFinding(message, remedy=remedy, rule="trainer-crash"), is_of_config=True)
            self._unchecked.update({(rule, "the trainer does not start"): len(picks) for rule in _RULES})
        elif "no_step" in event:
            self._unchecked["trainer-crash", f"no --step: the model can't be shrunk ({event['no_step']})"] += len(picks)
        elif "file" in event:
            message = f"{who} raises as it loads rows of this file together, though it takes each alone"
            file = list(dict.fromkeys(one.file for one in picks))[event["file"]]
            remedy = "Give each column one type in every row."
            self._add(file, DraftFinding(f"{message}: {event['error']}", remedy=remedy, rule="trainer-crash"))
        elif "mix" in event:
            *others, last = (picks[index] for index in event["mix"])
            places = ", ".join(location(one.file.source.path, one.number, one.line) for one in others)
            self._add(last.file, crash(event, who, f" in one batch with {places}"), last)
        elif "row" in event:
            run["rows"], run["stepped_rows"] = run["rows"] + 1, run["stepped_rows"] + (event["stage"] == "stepping")
            one = picks[event["row"]]
            linter = Linter(one.file.context, RULES)
            linter.doubts = linter.doubts.without(self._followed_options())
            if reason := (outcome := linter.lint(one.row)).doubt:  # the trainer had the same default in its place
                self._unchecked.update((rule, reason) for rule in _RULES)
                self._doubted.append(one)
                return
            for result in compare(event, outcome, who):
                if isinstance(result, Unchecked):
                    self._unchecked["count-mismatch", result.reason] += 1
                else:
                    self._add(one.file, result, one)

    def _add(self, file: FileResult, draft: DraftFinding, on: Pick | None = None, is_of_config: bool = False) -> None:
        path = self.plan.train.path if is_of_config and self.plan.train else file.source.path
        place = (on.number, on.line, digest_of(on.record), id_of(on.record)) if on else (None, None, b"", None)
        finding = judged(RULES[draft.rule], draft, file.session.model).placed(path, *place)
        # A row that fails in one batch fails in most, and once says it.
        if draft.rule in file.session.rules and all(finding[:4] != other[:4] for *_, other in self._found):
            self._found.append((self.files.index(file), on.number if on else -1, finding))

    def _note_version(self, session: Session, installed: str) -> None:
        if not is_release(installed, assumed := session.trainer.transformers):
            self._notices.append(
                f"the scan counted for transformers {assumed}, and the trainer has {installed}; "
                f"give --transformers {'.'.join(installed.split('.')[:2])}"
            )
