"""Sets up and calls a plain processor, and builds batches from what it gives.

A dry run copies this module into the trainer's interpreter, so it imports nothing else of vllint.
"""

import inspect
from functools import partial
from typing import Any

Json = dict[str, Any]

IGNORED = -100
KINDS = {"image": ("image_grid_thw", "pixel_values"), "video": ("video_grid_thw", "pixel_values_videos")}
AUDIO_MASKS = ("feature_attention_mask", "input_features_mask")
_PER_TOKEN = ("input_ids", "labels", "attention_mask", "mm_token_type_ids", "token_type_ids", "position_ids")


def apply_settings(image: Any, video: Any, settings: Json) -> None:
    """Apply the user's settings to an image and a video processor. Only those with grids have pixel limits."""
    if hasattr(image, "merge_size"):
        _set_limits(image, settings.get("min_pixels"), settings.get("max_pixels"))
        if video is not None:
            _set_limits(video, None, settings.get("video_max_pixels"))
    if video is not None:
        if (most := settings.get("max_frames")) is not None:
            setattr(video, "max_num_frames" if hasattr(video, "max_num_frames") else "max_frames", most)
        if "Glm" in type(video).__name__:  # it goes by fps alone
            settings = settings | {"num_frames": None}
        if settings.get("fps") or settings.get("num_frames"):
            video.fps, video.num_frames, video.do_sample_frames = settings.get("fps"), settings.get("num_frames"), True


def call_options(processor: Any, settings: Json) -> Json:
    """The arguments of `apply_chat_template` for settings that an Omni processor takes only in the call."""
    if not hasattr(processor, "vision_bos_token"):
        return {}
    from transformers import ProcessorMixin

    videos: Json = {}
    if most := settings.get("video_max_pixels"):
        factor = processor.video_processor.patch_size * processor.video_processor.merge_size
        videos["size"] = {"shortest_edge": 128 * factor**2, "longest_edge": most}
    if settings.get("audio_in_video") and not hasattr(processor, "load_audio_from_video"):
        videos["use_audio_in_video"] = True
    options: Json = {"videos_kwargs": videos} if videos else {}
    if "processor_kwargs" in inspect.signature(ProcessorMixin.apply_chat_template).parameters:
        options = {"processor_kwargs": options}
    return options | ({"load_audio_from_video": True} if settings.get("audio_in_video") else {})


def tokenized(processor: Any, messages: list[Json], **options: Any) -> Any:
    """Tokenize a conversation. Older releases fail on content that is a string, so they get typed parts."""
    call = partial(processor.apply_chat_template, tokenize=True, return_dict=True, **options)
    try:
        return call(messages)
    except TypeError as error:
        if "string indices" not in str(error):
            raise
    return call(list(map(_with_typed_parts, messages)))


def _with_typed_parts(message: Json) -> Json:
    content = message["content"]
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _set_limits(processor: Any, least: int | None, most: int | None) -> None:
    if not least and not most:
        return
    size = processor.size
    least, most = least or size["shortest_edge"], most or size["longest_edge"]
    processor.size = type(size)(shortest_edge=least, longest_edge=most)
    if getattr(processor, "max_pixels", None):  # transformers 4 reads these first
        processor.min_pixels, processor.max_pixels = least, most


def opened(value: Any) -> Any:
    """Open images that are given as `{"bytes": file}`, and leave paths as they are."""
    from PIL import Image

    if isinstance(value, list):
        return list(map(opened, value))
    return Image.open(value["bytes"]) if isinstance(value, dict) else value


def with_opened_media(messages: list[Json]) -> list[Json]:
    def with_opened(parts: list[Json]) -> list[Json]:
        return [{key: opened(value) if key in KINDS else value for key, value in part.items()} for part in parts]

    return [
        turn if isinstance(turn["content"], str) else turn | {"content": with_opened(turn["content"])}
        for turn in messages
    ]


def pad_of(processor: Any, kind: str) -> int | None:
    """The id of a kind's pad token. Some processors name only its text."""
    if (pad := getattr(processor, f"{kind}_token_id", None)) is None and getattr(processor, f"{kind}_token", None):
        pad = getattr(processor, "tokenizer", processor).convert_tokens_to_ids(str(getattr(processor, f"{kind}_token")))
    return pad if isinstance(pad, int) else None


