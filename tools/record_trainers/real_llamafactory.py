import copy
import json
from pathlib import Path

from cases import IMAGES
from datasets import load_from_disk
from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
from llamafactory.data.converter import get_dataset_converter
from llamafactory.data.parser import DatasetAttr
from llamafactory.data.processor import PairwiseDatasetProcessor, SupervisedDatasetProcessor
from llamafactory.data.template import TEMPLATES
from llamafactory.hparams import DataArguments, ModelArguments
from llamafactory.model import load_tokenizer
from transformers import Seq2SeqTrainingArguments
from worker import NO_LIMIT, Encoded, features

PACKAGES = ("llamafactory", "av")
_NAMES = {
    "max_pixels": "image_max_pixels",
    "min_pixels": "image_min_pixels",
    "fps": "video_fps",
    "max_frames": "video_maxlen",
}
_COLUMNS = {name: name for name in ("messages", "images", "videos", "tools", "system", "history", "chosen", "rejected")}
_TAGS = {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"}
_UNTOUCHED = copy.deepcopy(TEMPLATES)


def _template(tokenizer, arguments):
    TEMPLATES.update(copy.deepcopy(_UNTOUCHED))  # it writes the arguments into its shared templates
    return get_template_and_fix_tokenizer(tokenizer, arguments)


def encoder(folder, family, settings, options):
    own = {_NAMES.get(name, name): value for name, value in settings.items()}
    loaded = load_tokenizer(ModelArguments(model_name_or_path=folder, **own))
    options = {"template": "qwen3_vl_nothink" if family == "qwen3-vl" else "qwen2_vl"} | options
    formatting, ranking = options.pop("formatting", "sharegpt"), options.pop("ranking", False)
    arguments = DataArguments(**options)
    template = _template(loaded["tokenizer"], arguments)
    attributes = DatasetAttr("file", "rows", formatting, ranking, **_COLUMNS, **_TAGS)
    convert = get_dataset_converter(formatting, attributes, arguments)
    kind = PairwiseDatasetProcessor if ranking else SupervisedDatasetProcessor
    preprocessor = kind(template=template, data_args=arguments, **loaded)
    branch = [""]  # of a preference row, the longer one is recorded

    def encode(row, limit):
        arguments.cutoff_len = limit
        example = convert({"tools": "", "system": ""} | row)
        made = preprocessor.preprocess_dataset({key: [value] for key, value in example.items()})
        if not made:
            return None
        media = {}
        if limit == NO_LIMIT:
            if ranking:
                branch[0] = max("chosen_", "rejected_", key=lambda side: len(made[f"{side}input_ids"][0]))
            images, videos = made["images"][0] or [], made["videos"][0] or []
            sizes = [len(images)], [len(videos)], [0]
            media = template.mm_plugin.get_mm_inputs(images, videos, [], *sizes, [[]], loaded["processor"])
        return Encoded(made[f"{branch[0]}input_ids"][0], made[f"{branch[0]}labels"][0], features(media))

    return encode


def record_more(processors, output):
    """The rows of a `tokenized_path` cache, made from a config as `llamafactory-cli train` would."""
    turns = [{"from": "human", "value": "<image>What is it?"}, {"from": "gpt", "value": "A cat."}]
    Path("photos.json").write_text(json.dumps([{"conversations": turns, "images": [name]} for name in IMAGES]))
    entry = {"file_name": "photos.json", "formatting": "sharegpt"}
    columns = {"messages": "conversations", "images": "images"}
    Path("dataset_info.json").write_text(json.dumps({"photos": entry | {"columns": columns}}))
    model = ModelArguments(model_name_or_path=f"{processors}/qwen2.5-vl", image_max_pixels=16384, cache_dir="loaded")
    data = DataArguments(template="qwen2_vl", dataset="photos", dataset_dir=".", tokenized_path="cache")
    loaded = load_tokenizer(model)
    template = _template(loaded["tokenizer"], data)
    get_dataset(template, model, data, Seq2SeqTrainingArguments("unused", report_to="none"), "sft", **loaded)
    rows = (json.dumps(row, separators=(",", ":")) + "\n" for row in load_from_disk("cache")["train"])
    Path(output, "llamafactory-cache.jsonl").write_text("".join(rows))
