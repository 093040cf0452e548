"""Which findings rest on an option whose value, or whose effect, vllint does not know."""

from vllint.core.findings import DraftFinding
from vllint.measure.row import AnyRow, ChatRow
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.unknown_options import Reach, unknown_options_in
from vllint.media.paths import local_path

_OF_LENGTH = ("truncated-media", "truncated-answer", "over-length", "length-outlier", "stale-cache")
_OF_THE_LIMIT = ("dropped-row", "trainer-crash")  # where they rest on the model
_OF_THE_PROMPT = ("template-mismatch", "control-token", "foreign-marker", "split-special-token")
_CHOICES = ("template", "model_type")
_OF_FILES = ("missing-media", "unreadable-media", "file-encoding", "mixed-schema", "config-mismatch")


class UnknownOptions:
    def __init__(self, options: list[tuple[Reach, str]]) -> None:
        self._options = options

    @classmethod
    def of(cls, trainer: Trainer) -> "UnknownOptions":
        return cls(unknown_options_in(trainer.settings, trainer.setting_names))

    def __bool__(self) -> bool:
        return bool(self._options)

    def without(self, names: set[str]) -> "UnknownOptions":
        return UnknownOptions([(reach, name) for reach, name in self._options if name not in names])

    @property
    def about_sizes(self) -> str | None:
        """An option that may change the sizes at which the model sees media."""
        return next((name for reach, name in self._options if reach in (Reach.SIZES, Reach.PROMPT)), None)

    def about(self, rule: str, finding: DraftFinding, row: AnyRow | None = None) -> str | None:
        """Why the finding can't be made. `row` is None for a row that is no sample, a dataset or the settings."""
        for reach, option in self._options:
            if _rests_on(reach, rule, finding, row):
                return f"it rests on `{option}`, which vllint can't follow"
        return None


def _rests_on(reach: Reach, rule: str, finding: DraftFinding, row: AnyRow | None) -> bool:
    of_length = rule in _OF_LENGTH or (rule in _OF_THE_LIMIT and finding.rests_on_model)
    of_sizes = of_length or finding.rests_on_model or rule == "setting-mismatch"
    match reach:
        case Reach.LENGTH:
            return of_length
        case Reach.TOOLS:
            return of_length and isinstance(row, ChatRow) and _has_tools(row)
        case Reach.SIZES:
            return of_sizes
        case Reach.PROMPT:
            is_of_template = rule == "trainer-crash" and finding.effect == "corrupts"
            return of_sizes or is_of_template or rule in _OF_THE_PROMPT or finding.field in _CHOICES
        case Reach.TYPES:
            return rule == "mixed-schema"
        case Reach.MEDIA_ROOT:
            return rule == "missing-media" and (row is None or _lacks_only_relative_paths(row))
    if rule == "invalid-row" and row is None:
        return finding.effect is not None  # the rest can't be parsed at all
    if reach is Reach.ROWS:
        return rule not in _OF_FILES
    is_unread = isinstance(row, ChatRow) and row.structure.sample.dialect == "unread"
    return is_unread or (row is None and rule in ("invalid-config", "no-rows") and finding.field not in _CHOICES)


def _has_tools(row: ChatRow) -> bool:
    sample = row.sample
    return bool(sample.tools) or any(turn.role == "tool" or turn.extras for turn in sample.turns)


def _lacks_only_relative_paths(row: AnyRow) -> bool:
    missing = (item.ref.value for item in row.items if item.ref and item.failure and item.failure.cause == "missing")
    return not any((local_path(value) or "").startswith("/") for value in missing)
