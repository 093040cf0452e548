"""What a trainer adds to a model. Each trainer is one file, and one line here."""

from vllint.errors import VllintError
from vllint.settings import Settings
from vllint.trainers.base import Trainer
from vllint.trainers.llamafactory import LlamaFactory
from vllint.trainers.plain import PlainProcessor
from vllint.trainers.qwen_vl_finetune import QwenVlFinetune
from vllint.trainers.qwen_vl_utils import QwenVlUtils
from vllint.trainers.swift import Swift
from vllint.trainers.trl import Trl
from vllint.trainers.verl import Verl
from vllint.wording import suggestion

TRAINERS: dict[str, type[Trainer]] = {
    trainer.name: trainer
    for trainer in (
        PlainProcessor,
        QwenVlUtils,
        Trl,
        LlamaFactory,
        Swift,
        QwenVlFinetune,
        Verl,
    )
}


def find_trainer(settings: Settings) -> Trainer:
    name = settings.trainer
    if name not in TRAINERS:
        raise VllintError(f"unknown trainer {name!r}{suggestion(name, TRAINERS)}; vllint knows {', '.join(TRAINERS)}")
    return TRAINERS[name](settings)