def pad_ids(processor: Any) -> dict[str, int]:
    return {kind: pad for kind in (*KINDS, "audio") if (pad := pad_of(processor, kind)) is not None}


def stored_batch(processor: Any, stored: Json) -> Json:
    """Build a batch as a collator would: from the row's own tokens and grids, and pixels from its media."""
    import torch

    media = {kind: opened(stored["media"][kind]) for kind in KINDS if stored["media"].get(kind)}
    clips = _audio_clips(processor, stored)
    if not stored["expanded"]:
        inputs = {f"{kind}s": values for kind, values in media.items()} | ({"audio": clips} if clips else {})
        batch = dict(processor(text=[stored["text"]], return_tensors="pt", **inputs))
        return batch | {"labels": batch["input_ids"].clone()}
    columns = {key: torch.tensor([value]) for key, value in stored["columns"].items()}
    ids = columns["input_ids"] if "input_ids" in columns else torch.tensor([processor.tokenizer.encode(stored["text"])])
    batch = {"input_ids": ids, "labels": ids.clone(), "attention_mask": torch.ones_like(ids)} | columns
    for kind, (grid_key, pixel_key) in KINDS.items():
        grids, rows = stored["grids"].get(kind), stored["pixel_rows"].get(kind)
        if kind in media and rows is None:
            batch |= _pixels(processor, kind, media[kind])
        elif grids:  # only the number of its patches matters
            part = processor.image_processor
            patches = sum(t * h * w for t, h, w in grids) if rows is None else rows
            batch[pixel_key] = torch.zeros(patches, 3 * part.temporal_patch_size * part.patch_size**2)
        if grids:
            batch[grid_key] = torch.tensor(grids)
    if clips:
        made = processor(text=[processor.audio_token * len(clips)], audio=clips, return_tensors="pt")
        batch |= {key: value for key, value in made.items() if key in ("input_features", *AUDIO_MASKS)}
    return batch


def silence(processor: Any, frames: int) -> Any:
    """Make a silent clip of this many frames. Gemma's first frame needs one sample more than a hop."""
    import numpy as np

    extractor = processor.feature_extractor
    return np.zeros(frames * extractor.hop_length + (1 if hasattr(extractor, "frame_length") else 0), np.float32)


def _audio_clips(processor: Any, stored: Json) -> list[Any]:
    if not hasattr(processor, "feature_extractor"):
        return []
    from transformers.audio_utils import load_audio

    if lengths := stored.get("lengths", {}).get("audio"):
        return [silence(processor, frames) for frames in lengths]
    return [load_audio(path, processor.feature_extractor.sampling_rate) for path in stored["media"].get("audio", ())]


def _pixels(processor: Any, kind: str, values: list[Any]) -> Json:
    from transformers.image_utils import load_image

    if kind == "video":
        made = processor.video_processor(videos=values, return_tensors="pt")
    else:
        made = processor.image_processor(images=list(map(load_image, values)), return_tensors="pt")
    return {key: value for key, value in made.items() if key in processor.model_input_names}


def cut(batch: Json, limit: int | None) -> Json:
    return {key: value[..., :limit] if key in _PER_TOKEN else value for key, value in batch.items()}


def joined(batches: list[Json], padding_id: int) -> Json:
    """Join batches into one, padded on the right. Pixels go one after another, padded if their shapes differ."""
    import torch

    result = {}
    for key in dict.fromkeys(key for batch in batches for key in batch):
        values = [torch.as_tensor(batch[key]) for batch in batches if key in batch]
        if key in _PER_TOKEN and len(values) < len(batches):
            continue
        shape = [max(sizes) for sizes in zip(*(value.shape for value in values), strict=True)]
        filler = {"input_ids": padding_id, "labels": IGNORED}.get(key, 0)
        padded = [torch.full((len(value), *shape[1:]), filler, dtype=value.dtype) for value in values]
        for whole, value in zip(padded, values, strict=True):
            whole[tuple(map(slice, value.shape))] = value
        result[key] = torch.cat(padded)
    return result
