"""TRL's SFT, DPO or KTO trainer, whichever the columns call for, set up round a shrunken model."""

import copy
import importlib
from typing import Any

from vllint.commands.dry_run.worker.adapter import MACHINE_SETTINGS, Adapter
from vllint.commands.dry_run.worker.request import DroppedError, Json, Row
from vllint.commands.dry_run.worker.samples import Samples
from vllint.models.processor.calls import IGNORED


class Trl(Adapter):
    """Runs the installed TRL for `dry-run`."""

    distribution = module = "trl"
    machine_settings = (*MACHINE_SETTINGS, "activation_offloading", "precompute_ref_log_probs", "model_init_kwargs")
    follows = ("chat_template_path", "dataset_kwargs", "dataset_text_field", "eos_token")

    def start(self) -> None:
        self._samples = Samples(self.request.files, self.load_faults)
        import trl

        columns = {name for file in self.request.files for name in file.columns}
        method = "kto" if {"completion", "label"} <= columns else "sft"
        if {"chosen", "rejected"} <= columns:
            method = "dpo"
        self._kind, config = getattr(trl, f"{method.upper()}Trainer"), self.given_config({})
        config = self.for_this_machine(config, output_dir=self.output, report_to="none", use_cpu=True, bf16=False)
        config |= self.request.options | {"model_name_or_path": self.request.model}
        path = self.written("config.yaml", config)
        parser = importlib.import_module(f"trl.scripts.{method}").make_parser()
        self._arguments = parser.parse_args_and_config(["--config", path], fail_with_unknown_args=False)[1]
        self._arguments.eval_strategy, self._arguments.shuffle_dataset = "no", False
        self.processor = self.plain_processor()
        self._stand_in = self.stand_in()

    def load(self, rows: list[Row]) -> list[Any]:
        from datasets import concatenate_datasets

        with self._samples.of(rows):
            dataset = concatenate_datasets([self._samples.table(file) for file in self.files_of(rows)])
        arguments = copy.copy(self._arguments)
        arguments.max_length = rows[0].limit or arguments.max_length
        options = {"args": arguments, "train_dataset": dataset, "processing_class": self.processor}
        if self._kind.__name__ != "SFTTrainer":
            options["ref_model"] = copy.copy(self._stand_in)
        trainer = self._kind(model=copy.copy(self._stand_in), **options)
        if not len(trainer.train_dataset):
            raise DroppedError
        loader = trainer.get_train_dataloader()
        self._collator = loader.collate_fn
        return list(loader.dataset)

    def collate(self, items: list[Any]) -> Json:
        return self.labelled(self._collator(copy.deepcopy(items)))

    @staticmethod
    def labelled(collated: Any) -> Json:
        batch = dict(collated)
        if "input_ids" not in batch:  # KTO
            batch = {key.removeprefix("completion_"): one for key, one in batch.items() if not key.startswith("KL_")}
            batch["completion_mask"] = batch.pop("mask", None)
        if (trained := batch.pop("completion_mask", None)) is not None and "labels" not in batch:
            batch["labels"] = batch["input_ids"].where(trained > 0, IGNORED)
        return batch

    def model_inputs(self, batch: Json) -> Json:
        return {key: value for key, value in batch.items() if key != "label" and not key.startswith("KL_")}
