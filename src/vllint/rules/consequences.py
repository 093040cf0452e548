"""Work out what a row's findings lead to: training stops, or the row is dropped, or it is trained on corrupted."""

from collections.abc import Iterable

from vllint.core.findings import Consequence, DraftFinding
from vllint.measure.trainer.base import Trainer
from vllint.rules import RULES

_ORDER = {"drops": 1, "stops": 2, "corrupts": 3}


def consequence_of(finding: DraftFinding) -> Consequence | None:
    """What a finding leads to, unless the trainer skips failing rows. An error stops training, if not known not to."""
    if finding.effect == "drops":
        return "drops"
    if finding.warning:
        return None
    if finding.effect in ("raises", "needs converting"):
        return "stops"
    return "corrupts" if finding.effect == "corrupts" or RULES[finding.rule].corrupts else "stops"


def fails_in_loader(finding: DraftFinding) -> bool:
    """Whether the finding raises as its row is loaded. Some trainers survive that, but none survives a later error."""
    return not finding.warning and finding.effect not in ("corrupts", "cuts") and RULES[finding.rule].stops_loading


def row_consequence(findings: Iterable[DraftFinding], skipping: Trainer | None) -> tuple[Consequence, str] | None:
    """The first consequence for a row, with its rule. `skipping` is the trainer, if the row goes through its loader."""
    consequences: list[tuple[int, Consequence, str]] = []
    for finding in findings:
        if skipping is not None and fails_in_loader(finding):
            consequences.append((0, "drops" if skipping.loader.skips_failures else "stops", finding.rule))
        elif consequence := consequence_of(finding):
            consequences.append((_ORDER[consequence], consequence, finding.rule))
    return min(consequences, key=lambda ranked: ranked[0])[1:] if consequences else None
