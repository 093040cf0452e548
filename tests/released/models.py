"""Small model folders, written as JSON so that no library's version shows in them."""

import json

WORDS = (
    "assistant", "user", "system", "the", "a", "of", "and", "in", "is", "on", "to", "cat", "dog", "image", "picture",
    "shows", "what", "there", "are", "two", "red", "small", "table", "street", "sign", "with", "left", "right",
    "answer", "seconds", "tool", "name", "arguments", "function", "You", "helpful", "What", "Describe",
)  # fmt: skip
# These span the joins between a template's text and a row's, where counting piece by piece goes wrong.
JOINS = ("\n\n", "\n\n\n", "  ", "   ", " \n", ".\n", ".\n\n", "?\n", ">\n", '":', '{"', '"}', "é", "猫", "><", " <")
QWEN = (
    "<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|box_start|>", "<|box_end|>", "<|vision_start|>",
    "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>",
)  # fmt: skip
TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>")

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_LETTERS = {byte: chr(byte) for byte in _PRINTABLE} | {byte: chr(256 + at) for at, byte in enumerate(_OTHERS)}


def _bpe():
    vocabulary, merges = {letter: index for index, letter in enumerate(_LETTERS.values())}, []
    for text in (*WORDS[:3], " seconds", *JOINS, *(f" {word}" for word in WORDS), *WORDS):
        word = "".join(_LETTERS[byte] for byte in text.encode())
        for stop in range(2, len(word) + 1):
            if word[:stop] not in vocabulary:
                vocabulary[word[:stop]] = len(vocabulary)
                merges.append([word[: stop - 1], word[stop - 1]])
    return vocabulary, merges


VOCABULARY, MERGES = _bpe()

_PARTS = '([{"type": "text", "text": turn.content}] if turn.content is string else turn.content or [])'
QWEN2_TEMPLATE = r"""
{%- if messages[0].role != "system" %}{{ "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n" }}{% endif %}
{%- for turn in messages %}
    {{- "<|im_start|>" ~ turn.role ~ "\n" }}
    {%- for part in PARTS %}
        {{- part.text if part.type == "text" else "<|vision_start|><|" ~ part.type ~ "_pad|><|vision_end|>" }}
    {%- endfor %}
    {{- "<|im_end|>\n" }}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|im_start|>assistant\n" }}{% endif %}
"""
_BODY = r"""
{%- macro body(turn) %}
    {%- for part in PARTS %}
        {%- if part.type == "text" %}{{ part.text }}
        {%- elif turn.role in ("user", "tool") %}{{ "<|vision_start|><|" ~ part.type ~ "_pad|><|vision_end|>" }}
        {%- elif STRICT and turn.role == "system" %}{{ raise_exception("a system turn takes no media") }}
        {%- endif %}
    {%- endfor %}
{%- endmacro %}
{%- set has_system = messages[0].role == "system" %}
{%- if tools or has_system %}
    {{- "<|im_start|>system\n" ~ (body(messages[0]) if has_system else "") }}
    {%- for tool in tools or [] %}{{ ("\n\n# Tools\n" if loop.first else "\n") ~ tool | tojson }}{% endfor %}
    {{- "<|im_end|>\n" }}
{%- endif %}
{%- for turn in messages %}
    {%- set text = body(turn) | trim if STRICT else body(turn) %}
    {%- if turn.role == "user" %}{{ "<|im_start|>user\n" ~ text ~ "<|im_end|>\n" }}
    {%- elif turn.role == "tool" %}
        {%- if loop.first or loop.previtem.role != "tool" %}{{ "<|im_start|>user" }}{% endif %}
        {{- "\n<tool_response>\n" ~ text ~ "\n</tool_response>" }}
        {%- if loop.last or loop.nextitem.role != "tool" %}{{ "<|im_end|>\n" }}{% endif %}
    {%- elif turn.role == "assistant" %}
        {{- "<|im_start|>assistant\n" }}
        {%- if STRICT %}
            {%- set inner = text.split("</think>")[0].split("<think>")[-1] if "</think>" in text else "" %}
            {%- if loop.last %}{{ "<think>\n" ~ (turn.reasoning_content or inner) | trim ~ "\n</think>\n\n" }}
            {%- endif %}
            {{- text.split("</think>")[-1].lstrip("\n") }}
        {%- else %}{{ text }}{% endif %}
        {%- for call in turn.tool_calls or [] %}
            {{- ("\n" if text or not loop.first else "") ~ "<tool_call>\n" ~ (call.function or call) | tojson }}
            {{- "\n</tool_call>" }}
        {%- endfor %}
        {{- "<|im_end|>\n" }}
    {%- elif STRICT and not loop.first %}{{ raise_exception("unexpected role") }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ "<|im_start|>assistant\n" ~ ("<think>\n" if STRICT else "") }}{% endif %}
"""


