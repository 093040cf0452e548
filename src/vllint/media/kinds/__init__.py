"""The kinds of media. Each is one module with a MODALITY, and one line here."""

import re
from functools import lru_cache
from importlib import import_module

from vllint.media.kinds.base import Kind, Modality

_MODULES = ("image", "video", "audio")

MODALITIES: dict[Kind, Modality] = {name: import_module(f"{__name__}.{name}").MODALITY for name in _MODULES}
KINDS = tuple(MODALITIES)
MARKERS = {kind: modality.marker for kind, modality in MODALITIES.items()}


def kind_of_file(name: str) -> Kind | None:
    _, dot, suffix = name[-8:].lower().rpartition(".")
    return next((kind for kind, modality in MODALITIES.items() if dot and suffix in modality.suffixes), None)


@lru_cache(maxsize=1024)
def named_kind(key: str) -> Kind | None:
    """The kind of media that a column's name suggests, unless it is a name that is read."""
    for kind, modality in MODALITIES.items():
        pattern = rf"({modality.near_names})(_?(file|url|name|list|path)s?)?(_?\d+)?"
        if key not in modality.columns and re.fullmatch(pattern, key, re.I):
            return kind
    return None
