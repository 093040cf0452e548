"""What exports were compared on. A family, a template or a kind of media is refused until it is listed here.

tools/compare_exports holds each entry of CACHES against the real trainer.
"""

from typing import NamedTuple

_IMAGES, _BOTH = ("image",), ("image", "video")


class Compared(NamedTuple):
    kinds: tuple[str, ...]
    templates: tuple[str, ...] = ()


CACHES = {
    "llamafactory": {
        "qwen2-vl": Compared(_BOTH, ("qwen2_vl",)),
        "qwen2.5-vl": Compared(_BOTH, ("qwen2_vl",)),
        "qwen3-vl": Compared(_BOTH, ("qwen3_vl_nothink", "qwen3_vl")),
        "qwen3.5": Compared(_BOTH, ("qwen3_5", "qwen3_5_nothink", "qwen3_6", "qwen3_vl_nothink")),
        "glm-4v": Compared(_IMAGES, ("glm4v", "glm4_5v")),
        "glm-4.6v": Compared(_IMAGES, ("glm4_5v",)),
        "gemma3": Compared(_IMAGES, ("gemma3",)),
        "gemma3n": Compared(_IMAGES, ("gemma3n",)),
        "gemma4": Compared(_BOTH, ("gemma4", "gemma4n")),
        "internvl": Compared(_BOTH, ("intern_vl", "intern_s1")),
        "llava": Compared(_IMAGES, ("llava",)),
        "llava-next": Compared(_IMAGES, ("llava_next", "llava_next_mistral", "llava_next_llama3", "llava_next_qwen")),
        "pixtral": Compared(_IMAGES, ("pixtral", "mistral_small", "ministral3")),
    },
    "swift": {
        "qwen2-vl": Compared(_BOTH, ("qwen2_vl",)),
        "qwen2.5-vl": Compared(_BOTH, ("qwen2_5_vl",)),
        "qwen3-vl": Compared(_BOTH, ("qwen3_vl",)),
        "qwen3.5": Compared(_BOTH, ("qwen3_5",)),
        "glm-4v": Compared(_IMAGES, ("glm4v", "glm4_5v")),
        "glm-4.6v": Compared(_IMAGES, ("glm4_5v",)),
        "gemma3": Compared(_IMAGES, ("gemma3_vision",)),
        "gemma3n": Compared(_IMAGES, ("gemma3n",)),
        "gemma4": Compared(_BOTH, ("gemma4_nothinking", "gemma4")),
        "internvl": Compared(_BOTH, ("internvl_hf",)),
        "llava": Compared(_IMAGES, ("llava1_5_hf",)),
        "llava-next": Compared(
            _IMAGES, ("llava1_6_vicuna_hf", "llava1_6_mistral_hf", "llama3_llava_next_hf", "llava_next_qwen_hf")
        ),
        "llava-onevision": Compared(_IMAGES, ("llava_onevision_hf",)),
        "minicpm-v-4.6": Compared(_BOTH, ("minicpmv4_6",)),
        "pixtral": Compared(_IMAGES, ("pixtral", "mistral_2503")),
    },
}
# The other exports rest on a row's length alone, which the recordings of each trainer hold.
LENGTHS = dict.fromkeys(
    ("qwen2-vl", "qwen2.5-vl", "qwen3-vl", "qwen3.5", "glm-4v", "glm-4.6v", "gemma4", "internvl", "minicpm-v-4.6"),
    Compared(_BOTH),
) | dict.fromkeys(
    ("gemma3", "gemma3n", "llava", "llava-next", "llava-onevision", "pixtral", "idefics3", "smolvlm"), Compared(_IMAGES)
)


def compared_for(trainer: str, family: str) -> Compared | None:
    return CACHES.get(trainer, LENGTHS).get(family)
