"""The base class of adapters, and helpers for them."""

import json
import os
from functools import cached_property
from typing import Any, ClassVar

from vllint.commands.dry_run.worker import tiny_model
from vllint.commands.dry_run.worker.request import CannotRunError, File, Json, Request, Row
from vllint.models.processor.calls import IGNORED, apply_settings

# Settings of transformers' Trainer that concern only hardware, launching, logging and output.
MACHINE_SETTINGS = (
    "bf16", "fp16", "tf32", "bf16_full_eval", "fp16_full_eval", "deepspeed", "fsdp", "fsdp_config", "ddp_backend",
    "parallelism_config", "torch_compile", "use_liger_kernel", "use_cpu", "dataloader_num_workers",
    "dataloader_prefetch_factor", "dataloader_persistent_workers", "report_to", "logging_dir", "output_dir",
    "resume_from_checkpoint", "push_to_hub", "hub_token", "dataset_num_proc",
)  # fmt: skip


class Adapter:
    """Drives one installed trainer from its config to a batch: `start` once, then `load` and `collate` for rows."""

    distribution: ClassVar[str]  # the name that pip installs
    module: ClassVar[str]  # the name that Python imports
    machine_settings: ClassVar[tuple[str, ...]] = MACHINE_SETTINGS
    # Options that vllint does not model, but that take full effect in a dry run. Any others stay unchecked.
    follows: ClassVar[tuple[str, ...]] = ()
    knows_options: bool = False  # whether the trainer's parser refuses an unknown option

    def __init__(self, request: Request) -> None:
        self.request = request
        self.overridden: list[str] = []  # the config's settings that are not followed
        self.load_faults: dict[int, Exception] = {}  # why a file's rows did not load together, by its index
        self.output = os.path.join(request.scratch, "output")
        self.processor: Any = None

    def start(self) -> None:
        """Parse the config, and load the processor."""
        raise NotImplementedError

    def load(self, rows: list[Row]) -> list[Any]:
        """The items that the trainer's dataset makes of these rows. Raises DroppedError if there are none."""
        raise NotImplementedError

    def collate(self, items: list[Any]) -> Json:
        raise NotImplementedError

    def sequences(self, item: Any) -> list[Json] | None:
        """The ids and labels of each branch of an item, or None if only its batch shows them."""
        return None

    def takes_stored(self, row: Row) -> bool:
        """Whether the trainer loads this pre-tokenized row itself. If not, the worker builds its batch."""
        return False

    def for_step(self, model: Any) -> None:
        """Patch the tiny model as the trainer does before training."""

    def model_inputs(self, batch: Json) -> Json:
        """The part of a batch that the trainer passes to the model."""
        return batch

    @cached_property
    def model(self) -> Any:
        """The tiny model, or the exception that building it raised."""
        try:
            return tiny_model.build(self.request.model, self.request.trust_remote_code)
        except Exception as error:
            return error

    def stand_in(self) -> Any:
        """Another tiny model, for a trainer that needs one to start, and patches it."""
        try:
            return tiny_model.build(self.request.model, self.request.trust_remote_code)
        except Exception as error:
            raise CannotRunError(f"its trainer needs a model, and this one can't be shrunk: {error}") from None

    def given_config(self, otherwise: Json) -> Any:
        """The content of the user's YAML file, or `otherwise` if there is none."""
        import yaml

        if not self.request.config:
            return otherwise
        with open(self.request.config, encoding="utf-8") as file:
            return yaml.safe_load(file)

    def files_of(self, rows: list[Row]) -> list[File]:
        return [self.request.files[index] for index in dict.fromkeys(row.file for row in rows)]

    def for_this_machine(self, config: Json, **forced: Any) -> Json:
        """Return `config` without its machine settings and with `forced`, and note what that overrides."""
        if config.get("trust_remote_code") and not self.request.trust_remote_code:
            forced["trust_remote_code"] = False
        kept = {key: value for key, value in config.items() if key not in self.machine_settings} | forced
        self.overridden += (key for key, value in config.items() if value not in (None, False, kept.get(key)))
        return kept

    def plain_processor(self) -> Any:
        from transformers import AutoProcessor

        processor = AutoProcessor.from_pretrained(self.request.model, trust_remote_code=self.request.trust_remote_code)
        return self.with_settings(processor)

    def with_settings(self, processor: Any) -> Any:
        image, video = (getattr(processor, f"{kind}_processor", None) for kind in ("image", "video"))
        apply_settings(image, video, self.request.settings)
        return processor

    def written(self, name: str, content: Any) -> str:
        """Write `content` to a scratch file, as YAML or JSON by its name, and return its path."""
        import yaml

        with open(path := os.path.join(self.request.scratch, name), "w", encoding="utf-8") as file:
            file.write(yaml.safe_dump(content) if name.endswith(".yaml") else json.dumps(content, default=str))
        return path


def sequence(ids: Any, labels: Any = None) -> Json:
    trained = None if labels is None else [int(label != IGNORED) for label in listed(labels)]
    return {"ids": listed(ids), "trained": trained}


def sequences_in(batch: Json) -> list[Json]:
    """The ids and labels of each row of a batch, without padding."""
    ids, labels, mask = batch["input_ids"], batch.get("labels"), batch.get("attention_mask")
    kept = [slice(None)] * len(ids) if mask is None or mask.shape != ids.shape else mask != 0
    return [sequence(ids[at][kept[at]], None if labels is None else labels[at][kept[at]]) for at in range(len(ids))]


def listed(values: Any) -> list[int]:
    return list(values.tolist() if hasattr(values, "tolist") else values)


def size_of(spelled: str) -> str | int | tuple[int, ...]:
    """The value of --resize, as a trainer takes it."""
    if not spelled[0].isdigit():
        return spelled
    return tuple(map(int, spelled.split("x"))) if "x" in spelled else int(spelled)
