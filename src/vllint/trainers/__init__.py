from vllint.errors import VllintError
from vllint.settings import Settings
from vllint.trainers.base import Trainer
from vllint.trainers.plain import PlainProcessor

TRAINERS: dict[str, Trainer] = {trainer.name: trainer for trainer in (PlainProcessor(),)}


def find_trainer(settings: Settings) -> Trainer:
    name = settings.trainer
    if name not in TRAINERS:
        raise VllintError(f"unknown trainer {name!r}; vllint knows {', '.join(TRAINERS)}")
    return TRAINERS[name]
