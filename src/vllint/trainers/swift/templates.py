"""ms-swift's templates. Their text comes from its registry; what each class does besides is listed here."""

import re
from typing import Literal, NamedTuple

from vllint.models.files.folder import read_json
from vllint.models.model import Model
from vllint.trainers.swift.registry import registry


class Spot(NamedTuple):
    """How an item is written. Some classes tokenize its text alone, and put the tokens in afterwards."""

    after: str = ""
    is_apart_from_before: bool = False
    is_apart_from_after: bool = False


class Notation(NamedTuple):
    """How a row's grounding `objects` are written."""

    ref: str = "{}"
    box: str = "[{corners}]"
    norm: str = "norm1000"  # the default of `norm_bbox`; under "none", boxes are in the resized picture's pixels


_OF_QWEN = Notation("<|object_ref_start|>{}<|object_ref_end|>", "<|box_start|>{corners}<|box_end|>")
_IN_PIXELS = _OF_QWEN._replace(norm="none")


class Kind(NamedTuple):
    families: tuple[str, ...]
    image: Spot = Spot()
    video: Spot | None = None
    loader: str = "processor"  # or "qwen-vl-utils"; or "pyav", which decodes a video by its header for the processor
    fuses_system: bool = False  # into the first question. It also strips line ends off each answer
    strips: bool = False  # every turn, and it rewrites a thought's white space
    thought: tuple[str, str] = ("<think>", "</think>")
    spares: Literal["pads", "start", "both"] = "pads"  # what truncation leaves of media: the pads, or the opening token
    fails_to_cut: bool = False  # a row with media, whose token types it has kept for the media alone
    fails_on_video: bool = False  # in its collator, which takes the frames for images that have no grids
    refuses_video: bool = True  # if it takes none. Else the marker stays as text
    audio: Spot | None = None
    numbers_sounds: bool = False  # and leaves one pad for each, which the model expands
    stacks_sounds: bool = False  # without padding, so those of a row need equally many frames
    notation: Notation = Notation()


_QWEN = Kind((), video=Spot(), loader="qwen-vl-utils", notation=_OF_QWEN)
_LINE, _SPLICED = Spot("\n"), Spot("", True, True)
KINDS = {
    "Qwen2VLTemplate": _QWEN._replace(families=("qwen2-vl",)),
    "Qwen2_5VLTemplate": _QWEN._replace(families=("qwen2.5-vl",), notation=_IN_PIXELS),
    "Qwen3VLTemplate": _QWEN._replace(families=("qwen3-vl",)),
    "Qwen3_5Template": _QWEN._replace(families=("qwen3.5",), strips=True),
    "Qwen2_5OmniTemplate": _QWEN._replace(families=("qwen2.5-omni",), audio=Spot(), notation=_IN_PIXELS),
    "Qwen3OmniTemplate": _QWEN._replace(families=("qwen3-omni",), audio=Spot()),
    "Qwen2AudioTemplate": Kind(("qwen2-audio",), audio=_LINE, numbers_sounds=True),
    "Gemma3VisionTemplate": Kind(("gemma3",), _SPLICED, fuses_system=True, spares="start"),
    "Gemma3nTemplate": Kind(("gemma3n",), Spot("", False, True), fuses_system=True, spares="both", audio=_SPLICED),
    "Gemma4Template": Kind(
        ("gemma4",), video=_SPLICED, thought=("<|channel>thought", "<channel|>"), audio=Spot(), stacks_sounds=True
    ),
    "GLM4VTemplate": Kind(("glm-4v",)),
    "GLM4_5VTemplate": Kind(
        ("glm-4v", "glm-4.6v"), video=Spot(), loader="pyav", fails_to_cut=True, fails_on_video=True
    ),
    "InternvlhfTemplate": Kind(
        ("internvl",),
        _LINE,
        Spot("\n", True, True),
        loader="pyav",
        notation=Notation("<ref>{}</ref>", "<box>[{numbers}]</box>"),
    ),
    "LlavaHfTemplate": Kind(("llava",), _LINE),
    "Llava1_6HfTemplate": Kind(("llava-next",), _LINE),
    "LlavaOneVisionHfTemplate": Kind(("llava-onevision",), _LINE),
    "MiniCPMV4_6Template": Kind(("minicpm-v-4.6",), _LINE, _LINE),
    "Mistral2503Template": Kind(("pixtral",)),
    "PixtralTemplate": Kind(("pixtral",), refuses_video=False),
}
# The templates under which the real one was recorded, by family. The first is the usual one. Idefics3's is left out:
# where a line break follows an image, it loses some of the image's tiles.
COMPARED = {
    "qwen2-vl": ("qwen2_vl",),
    "qwen2.5-vl": ("qwen2_5_vl",),
    "qwen3-vl": ("qwen3_vl",),
    "qwen3.5": ("qwen3_5",),
    "qwen2.5-omni": ("qwen2_5_omni",),
    "qwen3-omni": ("qwen3_omni",),
    "qwen2-audio": ("qwen2_audio",),
    "glm-4v": ("glm4v", "glm4_5v"),
    "glm-4.6v": ("glm4_5v",),
    "gemma3": ("gemma3_vision",),
    "gemma3n": ("gemma3n",),
    "gemma4": ("gemma4_nothinking", "gemma4"),
    "internvl": ("internvl_hf",),
    "llava": ("llava1_5_hf",),
    "llava-next": ("llava1_6_vicuna_hf", "llava1_6_mistral_hf", "llama3_llava_next_hf", "llava_next_qwen_hf"),
    "llava-onevision": ("llava_onevision_hf",),
    "minicpm-v-4.6": ("minicpmv4_6",),
    "pixtral": ("pixtral", "mistral_2503"),
}
_BY_TEXT_MODEL = {
    ("llava_next", "mistral"): "llava1_6_mistral_hf",
    ("llava_next", "qwen2"): "llava_next_qwen_hf",
    ("mistral3", "mistral"): "mistral_2503",
}
_IN_HUB_CACHE = re.compile(r"/models(?:--|/)(?:.+?--)?(.+?)/snapshots/")


