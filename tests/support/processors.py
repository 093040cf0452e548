"""Real transformers processors with a tiny vocabulary. They are the judge of every expected count."""

import json
from functools import cache

FAMILIES = ("qwen2-vl", "qwen2.5-vl", "qwen3-vl")
SPECIAL = [
    "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|box_start|>", "<|box_end|>",
    "<|vision_start|>", "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>",
]  # fmt: skip
CORPUS = "system user assistant\n\nWhat is in this image? A cat sits on the mat. Describe it. <0.5 seconds> é 猫"
TEMPLATE = r"""
{%- if DEFAULT_SYSTEM and messages[0].role != "system" -%}
    {{- "<|im_start|>system\nBe helpful.<|im_end|>\n" -}}
{%- endif -%}
{%- for tool in tools or [] -%}{{- tool | tojson -}}{%- endfor -%}
{%- for turn in messages -%}
    {{- "<|im_start|>" ~ turn.role ~ "\n" -}}
    {%- for part in ([{"type": "text", "text": turn.content}] if turn.content is string else turn.content) -%}
        {%- if part.type == "text" -%}
            {{- part.text -}}
        {%- elif DEFAULT_SYSTEM or turn.role in ("user", "tool") -%}
            {{- "<|vision_start|><|" ~ part.type ~ "_pad|><|vision_end|>" -}}
        {%- endif -%}
    {%- endfor -%}
    {{- "<|im_end|>\n" -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- "<|im_start|>assistant\n" -}}{%- endif -%}
"""


def build(family, folder):
    import transformers as tf
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(vocab_size=330, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    backend.train_from_iterator([CORPUS], trainer)
    learned = json.loads(backend.to_str())["model"]
    merges = [tuple(merge) for merge in learned["merges"]]
    tokenizer = tf.Qwen2Tokenizer(vocab=learned["vocab"], merges=merges, extra_special_tokens=SPECIAL[1:])
    is_qwen3 = family == "qwen3-vl"
    patch = 16 if is_qwen3 else 14
    unit = (2 * patch) ** 2
    image = tf.Qwen2VLImageProcessor(patch_size=patch, size={"shortest_edge": 4 * unit, "longest_edge": 512 * unit})
    if is_qwen3:
        video = tf.Qwen3VLVideoProcessor(size={"shortest_edge": 4 * unit, "longest_edge": 400 * unit})
    else:
        video = tf.Qwen2VLVideoProcessor(size={"shortest_edge": 4 * unit, "longest_edge": 24 * unit})
    kind = {"qwen2-vl": tf.Qwen2VLProcessor, "qwen2.5-vl": tf.Qwen2_5_VLProcessor, "qwen3-vl": tf.Qwen3VLProcessor}
    template = TEMPLATE.replace("DEFAULT_SYSTEM", str(not is_qwen3))
    kind[family](image, tokenizer, video, chat_template=template).save_pretrained(folder)
    _config(family, tokenizer, patch).save_pretrained(folder)
    return folder


def _config(family, tokenizer, patch):
    import transformers as tf

    ids = dict(zip(SPECIAL, tokenizer.convert_tokens_to_ids(SPECIAL), strict=True))
    text = {
        "vocab_size": len(tokenizer), "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
        "num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": None, "eos_token_id": None,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]},
    }  # fmt: skip
    vision = {"depth": 1, "hidden_size": 32, "num_heads": 2, "patch_size": patch}
    if family == "qwen2-vl":
        kind, vision = tf.Qwen2VLConfig, vision | {"embed_dim": 16}
    elif family == "qwen2.5-vl":
        extra = {"intermediate_size": 32, "out_hidden_size": 32, "fullatt_block_indexes": [0], "tokens_per_second": 2}
        kind, vision = tf.Qwen2_5_VLConfig, vision | extra
    else:
        extra = {"intermediate_size": 32, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
        kind, vision, text = tf.Qwen3VLConfig, vision | extra | {"num_position_embeddings": 64}, text | {"head_dim": 16}
    return kind(
        text_config=text,
        vision_config=vision,
        image_token_id=ids["<|image_pad|>"],
        video_token_id=ids["<|video_pad|>"],
        vision_start_token_id=ids["<|vision_start|>"],
        vision_end_token_id=ids["<|vision_end|>"],
    )


@cache
def load(folder):
    from transformers import AutoProcessor

    return AutoProcessor.from_pretrained(folder)


@cache
def random_model(folder):
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    torch.manual_seed(0)
    return AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder)).train()
