"""The configs that are compared. Each is a model's folder name, and what it adds to its trainer's base."""

from differential.models import NAMES

_QWEN2, _QWEN25, _QWEN3 = NAMES.values()
_BATCHES = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 4}
_LONG = {"dataset": "long", "cutoff_len": 300}
_PACKS = {"packing": True, "attn_impl": "flash_attn"}

BASE = {
    "llamafactory": {"stage": "sft", "do_train": True, "template": "qwen2_vl", "dataset_dir": "data"} | _BATCHES,
    "swift": {"max_length": 2048, "tuner_type": "lora", "per_device_train_batch_size": 3},
}
# For vllint and the trainer alike. Small frames keep the real one quick.
SWIFT_VARIABLES = {"ROOT_IMAGE_DIR": "data", "VIDEO_MIN_TOKEN_NUM": "4", "VIDEO_MAX_TOKEN_NUM": "16"}
CASES = {
    "llamafactory": {
        "plain": (_QWEN3, {"dataset": "main", "template": "qwen3_vl_nothink", "eval_dataset": "held"}),
        "packed": (_QWEN25, {"dataset": "main", "packing": True, "preprocessing_batch_size": 256}),
        "sampled": (_QWEN2, {"dataset": "few,many,shards,alpaca", "val_size": 0.1, "seed": 7, "media_dir": "./data/"}),
        "apart": (_QWEN25, {"dataset": "tools,held", "eval_dataset": "held,few", "eval_on_each_dataset": True}),
        "cut": (_QWEN25, _LONG | {"max_samples": 70, "train_on_prompt": True, "dataloader_drop_last": True}),
        "history": (_QWEN3, _LONG | {"cutoff_len": 384, "mask_history": True, "template": "qwen3_vl"}),
        "frames": (_QWEN25, {"dataset": "frames", "default_system": "Look."}),
        "embedded": (_QWEN25, {"dataset": "embedded"}),
        "decoded": (_QWEN25, {"dataset": "decoded"}),
        # Last, since it changes a class of `datasets` for good.
        "neat": (
            _QWEN25,
            {"dataset": "main,photos", "neat_packing": True, "flash_attn": "fa2"}
            | {"cutoff_len": 704, "preprocessing_num_workers": 2, "val_size": 9},
        ),
    },
    "swift": {
        "plain": (_QWEN25, {"dataset": ["data/main.jsonl"]}),
        "packed": (_QWEN3, {"dataset": ["data/main.jsonl"], "val_dataset": ["data/held.jsonl#5"]} | _PACKS),
        "sampled": (
            _QWEN25,
            {"dataset": ["data/photos.json#15", "data/held.jsonl#29", "data/alpaca.jsonl", "data/photos.json#4"]}
            | {"split_dataset_ratio": 0.1, "data_seed": 7, "group_by_length": True, "max_pixels": 9000},
        ),
        "deleted": (
            _QWEN25,
            {"dataset": ["data/long.jsonl#70"], "max_length": 300, "dataset_shuffle": False}
            | {"split_dataset_ratio": 0.1, "packing_strategy": "sequential", "packing_length": 500} | _PACKS,
        ),
        "cut": (
            _QWEN2,
            {"dataset": ["data/long.jsonl"], "max_length": 300, "truncation_strategy": "left", "loss_scale": "all"}
            | _BATCHES,
        ),
        "forms": (_QWEN25, {"dataset": ["data/tools.jsonl", "data/parts.jsonl", "data/embedded.parquet"]}),
        "frames": (_QWEN25, {"dataset": ["data/frames-here.jsonl"], "system": "Look."}),
        "pairs": (_QWEN25, {"dataset": ["data/pairs.jsonl"], "rlhf_type": "dpo"}),
    },
}  # fmt: skip


def for_a_family(trainer: str, family: str, has_video: bool, number: int) -> tuple[dict, dict]:
    """Return a config with media, and one whose text is cut. The options take turns by the family's `number`."""
    if trainer == "swift":
        whole = {"dataset": ["data/held.jsonl"], "max_length": 30000}
        if has_video:
            whole["dataset"].append("data/clips.jsonl")
        way = ("right", "left", "delete")[number % 3]
        return whole, {
            "dataset": ["data/text.jsonl"],
            "max_length": 300,
            "truncation_strategy": way,
            "lazy_tokenize": False,
        }
    whole = {"dataset": "clips,held" if has_video else "held", "cutoff_len": 30000, "packing": number % 2 == 0}
    if family == "gemma4":  # its processor stacks a batch's videos, and raises on clips of unlike lengths
        whole |= {"packing": False, "per_device_train_batch_size": 1}
    return whole, {"dataset": "text", "cutoff_len": 300, "packing": number % 2 == 1, "mask_history": number % 3 == 0}
