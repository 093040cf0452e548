"""How a trainer gets from its datasets to optimizer steps: which rows it draws, in what order, and how it groups them.

NumPy is imported where it is used, since every config has a sampler and only `stats` and `export` ask it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from vllint.data.dialects.sample import Ints

TRAIN = "train"
NO_SEQUENCE = -1  # the length of a row that is drawn, and then dropped
BATCH_KEYS = ("per_device_train_batch_size", "gradient_accumulation_steps")
Sharding = Literal["ZeRO-3", "FSDP", "none"]  # of the parameters among the devices


class Pool(NamedTuple):
    """A dataset to draw from. The rows of all pools are numbered through."""

    name: str
    is_training: bool
    start: int
    rows: int
    sample_size: int | None = None
    is_cache: bool = False

    def numbers(self) -> Ints:
        import numpy as np

        return np.arange(self.start, self.start + self.rows)


class Draw(NamedTuple):
    """The rows that a sampler puts in each split."""

    splits: dict[str, Ints]  # the numbers of their rows, in the trainer's order
    # Where chance decides which rows are trained on: those that it chooses among, with how many it takes on average.
    chances: list[tuple[Ints, float]] | None = None
    share: float = 1  # of the training split that is trained on, where vllint can't tell which rows those are


class Batching(NamedTuple):
    """How a config groups rows into optimizer steps."""

    size: int  # for one device
    accumulation: int | None
    drops_last: bool


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Draws and groups rows. The defaults are those of transformers' Trainer, on datasets joined as they are."""

    listed: tuple[tuple[str, bool], ...] | None = None  # names, each with whether it is trained on. None: each once
    held_out: float = 0  # for validation: a share, or a number of rows
    seed: int | None = None  # of the draw, where vllint repeats it
    batching: Batching | None = None
    devices: int | None = None
    sharding: Sharding | None = None
    is_packed: bool = False
    deletes_on_load: ClassVar[bool] = False  # a row that it can't read is gone before any is drawn

    def draw(self, pools: list[Pool]) -> Draw:
        rows = joined([pool.numbers() for pool in pools if pool.is_training])
        return Draw({TRAIN: rows}, share=1 - held_out_rows(self.held_out, len(rows)) / max(len(rows), 1))

    def pack_size(self, limit: int | None) -> int | None:
        """The length of a pack with its padding, or None if vllint does not know the trainer's packs."""
        return None

    def packs(self, lengths: Ints, size: int) -> Iterator[list[int]]:
        """Given the lengths of a split's rows, yield each pack as places in the split."""
        raise NotImplementedError

    def accumulation(self, devices: int) -> int:
        assert self.batching is not None
        return self.batching.accumulation or 1

    def batches(self, items: int, devices: int) -> int:
        """The number of batches that each device gets in an epoch."""
        assert self.batching is not None
        size, _, drops_last = self.batching
        return items // size // devices if drops_last else math.ceil(math.ceil(items / size) / devices)

    def steps(self, items: int, devices: int) -> int:
        return math.ceil(self.batches(items, devices) / self.accumulation(devices))

    def facts(self) -> dict[str, Any]:
        """The settings that a cache of the drawn rows depends on."""
        return {}


def joined(parts: list[Ints]) -> Ints:
    import numpy as np

    return np.concatenate(parts) if parts else np.arange(0)


def held_out_rows(size: float, rows: int) -> int:
    """The number of rows that `Dataset.train_test_split` takes for this `test_size`."""
    return min(math.ceil(size * rows) if size < 1 else int(size), rows)


def split_at_random(rows: Ints, held_out: int, seed: int) -> tuple[Ints, Ints]:
    """Split rows into training and held-out ones, as `Dataset.train_test_split` does."""
    rows = shuffled(rows, seed)
    return rows[held_out:], rows[:held_out]


def shuffled(rows: Ints, seed: int) -> Ints:
    """Shuffle rows as `Dataset.shuffle` does."""
    import numpy as np

    return np.random.default_rng(seed).permutation(rows)


def number_in(values: Mapping[str, Any], key: str, default: float = 0) -> float:
    """The key's number. Any other value gives the default, and is left to the config's own checks."""
    try:
        number = float(values[key])
    except (KeyError, TypeError, ValueError, OverflowError):
        return default
    return number if 0 <= number < 2**32 else default


def count_in(values: Mapping[str, Any], key: str) -> int | None:
    return int(number_in(values, key)) or None


def batching_in(values: Mapping[str, Any], usual_size: int) -> Batching | None:
    """The config's batching, or None if it leaves that to the command line or lets the trainer try sizes."""
    size, accumulation = (count_in(values, key) for key in BATCH_KEYS)
    if not (size or accumulation) or values.get("auto_find_batch_size") or values.get("parallelism_config"):
        return None
    return Batching(size or usual_size, accumulation, values.get("dataloader_drop_last") is True)


def devices_in(variables: Mapping[str, Any]) -> int | None:
    """The number of devices, from the variables that the launchers hand to torchrun."""
    each = count_in(variables, "NPROC_PER_NODE")
    return each and each * (count_in(variables, "NNODES") or 1)
