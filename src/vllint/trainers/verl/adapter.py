"""verl's dataset classes: for RL, with the prompt as its rollout builds it; and for multi-turn SFT."""

import os
from typing import Any

from vllint.commands.dry_run.worker.adapter import Adapter, sequence
from vllint.commands.dry_run.worker.request import DroppedError, Json, Row
from vllint.commands.dry_run.worker.samples import Samples
from vllint.models.processor.calls import IGNORED, joined

_KEYS = {"prompt": "prompt_key", "messages": "messages_key", "images": "image_key", "videos": "video_key"}


class Verl(Adapter):
    """Runs the installed verl for `dry-run`."""

    distribution = module = "verl"
    machine_settings = ("use_shm", "cache_dir", "filter_overlong_prompts_workers", "num_workers")
    follows = (
        "apply_chat_template_kwargs", "custom_chat_template", "custom_cls", "enable_thinking_default",
        "function_tool_path", "mm_processor_kwargs", "tool_config_path",
    )  # fmt: skip

    def start(self) -> None:
        self._samples = Samples(self.request.files, self.load_faults)
        import verl
        from omegaconf import OmegaConf
        from verl.utils import hf_processor, hf_tokenizer

        request = self.request
        given = OmegaConf.load(request.config) if request.config else OmegaConf.create({"data": {}})
        columns = {ours: theirs for file in request.files for ours, theirs in file.columns.items()}
        self._is_rl = "prompt" in columns if not request.config else _is_rl(given)
        shipped = "_generated_ppo_trainer.yaml" if self._is_rl else "sft_trainer_engine.yaml"
        whole = OmegaConf.load(os.path.join(os.path.dirname(verl.__file__), "trainer", "config", shipped))
        data = self.for_this_machine(OmegaConf.to_container(given.get("data") or OmegaConf.create()))
        data |= {"cache_dir": self.output, "filter_overlong_prompts_workers": None, "use_shm": False, **request.options}
        data |= {_KEYS[ours]: theirs for ours, theirs in columns.items() if ours in _KEYS and ours != theirs}
        self._config = OmegaConf.merge(whole, given, {"data": data}).data
        self._limit_key = "max_prompt_length" if self._is_rl else "max_length"
        self._limit = request.settings.get("max_length") or self._config[self._limit_key]
        self._tokenizer = hf_tokenizer(request.model, trust_remote_code=request.trust_remote_code)
        self.processor = self.with_settings(hf_processor(request.model, trust_remote_code=request.trust_remote_code))
        model = given.get("actor_rollout_ref", given).get("model") or {}
        if template := model.get("custom_chat_template"):
            self.processor.chat_template = self._tokenizer.chat_template = template

    def load(self, rows: list[Row]) -> list[Any]:
        self._config[self._limit_key] = rows[0].limit or self._limit
        return self._prompts(rows) if self._is_rl else self._conversations(rows)

    def collate(self, items: list[Any]) -> Json:
        from verl.utils.dataset.dataset_utils import SFTTensorCollator
        from verl.utils.dataset.rl_dataset import collate_fn

        # It keeps each row's pixels apart, and joins them before the forward pass.
        (collate_fn if self._is_rl else SFTTensorCollator(self._config.pad_mode))([own for own, _ in items])
        return joined([inputs for _, inputs in items], self._tokenizer.pad_token_id or 0)

    def sequences(self, item: Any) -> list[Json]:
        return [sequence(item[1]["input_ids"][0], item[1]["labels"][0] if "labels" in item[1] else None)]

    def _prompts(self, rows: list[Row]) -> list[Any]:
        from verl.utils.dataset.rl_dataset import get_dataset_class

        options = {"tokenizer": self._tokenizer, "processor": self.processor, "config": self._config}
        with self._samples.of(rows):
            dataset = get_dataset_class(self._config)(data_files=[one.path for one in self.files_of(rows)], **options)
        if not len(dataset):
            raise DroppedError("its length filter takes it out")
        items = [dataset[index] for index in range(len(dataset))]
        return [(item, self._rollout_inputs(dataset, item["raw_prompt"])) for item in items]

    def _rollout_inputs(self, dataset: Any, messages: list[Json]) -> Json:
        """Make the calls of verl's agent loop, which itself needs a cluster."""
        import asyncio

        from verl.utils.dataset.rl_dataset import build_multimodal_processor_inputs

        config, patch = self._config, self.processor.image_processor.patch_size
        images, videos, audios = asyncio.run(dataset.process_multi_modal_info(messages, patch, config))
        options = {"add_generation_prompt": True, "tokenize": False, "tools": getattr(dataset, "tool_schemas", None)}
        text = self.processor.apply_chat_template(messages, **options, **config.get("apply_chat_template_kwargs", {}))
        media = {"images": images, "videos": videos, "audio": audios}
        more = {"mm_processor_kwargs": config.get("mm_processor_kwargs")}
        inputs = dict(build_multimodal_processor_inputs(self.processor, text=[text], **media, **more))
        length, limit = inputs["input_ids"].shape[1], config.max_prompt_length
        if length > limit and any(media.values()):
            raise ValueError(f"its rollout refuses a prompt with media of {length} tokens, past the limit of {limit}")
        return inputs if length <= limit else {key: value[:, -limit:] for key, value in inputs.items()}

    def _conversations(self, rows: list[Row]) -> list[Any]:
        from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
        from verl.utils.import_utils import load_extern_object

        custom = self._config.custom_cls
        kind = load_extern_object(custom.path, custom.name) if custom.get("path") else MultiTurnSFTDataset
        options = {"tokenizer": self._tokenizer, "processor": self.processor, "config": self._config}
        dataset = kind(parquet_files=[row.alone for row in rows], **options)
        return [(item, self._sft_inputs(item)) for item in map(dataset.__getitem__, range(len(dataset)))]

    def _sft_inputs(self, item: Json) -> Json:
        kept = item["attention_mask"] > 0 if "attention_mask" in item else slice(None)
        ids = item["input_ids"][kept]
        tokens = {"input_ids": ids, "labels": ids.where(item["loss_mask"][kept] > 0, IGNORED)}
        inputs = {key: value[None] for key, value in tokens.items()}
        media = {key: one for key, one in item.get("multi_modal_inputs", {}).items() if key != "mm_token_type_ids"}
        return inputs | media


def _is_rl(config: Any) -> bool:
    return "actor_rollout_ref" in config or any(key in config.data for key in ("max_prompt_length", "prompt_key"))
