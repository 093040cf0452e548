"""Real transformers processors of each family, with their published geometry and a tiny vocabulary."""

import json
from functools import cache

import pytest

# Pixel values are never looked at, so the cheapest ones do.
QUICK = {"do_rescale": False, "do_normalize": False, "resample": 0}
CLIP = {"size": {"shortest_edge": 336}, "crop_size": {"height": 336, "width": 336}, **QUICK}
CLS = {"patch_size": 14, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
TEMPLATE = (
    "OPENING{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% elif part.type == 'image' %}IMAGE{% else %}VIDEO{% endif %}"
    "{% endfor %}</s>\n{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
)
QWEN = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
GLM = ["<|begin_of_image|>", "<|end_of_image|>", "<|image|>", "<|video|>", "<|begin_of_video|>", "<|end_of_video|>"]
TAGS = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
TAGS += [f"<row_{y}_col_{x}>" for y in range(1, 7) for x in range(1, 7)]
GEMMA = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
INTERN = {
    "start_image_token": "<img>",
    "end_image_token": "</img>",
    "context_image_token": "<IMG_CONTEXT>",
    "video_token": "<video>",
}


def _recipes(tf):
    """By name: the model type, its special tokens, what the template writes for an image, and the processor."""

    def qwen3(kind):
        def make(words):
            image = tf.Qwen2VLImageProcessor(
                patch_size=16, size={"shortest_edge": 65536, "longest_edge": 2**20}, **QUICK
            )
            return tf.Qwen3VLProcessor(image, words, tf.Qwen3VLVideoProcessor())

        return kind, QWEN, "<|vision_start|><|image_pad|><|vision_end|>", make

    def gemma(**options):
        image = tf.Gemma3ImageProcessor(**QUICK, **options)
        return "gemma3", GEMMA, "<start_of_image>", lambda words: tf.Gemma3Processor(image, words)

    def pixtral(kind, **options):
        tokens = ["[IMG]", "[IMG_BREAK]", "[IMG_END]"]
        return (
            kind,
            tokens,
            "[IMG]",
            lambda words: tf.PixtralProcessor(tf.PixtralImageProcessor(**QUICK), words, **options),
        )

    def idefics(words):
        return tf.Idefics3Processor(tf.Idefics3ImageProcessor(do_pad=False, **QUICK), words)

    def smol(words):
        image = tf.SmolVLMImageProcessor(
            size={"longest_edge": 1536}, max_image_size={"longest_edge": 384}, do_pad=False, **QUICK
        )
        return tf.SmolVLMProcessor(image, words, tf.SmolVLMVideoProcessor(), image_seq_len=81)

    def onevision(words):
        parts = tf.LlavaOnevisionImageProcessor(**QUICK), words, tf.LlavaOnevisionVideoProcessor()
        return tf.LlavaOnevisionProcessor(*parts, num_image_tokens=729, vision_feature_select_strategy="full")

    def intern(words):
        image = tf.GotOcr2ImageProcessor(size={"height": 448, "width": 448}, **QUICK)
        return tf.InternVLProcessor(image, words, tf.InternVLVideoProcessor())

    def glm(words):
        image = tf.Glm4vImageProcessor(size={"shortest_edge": 12544, "longest_edge": 2**21}, **QUICK)
        return tf.Glm4vProcessor(image, words, tf.Glm4vVideoProcessor())

    def idefics2(words):
        return tf.Idefics2Processor(tf.Idefics2ImageProcessor(**QUICK), words)

    return {
        "qwen3-vl-moe": qwen3("qwen3_vl_moe"),
        "qwen3.5": qwen3("qwen3_5"),
        "glm-4v": ("glm4v", GLM, "<|begin_of_image|><|image|><|end_of_image|>", glm),
        "llava": (
            "llava",
            ["<image>"],
            "<image>",
            lambda words: tf.LlavaProcessor(tf.CLIPImageProcessor(**CLIP), words, **CLS),
        ),
        "llava-next": (
            "llava_next",
            ["<image>"],
            "<image>",
            lambda words: tf.LlavaNextProcessor(tf.LlavaNextImageProcessor(**CLIP), words, **CLS),
        ),
        "onevision": ("llava_onevision", ["<image>", "<video>"], "<image>", onevision),
        "internvl": ("internvl", INTERN, "<IMG_CONTEXT>", intern),
        "gemma3": gemma(),
        "gemma3-pan-and-scan": gemma(do_pan_and_scan=True),
        "idefics3": ("idefics3", TAGS, "<image>", idefics),
        "smolvlm": ("smolvlm", TAGS, "<image>", smol),
        "pixtral": pixtral("llava"),
        "mistral3": pixtral("mistral3", patch_size=14, spatial_merge_size=2),
        "idefics2": ("idefics2", TAGS[:3], "<image>", idefics2),  # one that vllint has no layout for
    }


def _tokenizer(tf, special):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=300, initial_alphabet=alphabet, special_tokens=["<s>", "</s>", "<pad>"])
    backend.train_from_iterator(["user: What is it?\n\n\n\nassistant: A cat. Here is the original image"], trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    named = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "extra_special_tokens": special}
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, **named)


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """A family's folder, and a function that runs its real processor on a row."""
    import transformers as tf
    from transformers.models.smolvlm import processing_smolvlm

    @cache
    def build(name):
        model_type, special, marker, make = _recipes(tf)[name]
        folder, made = tmp_path_factory.mktemp(name), make(_tokenizer(tf, special))
        # As the published templates do, Gemma's and Pixtral's write the BOS token themselves.
        opening = "{{ bos_token }}" if name.startswith(("gemma", "pixtral", "mistral")) else ""
        video = "<|begin_of_video|><|video|><|end_of_video|>" if name == "glm-4v" else "<video>"
        made.chat_template = TEMPLATE.replace("OPENING", opening).replace("IMAGE", marker).replace("VIDEO", video)
        made.save_pretrained(folder)
        pad = next(
            token
            for token in (*GEMMA.values(), "<IMG_CONTEXT>", "<image>", "[IMG]", "<|image|>", "<|image_pad|>")[2:]
            if token in made.tokenizer.get_vocab()
        )
        pad_id = made.tokenizer.convert_tokens_to_ids(pad)
        (folder / "config.json").write_text(json.dumps({"model_type": model_type, "image_token_id": pad_id}))
        options = {"do_pan_and_scan": True} if name.endswith("scan") else {}

        def run(row, **more):
            messages = row["messages"]
            output = made.apply_chat_template(
                messages, tokenize=True, return_dict=True, processor_kwargs=options | more
            )
            kept = (
                key for key in ("input_ids", "attention_mask", "mm_token_type_ids", "token_type_ids") if key in output
            )
            columns = {key: [int(value) for value in output[key][0]] for key in kept}
            return columns | (
                {"image_grid_thw": output["image_grid_thw"].tolist()} if "image_grid_thw" in output else {}
            )

        run.pad_id, run.tokenizer = pad_id, made.tokenizer
        run.render = lambda row: made.apply_chat_template(row["messages"], tokenize=False)
        return folder, run

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processing_smolvlm, "num2words", str)  # it spells out only a video's frame count
        yield build
