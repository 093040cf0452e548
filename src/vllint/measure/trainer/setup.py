"""What a trainer and each of its parts work from."""

from vllint.core.settings import Settings
from vllint.measure.trainer.options import TrainerOptions
from vllint.models.families.base import Family
from vllint.models.model import Model
from vllint.models.transformers_versions import Quirk


class Setup:
    """The settings of one dataset, and the model that is trained on it."""

    title: str  # the trainer's name in messages, with the version that vllint was compared with
    is_plain = False  # whether the trainer is the processor alone, so that the processor can be run on a whole row
    settings: Settings
    options: TrainerOptions  # a subclass declares the trainer's own class here
    model: Model
    family: Family  # the model's family, with the media settings applied
    transformers: str  # the version that training uses
    quirks: frozenset[Quirk]  # how that version differs from the others


class Part(Setup):
    """One job of a trainer."""

    def __init__(self, setup: Setup) -> None:
        self.title = setup.title
        self.is_plain = setup.is_plain
        self.settings = setup.settings
        self.options = setup.options
        self.model = setup.model
        self.family = setup.family
        self.transformers = setup.transformers
        self.quirks = setup.quirks
