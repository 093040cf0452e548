"""An option that vllint can't resolve or does not model is given, but unknown. No finding may rest on it."""

import re
from collections.abc import Mapping
from enum import StrEnum

from vllint.core.settings import Settings
from vllint.measure.trainer.config import TrainConfig
from vllint.measure.trainer.options import UNKNOWN


class Reach(StrEnum):
    """What such an option may change. rules/doubted.py has the findings that rest on each."""

    LENGTH = "length"  # of the text, the limit on it, or what is cut
    TOOLS = "tools"  # the same, only for rows with tools
    SIZES = "sizes"  # of media, and so the length too
    PROMPT = "prompt"  # the template or the model, and so sizes too
    FORM = "form"  # rows in none of the trainer's usual forms may be read after all
    ROWS = "rows"  # how any row is read, and all that follows from that
    TYPES = "types"  # that the loader gives the columns
    MEDIA_ROOT = "media root"


class Gap(str):
    """Why an option is not checked. A dry run can settle it, if the real trainer follows that option."""

    key: str
    is_known: bool

    @classmethod
    def of(cls, key: str, reason: str, is_known: bool = True) -> "Gap":
        gap = cls(reason)
        gap.key, gap.is_known = key, is_known
        return gap


def doubt(config: TrainConfig, name: str, *reaches: Reach) -> None:
    """Call it before a dataset takes its copy of the config's options."""
    if reaches:
        config.set_options(**{UNKNOWN + name: tuple(reach.value for reach in reaches)})


def unknown_options_in(settings: Settings, setting_names: Mapping[str, str]) -> list[tuple[Reach, str]]:
    """Each reach with an option that has it. One that vllint was given in another way, as by a flag, is known."""
    names = (own for setting, own in {**setting_names, "model": "model"}.items() if getattr(settings, setting))
    given = set(re.findall(r"\w+", " ".join(names)))
    unknown = {key.removeprefix(UNKNOWN): value for key, value in settings.trainer_options if key.startswith(UNKNOWN)}
    lacking = (name for name in unknown if name.rpartition(".")[2] not in given)
    return [(Reach(reach), name) for name in lacking for reach in unknown[name]]