def _simple(start, opening, closing, image, prompt, change=""):
    """`opening` is a Jinja expression; the others are text."""
    start, closing, image, prompt = map(json.dumps, (start, closing, image, prompt))
    return (
        f"{{{{ {start} }}}}{{% for turn in messages %}}{{{{ {opening} }}}}{{% for part in PARTS %}}"
        f"{{{{ part.text{change} if part.type == 'text' else {image} }}}}{{% endfor %}}{{{{ {closing} }}}}"
        f"{{% endfor %}}{{% if add_generation_prompt %}}{{{{ {prompt} }}}}{{% endif %}}"
    )


def _limits(patch, least, most):
    return {"patch_size": patch, "merge_size": 2, "size": {"shortest_edge": least, "longest_edge": most}}


def _chatml(image):
    return _simple("", r'"<|im_start|>" ~ turn.role ~ "\n"', "<|im_end|>\n", image, "<|im_start|>assistant\n")


_QWEN2 = {
    "config": {"model_type": "qwen2_5_vl", "max_position_embeddings": 700, "vision_config": {"tokens_per_second": 2}},
    "special": QWEN,
    "template": QWEN2_TEMPLATE,
    "image": _limits(14, 3136, 100_352),
    "video": _limits(14, 3136, 18_816),
}
_QWEN3 = {
    "config": {"model_type": "qwen3_vl", "vision_config": {"patch_size": 16}},
    "special": QWEN,
    "template": _BODY.replace("STRICT", "false"),
    "image": _limits(16, 4096, 131_072),
    "video": _limits(16, 4096, 102_400),
}
_LLAVA = {
    "config": {"model_type": "llava", "vision_config": {"patch_size": 14, "image_size": 56}},
    "special": ("<pad>", "<s>", "</s>", "<image>"),
    "bos": "<s>",
    "template": _simple("", 'turn.role | upper ~ ": "', " ", "<image>\n", "ASSISTANT:"),
    "image": {"crop_size": {"height": 56, "width": 56}, "size": {"shortest_edge": 56}},
    "processor": {"patch_size": 14, "num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"},
}
_CANVASES = {"image_grid_pinpoints": [[56, 56], [56, 112], [112, 56], [112, 112], [168, 168]]}
MODELS = {
    "qwen2.5": _QWEN2,
    "qwen2": _QWEN2 | {"config": {"model_type": "qwen2_vl"}},
    "qwen3": _QWEN3,
    "thinking": _QWEN3 | {"config": {"model_type": "qwen3_5"}, "template": _BODY.replace("STRICT", "true")},
    "bare-pads": _QWEN2 | {"template": _chatml("<|image_pad|>")},
    "no-template": _QWEN2 | {"template": None},
    "other-patch": _QWEN3 | {"config": {"model_type": "qwen3_vl", "vision_config": {"patch_size": 14}}},
    "split-pad": _QWEN3 | {"special": QWEN[:-2]},
    "glm4v": {
        "config": {"model_type": "glm4v"},
        "special": (
            "<|endoftext|>", "<|user|>", "<|assistant|>", "<|system|>", "<|observation|>", "<|begin_of_image|>",
            "<|end_of_image|>", "<|image|>", "<|video|>",
        ),
        "template": _simple(
            "", r'"<|" ~ turn.role ~ "|>\n"', "", "<|begin_of_image|><|image|><|end_of_image|>", "<|assistant|>\n"
        ),
        "image": _limits(14, 6272, 200_704),
    },
    "llava": _LLAVA,
    "llava-next": _LLAVA | {
        "config": _LLAVA["config"] | {"model_type": "llava_next"} | _CANVASES, "image": _LLAVA["image"] | _CANVASES
    },
    "onevision": {
        "config": {"model_type": "llava_onevision"} | _CANVASES,
        "special": (*QWEN[:3], "<image>", "<video>"),
        "template": _chatml("<image>\n"),
        "image": {"size": {"height": 56, "width": 56}} | _CANVASES,
        "processor": {"num_image_tokens": 16, "vision_aspect_ratio": "anyres_max_4"},
    },
    "gemma3": {
        "config": {"model_type": "gemma3", "mm_tokens_per_image": 16},
        "special": (
            "<pad>", "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>", "<start_of_image>", "<end_of_image>",
            "<image_soft_token>",
        ),
        "bos": "<bos>",
        "template": _simple(
            "<bos>", r'"<start_of_turn>" ~ ("model" if turn.role == "assistant" else turn.role) ~ "\n"',
            "<end_of_turn>\n", "<start_of_image>", "<start_of_turn>model\n", " | trim",
        ),
        "image": {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 200},
        "processor": {"image_seq_length": 16},
    },
    "idefics3": {
        "config": {"model_type": "idefics3"},
        "special": ("<pad>", "<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<image>",
                    "<global-img>", "<row_1_col_1>", "<row_1_col_2>"),
        "template": _simple(
            "<|im_start|>", 'turn.role | capitalize ~ ": "', "<end_of_utterance>\n", "<image>", "Assistant:"
        ),
        "image": {"size": {"longest_edge": 128}, "max_image_size": {"longest_edge": 64}},
        "processor": {"image_seq_len": 16},
    },
    "internvl": {
        "config": {"model_type": "internvl"},
        "special": (*QWEN[:3], "<img>", "</img>", "<IMG_CONTEXT>"),
        "template": _chatml("<IMG_CONTEXT>\n"),
        "image": {"size": {"height": 112, "width": 112}, "max_patches": 4},
        "processor": {"image_seq_length": 16},
    },
    "pixtral": {
        "config": {"model_type": "pixtral"},
        "special": ("<pad>", "<s>", "</s>", "[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"),
        "bos": "<s>",
        "template": _simple("<s>", '"[/INST]" if turn.role == "assistant" else "[INST]"', "", "[IMG]", "[/INST]"),
        "image": {"size": {"longest_edge": 96}},
    },
}  # fmt: skip


