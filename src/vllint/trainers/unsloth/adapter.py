"""Unsloth's vision collator, with a model's config in place of the model. It has no loader, so rows go in as stored."""

import copy
import json
import os
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from vllint.commands.dry_run.worker.adapter import Adapter, size_of
from vllint.commands.dry_run.worker.request import Json, Row
from vllint.commands.dry_run.worker.samples import Samples

_ON_A_CPU = {"UNSLOTH_ZOO_DISABLE_GPU_INIT": "1", "UNSLOTH_ALLOW_CPU": "1", "UNSLOTH_DISABLE_STATISTICS": "1"}
_MAX_SEQ_LENGTH = 2048  # the default of FastVisionModel.from_pretrained


class Unsloth(Adapter):
    """Runs the installed collator for `dry-run`."""

    distribution = module = "unsloth_zoo"

    def start(self) -> None:
        os.environ.update(_ON_A_CPU)
        self._samples = Samples(self.request.files, self.load_faults)
        import torch
        from transformers import AutoConfig
        from unsloth_zoo.vision_utils import UnslothVisionDataCollator

        config = AutoConfig.from_pretrained(self.request.model, trust_remote_code=self.request.trust_remote_code)
        config.dtype, self.processor = torch.float32, self.plain_processor()
        options: Json = {"max_seq_length": _MAX_SEQ_LENGTH} | self.request.options
        if "resize" in options:
            options["resize"] = size_of(options["resize"])
        if options.get("train_on_responses_only"):
            from unsloth_zoo.dataset_utils import get_chat_template_parts

            options["instruction_part"], options["response_part"] = get_chat_template_parts(self.processor)
        model = SimpleNamespace(config=config, get_input_embeddings=lambda: torch.nn.Embedding(1, 1))
        self._collator = UnslothVisionDataCollator(model, self.processor, **options)
        self._limit = self._collator.max_seq_length
        with suppress(AttributeError):  # or a row with no labels would raise, as only a whole first batch of them does
            self._collator._seen_supervised = True

    def load(self, rows: list[Row]) -> list[Any]:
        self._collator.max_seq_length = rows[0].limit or self._limit
        return list(map(self._stored, rows))

    def _stored(self, row: Row) -> Any:
        if str(row.alone).endswith(".jsonl"):
            with open(str(row.alone), encoding="utf-8-sig") as file:
                return json.load(file)
        with self._samples.of([replace(row, place=None)]):
            return self._samples.table(self.request.files[row.file])[0]

    def collate(self, items: list[Any]) -> Json:
        return dict(self._collator(copy.deepcopy(items)))
