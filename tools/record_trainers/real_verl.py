import copy
import tempfile

import pandas as pd
from omegaconf import OmegaConf
from verl.utils import hf_processor, hf_tokenizer
from verl.utils.dataset.multiturn_sft_dataset import MultiTurnSFTDataset
from verl.utils.dataset.rl_dataset import RLHFDataset, build_multimodal_processor_inputs
from worker import Encoded, features

PACKAGES = ("verl", "qwen-vl-utils")


class _Rows(list):
    """Stands in for a Dataset, whose filter would start a process for each row."""

    def filter(self, keep, **_):
        return _Rows(filter(keep, self))


def encoder(folder, family, settings, options):
    tokenizer, processor = hf_tokenizer(folder), hf_processor(folder)
    turns = [{"role": "user", "content": "Hello."}]
    with tempfile.TemporaryDirectory() as scratch:
        pd.DataFrame([{"prompt": turns, "messages": turns}]).to_parquet(path := f"{scratch}/first.parquet")
        if "truncation" in options:
            config = OmegaConf.create({"pad_mode": "no_padding", **options})
            return _supervised(MultiTurnSFTDataset(path, tokenizer, config, processor))
        config = OmegaConf.create({"cache_dir": scratch, "filter_overlong_prompts_workers": None, **options})
        return _prompts(RLHFDataset(path, tokenizer, config, processor), processor)


def _supervised(dataset):
    def encode(row, limit):
        dataset.dataframe, dataset.max_length = pd.DataFrame([row]), limit
        item = dataset[0]
        labels = [0 if trained else -100 for trained in item["loss_mask"].tolist()]
        return Encoded(item["input_ids"].tolist(), labels, features(item.get("multi_modal_inputs", {})))

    return encode


def _prompts(dataset, processor):
    def encode(row, limit):
        dataset.dataframe, dataset.max_prompt_length = [copy.deepcopy(row)], limit
        messages = dataset[0]["raw_prompt"]
        images, videos, _ = dataset._process_multi_modal_info(messages, dataset.image_patch_size, dataset.config)
        text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        inputs = build_multimodal_processor_inputs(processor, text=[text], images=images, videos=videos)
        if not dataset.maybe_filter_out_long_prompts(_Rows([row])):
            return None
        return Encoded(inputs["input_ids"][0].tolist(), [], features(inputs))

    return encode
