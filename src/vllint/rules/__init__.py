"""Measurement to problems. Each rule is one file, and one line here."""

from collections.abc import Iterable

from vllint.errors import VllintError
from vllint.rules.base import Rule
from vllint.rules.chat import (
    box_range,
    control_token,
    empty_answer,
    foreign_marker,
    marker_count,
    misplaced_marker,
    turn_order,
)
from vllint.rules.dataset import (
    config_mismatch,
    file_encoding,
    invalid_row,
    mixed_schema,
    setting_mismatch,
    split_special_token,
)
from vllint.rules.length import over_length, truncated_answer, truncated_media
from vllint.rules.media import declared_size, exif_rotation, media_geometry, missing_media, unreadable_media
from vllint.rules.stored import (
    broken_span,
    invalid_grid,
    labelled_placeholder,
    misaligned_columns,
    missing_column,
    no_labels,
    stale_grid,
    token_drift,
)
from vllint.rules.trainer import dropped_row, ignored_setting, trainer_crash
from vllint.wording import suggestion

RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (
        token_drift.RULE,
        stale_grid.RULE,
        invalid_grid.RULE,
        broken_span.RULE,
        misaligned_columns.RULE,
        labelled_placeholder.RULE,
        missing_column.RULE,
        no_labels.RULE,
        marker_count.RULE,
        misplaced_marker.RULE,
        control_token.RULE,
        turn_order.RULE,
        empty_answer.RULE,
        foreign_marker.RULE,
        box_range.RULE,
        truncated_media.RULE,
        truncated_answer.RULE,
        over_length.RULE,
        dropped_row.RULE,
        trainer_crash.RULE,
        ignored_setting.RULE,
        missing_media.RULE,
        unreadable_media.RULE,
        media_geometry.RULE,
        exif_rotation.RULE,
        declared_size.RULE,
        invalid_row.RULE,
        mixed_schema.RULE,
        file_encoding.RULE,
        setting_mismatch.RULE,
        split_special_token.RULE,
        config_mismatch.RULE,
    )
}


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