class Template(NamedTuple):
    prefix: str
    system_prefix: str
    prompt: str
    chat_sep: str
    suffix: str
    kind: Kind
    default_system: str
    auto_add_bos: bool
    agent_template: str | None
    is_thinking: bool
    non_thinking_prefix: str
    history_thinking_prefix: str
    stop_words: list[str]


def template_for(name: str, model: Model) -> Template:
    stored = registry()["formats"][name]
    eos = model.tokenizer.named_tokens.get("eos_token") if model.tokenizer else None
    stop_words = [*stored["stop_words"], stored["suffix"].strip(), *filter(None, [eos])]
    return Template(**stored | {"kind": KINDS[stored["kind"]], "stop_words": stop_words})


def serves(name: str | None, model: Model) -> bool:
    stored = registry()["formats"].get(name)
    return stored is not None and model.family.name in KINDS[stored["kind"]].families


def usual_template(model: Model) -> str | None:
    config = model.configs.model
    text_model = config["text_config"].get("model_type") if isinstance(config.get("text_config"), dict) else None
    usual = next(iter(COMPARED.get(model.family.name, ())), None)
    return _BY_TEXT_MODEL.get((str(config.get("model_type")), str(text_model)), usual)


def candidates(model: Model, model_type: str | None, template: str | None) -> tuple[list[str], list[str]]:
    """The model types and the templates that it could take the model for. It starts only with one of each."""
    models, saved = registry()["models"], read_json(model.folder, "args.json") if model.folder else {}
    given = model.published_as or model.name
    cached = _IN_HUB_CACHE.search(given)
    name = (cached[1] if cached else given.rstrip("/").rpartition("/")[2].replace("___", ".")).lower()
    listed = next((key for key, one in models.items() if name in one["names"]), None)
    architectures = model.configs.model.get("architectures")
    first = architectures[0] if isinstance(architectures, list) and architectures else None
    if known := model_type or listed or saved.get("model_type"):
        types = [str(known)]
    else:
        types = [key for key, one in models.items() if first in one["architectures"]]
    if known := template or saved.get("template") or (types == [listed] and models[listed]["names"][name]):
        return types, [str(known)]
    return types, list(dict.fromkeys(one for key in types if key in models for one in models[key]["templates"]))
