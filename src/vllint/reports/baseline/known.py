"""Which findings of a scan the baseline knows. Each recorded finding excuses one, so a copy of a known row is new."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import deepcopy
from itertools import chain, compress, groupby
from operator import not_
from typing import Any

from vllint.commands.scan.scan import FindingInContext, Scan
from vllint.commands.writing.loaded_folders import check_outside_datasets
from vllint.core.findings import Finding, Severity, Tally
from vllint.core.messages import counted
from vllint.data.containers.content import Content, content_of_text
from vllint.engine.execution.file_result import FileResult
from vllint.engine.plan import Plan
from vllint.reports.baseline import file as baseline_file
from vllint.reports.baseline.file import Baseline, KnownFinding
from vllint.reports.baseline.places import MODEL, Places

_SLICE = re.compile(r"\[\d+:\d+\]")  # its numbers may count line ends
_GROWTH = 1.1  # by which a known loss of rows may grow


def load_baseline(plan: Plan) -> Baseline | None:
    """Read the baseline, if there is one. A bad file should fail before the scan, which may be long."""
    gate = plan.reporting
    if gate.write_baseline is not None:
        check_outside_datasets(plan, "--write-baseline", [gate.write_baseline])
        return baseline_file.read_to_replace(gate.write_baseline, plan.files)
    return None if gate.baseline_path is None else baseline_file.read(gate.baseline_path)


def apply_baseline(scan: Scan, baseline: Baseline | None) -> "Known | None":
    """Match the scan against the baseline. Under --write-baseline, its findings are recorded first."""
    gate = scan.plan.reporting
    if baseline is None or (gate.write_baseline is not None and scan.unrecognised):
        return None
    known = Known(scan, str(gate.baseline_path), baseline)
    if gate.write_baseline is not None:
        baseline_file.write(known.path, baseline := known.brought_up_to_date())
        known = Known(scan, known.path, baseline)
    return known


class Known:
    """A scan's findings, matched against a baseline. Iterating over it gives the new ones."""

    def __init__(self, scan: Scan, path: str, baseline: Baseline) -> None:
        self.path, self._scan, self._labels = path, scan, baseline.labels
        self._places = Places(path, scan)
        self._files = {self._places.name(file.source.path): file for file in scan.files}
        self._unused: Counter[KnownFinding] = Counter()
        for entry, count in baseline.counts.items():
            self._unused[self._respelled(entry)] += count
        self._losses = {self._respelled(entry): loss for entry, loss in baseline.losses.items()}
        self._is_known = self._match()
        unused = {} if scan.task.repairs else self._unused  # what `fix` repairs may still stand in its input
        self.stale = sum(count for entry, count in unused.items() if self._was_checked(entry))
        self.counts: Counter[Severity] = Counter(finding.severity for finding in compress(scan, self._is_known))

    def __iter__(self) -> Iterator[Finding]:
        return compress(self._scan, map(not_, self._is_known))

    def without_known(self, total: Tally) -> Tally:
        """The counts of the new findings. What the trainer does with the rows stays: a baseline repairs nothing."""
        tally = deepcopy(total)
        tally.forget_findings()
        new = compress(self._scan.findings_in_context(), map(not_, self._is_known))
        for _, group in groupby(new, lambda one: (one.finding.path, one.finding.row, one.finding.line)):
            flagged, drafts = None, []
            for finding, row, draft, _ in group:
                if row is None:
                    tally.note_whole(finding)
                else:
                    flagged = flagged or row
                    drafts.append(draft)
            if flagged:
                flagged._replace(findings=drafts, rewrite=None).count_into(tally)
        tally.fixed_rows = total.fixed_rows
        return tally

    @property
    def summary(self) -> dict[str, Any]:
        return {"known": self.counts.total(), "known_errors": self.counts["error"], "stale": self.stale}

    @property
    def sentence(self) -> str:
        errors, warnings = (counted(self.counts[one], f"known {one}") for one in ("error", "warning"))
        if self._scan.plan.reporting.write_baseline is not None:
            return f"Recorded {errors} and {warnings} in {self.path}."
        stale = f" {self.stale:,} more {'is' if self.stale == 1 else 'are'} stale; --write-baseline drops those."
        return f"Left out {errors} and {warnings}, by {self.path}.{stale if self.stale else ''}"

    def brought_up_to_date(self) -> Baseline:
        """Today's findings, and the old entries for the files and rules that this scan did not check."""
        counts = Counter({entry: count for entry, count in self._unused.items() if not self._was_checked(entry)})
        labels = dict(self._labels)
        losses = {entry: loss for entry, loss in self._losses.items() if counts[entry]}
        for one in chain(self._scan.findings_in_context(), self._scan.replaced()):
            counts[entry := self._entry(one)] += 1
            labels[entry.content] = _content(one).label
            if one.draft.lost_rows:
                losses[entry] = one.draft.lost_rows, round(one.draft.lost_share, 4)
        return Baseline(+counts, labels, losses)

    def _match(self) -> bytearray:
        """Whether each finding is known, in order. Rows that are still in their file are matched first."""
        scan = self._scan
        is_known = bytearray(map(self._take_in_place, scan.findings_in_context()))
        hidden = [(one.finding.path, entry) for one in scan.replaced() if not self._take(entry := self._entry(one))]
        homes = defaultdict(list)
        for entry in filter(self._was_checked, +self._unused):
            homes[_travelling(entry)].append(entry.path)

        def take_moved(entry: KnownFinding) -> bool:
            return any(self._take(entry._replace(path=home)) for home in homes.get(_travelling(entry), ()))

        # A finding that stands for many rows is new if one of those is.
        grown = {path for path, entry in hidden if not take_moved(entry)}
        for index, one in enumerate(scan.findings_in_context() if homes or grown else ()):
            if one.row or one.stands_for_rows:  # any other finding about a whole file excuses no other file
                is_known[index] = is_known[index] or take_moved(self._entry(one))
            is_known[index] &= not (one.stands_for_rows and one.finding.path in grown)
        return is_known

    def _respelled(self, entry: KnownFinding) -> KnownFinding:
        return entry._replace(path=self._places.respelled(entry.path))

    def _take_in_place(self, one: FindingInContext) -> bool:
        """Use up the baseline's entry for this finding in its own file, if there is one."""
        entry = self._entry(one)
        if one.row is not None:
            return self._take(entry)
        # An entry that names no subject is about any.
        recorded = entry if self._unused[entry] else entry._replace(content="")
        rows, share = self._losses.get(recorded, (math.inf, 1))
        has_grown = one.draft.lost_rows > _GROWTH * rows or one.draft.lost_share > _GROWTH * share
        return (self._take(entry) or self._take(recorded)) and not has_grown

    def _take(self, entry: KnownFinding) -> bool:
        """Use up the baseline's entry for a finding. A known error excuses a warning, but not the reverse."""
        for recorded in (entry, entry._replace(severity="error")):
            if self._unused[recorded]:
                self._unused[recorded] -= 1
                return True
        return False

    def _entry(self, one: FindingInContext) -> KnownFinding:
        finding, content = one.finding, _content(one)
        field = _SLICE.sub("", finding.field or "").replace("\0", "")
        return KnownFinding(self._places.name(finding.path), finding.rule, finding.severity, field, content.digest)

    def _was_checked(self, entry: KnownFinding) -> bool:
        """Whether this scan would have made the finding, if the fault were still there."""
        if entry.path in self._files:
            return _runs(entry.rule, self._files[entry.path])
        train = self._scan.plan.train
        if entry.path == MODEL or (train and entry.path == self._places.name(train.path)):
            return any(entry.rule in file.session.rules for file in self._scan.one_of_each_job)
        return self._places.is_gone(entry.path)


def _content(one: FindingInContext) -> Content:
    if one.row is not None:
        return one.row.content
    return content_of_text(one.draft.subject) if one.draft.subject else Content()


def _travelling(entry: KnownFinding) -> tuple[str, ...]:
    """What a finding is known by in another file: its row's content, or else the name of its file."""
    return entry.rule, entry.field, entry.content or posixpath.basename(entry.path)


def _runs(name: str, file: FileResult) -> bool:
    rule = file.session.rules.get(name)
    if rule is None or (rule.skip and rule.skip(file.context)):
        return False
    return not (file.session.settings.no_media and any(name == other for other, _ in file.tally.unchecked))