def token_ids(name):
    return {token: len(VOCABULARY) + index for index, token in enumerate((*MODELS[name]["special"], *TAGS))}


def write_model(name, folder):
    model, ids = MODELS[name], token_ids(name)
    is_qwen = model["config"]["model_type"].startswith("qwen")
    options = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": at, "content": text, "special": text not in TAGS} | options for text, at in ids.items()
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": VOCABULARY, "merges": MERGES},
    }
    named = {"tokenizer_class": "Qwen2Tokenizer" if is_qwen else "TokenizersBackend", "pad_token": model["special"][0]}
    if bos := model.get("bos"):
        named["bos_token"] = bos
        single = [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
        tokenizer["post_processor"] = {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {bos: {"id": bos, "ids": [ids[bos]], "tokens": [bos]}},
        }
    files = {
        "config": model["config"],
        "tokenizer": tokenizer,
        "tokenizer_config": named,
        "preprocessor_config": model["image"],
        "video_preprocessor_config": model.get("video"),
        "processor_config": model.get("processor"),
    }
    folder.mkdir(parents=True)
    for file, content in files.items():
        if content:
            (folder / f"{file}.json").write_text(json.dumps(content))
    if model["template"]:
        (folder / "chat_template.jinja").write_text(model["template"].replace("PARTS", _PARTS).strip())
