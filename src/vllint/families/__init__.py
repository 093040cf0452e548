"""A model's geometry and token layout."""

from collections.abc import Callable
from typing import NamedTuple

from vllint.families import qwen2, qwen3
from vllint.families.base import Family, ModelConfigs


class Entry(NamedTuple):
    model_type: str
    processor_class: str  # tells the family of a folder that has no config.json
    build: Callable[[ModelConfigs], Family]


FAMILIES = (
    Entry("qwen2_vl", "Qwen2VLProcessor", qwen2.qwen2_vl),
    Entry("qwen2_5_vl", "Qwen2_5_VLProcessor", qwen2.qwen2_5_vl),
    Entry("qwen3_vl", "Qwen3VLProcessor", qwen3.qwen3_vl),
)
