"""From a trainer's own config file to vllint's settings and datasets."""

from vllint.errors import VllintError
from vllint.train_config import llamafactory, swift, trl, verl
from vllint.train_config.base import ConfiguredDataset, TrainConfig, read_section

__all__ = ["ConfiguredDataset", "TrainConfig", "read_train_config"]

# In order: the first to recognise a file reads it.
READERS = {
    "verl": (verl.recognises, verl.read),
    "swift": (swift.recognises, swift.read),
    "llamafactory": (llamafactory.recognises, llamafactory.read),
    "trl": (trl.recognises, trl.read),
}


def read_train_config(path: str) -> TrainConfig:
    section = read_section(path)
    for trainer, (recognises, read) in READERS.items():
        if recognises(section):
            config = TrainConfig({"trainer": (trainer, f"{path}: its keys")})
            read(section, config)
            return config
    raise VllintError(f"{path} has none of the keys of a LLaMA-Factory, ms-swift, TRL or verl config")
