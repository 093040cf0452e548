"""LLaMA-Factory on a whole project: its own parser, loader and collator."""

import copy
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest import mock

from differential.project import Project
from vllint.commands.dry_run.worker import tiny_model as shrunken
from vllint.trainers.llamafactory.adapter import LlamaFactory

_model = cache(lambda folder: shrunken.build(str(folder), False))


class Judge(LlamaFactory):
    @staticmethod
    def warm_up(models: str) -> None:
        """Before the forks, so that none of them pays for it."""
        import llamafactory.data
        import llamafactory.hparams
        import llamafactory.model  # noqa: F401
        from transformers import AutoProcessor

        for folder in Path(models).iterdir():
            AutoProcessor.from_pretrained(folder)
            _model(folder)

    def batches(self, project: Project) -> Iterator[dict]:
        from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
        from llamafactory.hparams import get_train_args
        from llamafactory.model import load_tokenizer

        self.model = _model(Path(project.model).resolve())
        self._model_args, self._data_args, self._training_args, tuning, _ = get_train_args(self._config())
        self._stage = "rm" if tuning.stage == "dpo" else tuning.stage
        self._loaded = load_tokenizer(self._model_args)
        self.processor = self._loaded["processor"] or self._loaded["tokenizer"]
        self._template = get_template_and_fix_tokenizer(self._loaded["tokenizer"], self._data_args)
        given = self._template, self._model_args, self._data_args, self._training_args, self._stage
        listed = os.listdir
        for is_reversed in (
            (True, False) if Path("data/shards").exists() else (False,)
        ):  # the system may list either way
            with mock.patch("os.listdir", lambda *path, back=is_reversed: sorted(listed(*path), reverse=back)):
                dataset, collator = get_dataset(*given, **self._loaded)["train_dataset"], self._make_collator()
        for item in dataset:
            yield self.model_inputs(dict(collator([copy.deepcopy(item)])))


JUDGE = Judge
