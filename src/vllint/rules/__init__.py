"""Measured rows to findings. Each rule is one module with a RULE, and one line here, in the order of the reports."""

from collections.abc import Iterable
from importlib import import_module

from vllint.errors import VllintError
from vllint.rules.base import Rule
from vllint.wording import suggestion

_MODULES = (
    "stored.token_drift",
    "stored.stale_grid",
    "stored.invalid_grid",
    "stored.broken_span",
    "stored.misaligned_columns",
    "stored.labelled_placeholder",
    "stored.missing_column",
    "stored.no_labels",
    "chat.marker_count",
    "chat.misplaced_marker",
    "chat.control_token",
    "chat.turn_order",
    "chat.empty_answer",
    "chat.foreign_marker",
    "chat.box_range",
    "length.truncated_media",
    "length.truncated_answer",
    "length.over_length",
    "trainer.invalid_config",
    "trainer.no_rows",
    "trainer.unread_data",
    "trainer.template_mismatch",
    "trainer.dropped_row",
    "trainer.trainer_crash",
    "trainer.count_mismatch",
    "trainer.ignored_setting",
    "trainer.stale_cache",
    "media.missing_media",
    "media.unreadable_media",
    "media.media_geometry",
    "media.exif_rotation",
    "media.declared_size",
    "dataset.invalid_row",
    "dataset.mixed_schema",
    "dataset.file_encoding",
    "dataset.setting_mismatch",
    "dataset.split_special_token",
    "dataset.config_mismatch",
)

RULES: dict[str, Rule] = {rule.name: rule for rule in (import_module(f"{__name__}.{name}").RULE for name in _MODULES)}


def find_rule(name: str) -> Rule:
    if name not in RULES:
        raise VllintError(f"unknown rule {name!r}{suggestion(name, RULES)}; `vllint rule` lists them")
    return RULES[name]


def chosen_rules(select: Iterable[str], ignore: Iterable[str]) -> dict[str, Rule]:
    selected = {find_rule(name).name for name in select} or set(RULES)
    selected -= {find_rule(name).name for name in ignore}
    if not selected:
        raise VllintError("--select and --ignore leave no rule to run")
    return {name: rule for name, rule in RULES.items() if name in selected}
