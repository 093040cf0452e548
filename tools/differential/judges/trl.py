"""TRL on a whole project: its own script up to `train`, and then its trainer's data loader."""

import copy
import importlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import yaml

from differential.project import Project
from vllint.commands.dry_run.worker import tiny_model
from vllint.trainers.trl.adapter import Trl

_SCRIPTS = ("sft", "dpo", "kto", "grpo")


class _ReadyError(Exception):
    """Stops TRL's script where it would start to train. Its argument is the trainer."""


def _stop(trainer, **_):
    raise _ReadyError(trainer)


@cache
def _model(folder: Path):
    model = tiny_model.build(str(folder), False)
    model.config._name_or_path = str(folder)
    return model


def _reward(completions, **_):
    return [0.0] * len(completions)


class Judge(Trl):
    """Extends the dry-run adapter of TRL to load a whole project itself."""

    @staticmethod
    def warm_up(models: str) -> None:
        """Import the trainer and load the models once, so that no fork pays for it."""
        import transformers

        processors = {folder: transformers.AutoProcessor.from_pretrained(folder) for folder in Path(models).iterdir()}
        transformers.AutoProcessor.from_pretrained = lambda name, **_: processors[Path(name)]
        transformers.Trainer.train = _stop
        for folder in processors:
            _model(folder)
        for script in _SCRIPTS:
            importlib.import_module(f"trl.scripts.{script}").make_parser()
            module = importlib.import_module(f"trl.trainer.{script}_trainer")
            module.create_model_from_path = lambda name, **_: copy.copy(_model(Path(name).resolve()))
            getattr(module, f"{script.upper()}Trainer").train = _stop

    def batches(self, project: Project) -> Iterator[dict]:
        """Yield each batch that the model would get."""
        trainer = self._trainer(project)
        self.processor = trainer.processing_class
        if project.notes["script"] == "grpo":
            yield from self._prompts(trainer)
            return
        yield from map(self.labelled, trainer.get_train_dataloader())
        if trainer.eval_dataset is not None:
            for batch in trainer.get_eval_dataloader():
                yield self.labelled(batch)

    def _trainer(self, project: Project):
        name = project.notes["script"]
        config = project.notes.get("config") or yaml.safe_load(Path(project.config).read_text())
        config = {"per_device_train_batch_size": 2} | config | {"output_dir": self.output, "report_to": "none"}
        config |= {"use_cpu": True, "bf16": False}
        if name == "grpo":
            config |= {"num_generations": 2, "reward_funcs": [f"{__name__}._reward"]}
        Path(path := self.written("config.yaml", {})).write_text(yaml.safe_dump(config))
        script = importlib.import_module(f"trl.scripts.{name}")
        try:
            script.main(*script.make_parser().parse_args_and_config(["--config", path], fail_with_unknown_args=False))
        except _ReadyError as ready:
            return ready.args[0]

    def _prompts(self, trainer) -> Iterator[dict]:
        """Yield what GRPO's forward pass gets if every completion is empty."""
        end = [self.processor.tokenizer.eos_token_id]
        trainer._generate_single_turn = lambda prompts, *_, **__: ([end] * len(prompts), None, None)
        rows = list(trainer.train_dataset)
        for pair in zip(rows, [*rows[1:], rows[0]], strict=True):  # any two may share a batch
            batch = trainer._generate_and_score_completions(copy.deepcopy(list(pair)))
            yield batch | {"input_ids": batch["prompt_ids"], "attention_mask": batch["prompt_mask"]}


JUDGE = Judge
