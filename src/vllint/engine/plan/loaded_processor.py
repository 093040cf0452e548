"""Saves a processor that a program has loaded, and may have changed, as a folder that workers can read too."""

import copy
import os
import shutil
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from vllint.core.errors import VllintError
from vllint.core.messages import first_line
from vllint.models.files import adapter
from vllint.models.files.folder import ADAPTER_CONFIG

_SIDE = 128  # of the image that a processor is tried on
_OPEN_LIMITS = {"min_pixels": 1, "max_pixels": 2**24}
_TELLING_LIMITS = {"min_pixels": 4 * _SIDE**2, "max_pixels": _SIDE**2 // 4}


def save(processor: Any, folder: str) -> str:
    """Save the processor into the folder, and return a name for it."""
    kind = type(processor).__name__
    if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
        raise VllintError(f"model takes a processor, with a tokenizer and an image processor, not a {kind}")
    origin = str(getattr(processor.tokenizer, "name_or_path", "") or "")
    try:
        bare = _unpatched(processor)
        bare.tokenizer = _unpatched(processor.tokenizer)
        for name in ("image_processor", "video_processor"):
            if (part := vars(processor).get(name)) is not None:
                setattr(bare, name, _without_idle_limits(part, name == "video_processor"))
        bare.save_pretrained(folder)
    except Exception as error:  # saving runs much of transformers, and whatever the user has put on the processor
        raise VllintError(f"can't read the settings of the {kind}: {first_line(error)}") from error
    if config := _config_of(origin):
        shutil.copyfile(config, os.path.join(folder, "config.json"))
    return f"{origin} (as loaded)" if origin else kind


def _unpatched(part: Any) -> Any:
    """A shallow copy without the methods that were set on it. Unsloth's own way of saving may ask the Hub for files."""
    bare = object.__new__(type(part))
    state = vars(part).items()
    vars(bare).update({key: value for key, value in state if "save_pretrained" not in key and "push_to_hub" not in key})
    return bare


def _without_idle_limits(part: Any, is_video: bool) -> Any:
    """Copy the part without the pixel limits that it ignores, which differs by release. Saved, they would count."""
    given = [name for name in _OPEN_LIMITS if getattr(part, name, None) is not None]
    if not given or not hasattr(part, "merge_size"):
        return part
    import numpy as np

    def grid(**limits: int) -> list[Any]:
        probe, pixels = _unpatched(part), np.zeros((2, _SIDE, _SIDE, 3), np.uint8)
        probe.size = copy.copy(part.size)
        probe.size["shortest_edge"], probe.size["longest_edge"] = _OPEN_LIMITS.values()
        vars(probe).update({name: _OPEN_LIMITS[name] for name in given} | limits)
        with warnings.catch_warnings(action="ignore"):
            made = probe(videos=[pixels], do_sample_frames=False) if is_video else probe(images=[pixels[0]])
        return list(np.ravel(made["video_grid_thw" if is_video else "image_grid_thw"]))

    bare, unlimited = _unpatched(part), grid()
    vars(bare).update({name: None for name in given if grid(**{name: _TELLING_LIMITS[name]}) == unlimited})
    return bare


def _config_of(origin: str) -> str | None:
    """The model's config.json, if this machine has it. It tells apart models that share a processor."""
    path = _file_of(origin, "config.json")
    if path is None and (adapter_config := _file_of(origin, ADAPTER_CONFIG)):
        with suppress(VllintError):
            base, revision = adapter.base_of(Path(adapter_config).parent)
            path = _file_of(base, "config.json", revision)
    return path


def _file_of(origin: str, name: str, revision: str | None = None) -> str | None:
    path: Any = os.path.join(origin, name) if origin else None
    if origin and not os.path.isdir(origin):
        from huggingface_hub import try_to_load_from_cache

        with suppress(ValueError):  # no Hub id
            path = try_to_load_from_cache(origin, name, revision=revision)
    return path if isinstance(path, str) and os.path.isfile(path) else None
