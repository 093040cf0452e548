"""Measuring as if one setting were different."""

from typing import Any

from vllint.families.base import Family
from vllint.measure.measurement import Context
from vllint.settings import Settings
from vllint.trainers.base import Trainer


def with_setting(context: Context, setting: str, value: float) -> tuple[Trainer, Family]:
    """Some trainers leave a setting to the processor and some apply it themselves, so both get it."""
    changed: dict[str, Any] = {setting: value}
    return context.trainer.with_setting(setting, value), context.model.family.with_settings(Settings(**changed))
