"""The one thing that a report says of training: it stops, or it trains on so many rows, or vllint can't tell."""

from collections import Counter
from typing import Literal, NamedTuple

from vllint.commands.scan.scan import Scan
from vllint.core.findings import Consequence, Tally
from vllint.core.messages import counted
from vllint.measure.trainer.registry import is_plain
from vllint.rules import RULES
from vllint.rules.consequences import consequence_of

_RULES_NAMED = 4
_ASK = "`vllint dry-run` asks the real trainer."


class Verdict(NamedTuple):
    outcome: Literal["stops", "trains", "unknown"]
    text: str
    stopping_rows: int
    dropped_rows: int
    corrupted_rows: int


def verdict_of(scan: Scan, tally: Tally, gaps: int) -> Verdict:
    """`tally` is the scan's own, since a baseline mends nothing. `gaps` counts the unchecked settings and files."""
    rows, stoppers, trained = _consequences(scan)
    trainers = [file.session.trainer for file in scan.one_of_each_job]
    names = dict.fromkeys(one.name for one in trainers) or [scan.plan.settings.trainer]
    who = "A run" if len(names) > 1 or any(map(is_plain, names)) else next(iter(names))
    stopping, dropped, corrupted = (rows[consequence].total() for consequence in ("stops", "drops", "corrupts"))

    def verdict(outcome: Literal["stops", "trains", "unknown"], text: str) -> Verdict:
        return Verdict(outcome, text, stopping, dropped, corrupted)

    is_empty = dropped and not trained + corrupted + stopping and not gaps
    if scan.dry_run is not None:  # the real trainer has the last word
        if tally.findings["trainer-crash", "error"]:
            return verdict("stops", f"{who} would stop, or lose rows unasked: the real trainer failed on the sample.")
        if tally.count("error") or stoppers or stopping:
            return verdict("unknown", "No verdict: the real trainer took the sample, but not as the scan foresaw.")
    if stoppers:
        return verdict("stops", f"{who} would stop before it trains {_named(stoppers)}.")
    if scan.unrecognised or not scan.files:
        return verdict("unknown", f"No verdict: {'a file holds no sample' if scan.files else 'there is no dataset'}.")
    if stopping:
        return verdict(
            "stops", f"{who} would stop with an error, on {counted(stopping, 'row')} {_named(rows['stops'])}."
        )
    if is_empty:
        return verdict("stops", f"{who} would stop, since it drops every row {_named(rows['drops'])}.")
    if gaps:
        what = "1 setting or file was" if gaps == 1 else f"{gaps:,} settings or files were"
        return verdict("unknown", f"No verdict: {what} not checked.{'' if scan.dry_run else f' {_ASK}'}")
    if (odd := next((one for one in trainers if not one.is_compared), None)) and not scan.dry_run:
        return verdict(
            "unknown", f"No verdict: vllint was never compared with {odd.name} for {odd.family.name}. {_ASK}"
        )
    unsure = min(tally.unsure_rows, trained)
    trained -= unsure
    if unsure and not trained + corrupted:
        return verdict("unknown", f"No verdict: {counted(unsure, 'row')} could not be checked in full.")
    parts = [f"train on {trained:,} of {counted(tally.rows - tally.quarantined_rows, 'row')}"]
    held_out = sum(
        file.tally.trained_rows - file.tally.unsure_rows
        for file, one in zip(scan.files, scan.plan.inputs, strict=True)
        if one.listed and not one.listed.is_training
    )
    parts[0] += f" ({min(held_out, trained):,} of them only to evaluate)" if held_out else ""
    parts += [f"take {corrupted:,} corrupted {_named(rows['corrupts'])}"] if corrupted else []
    parts += [f"drop {dropped:,} {_named(rows['drops'])}"] if dropped else []
    parts += (
        [f"leave {unloaded:,} unloaded"] if (unloaded := sum(one.tally.unloaded_rows for one in scan.files)) else []
    )
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    text = f"{who} would {listed}{', as far as was checked' if _is_partial(scan) else ''}."
    return verdict("trains", text + f" {unsure:,} more could not be checked in full." * bool(unsure))


def _consequences(scan: Scan) -> tuple[dict[Consequence, Counter[str]], Counter[str], int]:
    """Rows by fate and rule; the errors that stop training before any row; and the rows that go in intact."""
    rows: dict[Consequence, Counter[str]] = {"stops": Counter(), "drops": Counter(), "corrupts": Counter()}
    stoppers = Counter(one.rule for one in scan.about_setup if consequence_of(one) == "stops")
    spoilers = [one.rule for one in scan.about_setup if consequence_of(one) == "corrupts"]
    trained = 0
    for file in scan.files:
        consequences, intact = file.tally.consequences.copy(), file.tally.trained_rows
        if scan.quarantined:
            consequences -= Counter(
                flagged.consequence for _, _, flagged in scan.rows(file) if flagged.leaves and flagged.consequence
            )
            intact -= scan.trainable_rows_set_aside(file)
        for (consequence, rule), number in consequences.items():
            rows[consequence][rule] += number
        # One that stands for rows' findings is counted in those rows already.
        found = [
            one for one in scan.conclusions(file) if not one.replaces and (one.row is None or not scan.quarantined)
        ]
        stoppers.update(one.finding.rule for one in found if consequence_of(one.finding) == "stops")
        spoiling = [(one.finding.rule, one.row) for one in found if consequence_of(one.finding) == "corrupts"]
        for rule, row in [*((rule, None) for rule in spoilers), *spoiling]:
            number = intact if row is None else min(intact, 1)
            rows["corrupts"][rule] += number
            intact -= number
        trained += intact
    return rows, stoppers, trained


def _is_partial(scan: Scan) -> bool:
    """A rule that finds errors or dropped rows was turned off, or could not judge some row that is said to train."""
    decisive = {name for name, rule in RULES.items() if rule.severity == "error" and not rule.needs_trainer}
    return bool(scan.plan.excluded) or any(
        not decisive <= file.session.rules.keys()
        or not (file.session.trainer.is_plain or "dropped-row" in file.session.rules)
        or file.session.model.guessed
        or any(rule in decisive for rule, _ in file.tally.unchecked - file.tally.unchecked_if_failed)
        for file in scan.files
    )


def _named(rules: Counter[str]) -> str:
    names = [rule for rule, number in rules.most_common() if number]
    return f"({', '.join(names[:_RULES_NAMED])}{', ...' if len(names) > _RULES_NAMED else ''})"
