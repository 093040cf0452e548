"""The real Hugging Face processor. No other module imports transformers."""

import importlib.util
import os
import warnings
from functools import cached_property
from typing import Any

from vllint.dialects.sample import Grid, Kind
from vllint.errors import VllintError
from vllint.families.base import Json, Prepared
from vllint.models.model import Model
from vllint.settings import Settings
from vllint.wording import first_line

_INSTALL = "the processor engine needs the torch extra for video: pip install torch torchvision torchcodec"
_VIDEO_PROCESSORS = {"Qwen3VLProcessor": "Qwen3VLVideoProcessor"}


class ProcessorRaisedError(Exception):
    pass


class RealProcessor:
    def __init__(self, model: Model, settings: Settings) -> None:
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
        self._has_torch = all(importlib.util.find_spec(name) for name in ("torch", "torchvision"))
        try:
            with warnings.catch_warnings(action="ignore"):
                import transformers

                self.version: str = transformers.__version__
                self._whole = self._load(transformers, model) if model.folder else None
                self._image, self._video = self._parts(transformers, model)
        except Exception as error:  # loading runs much of transformers
            raise VllintError(f"transformers can't load model {model.name}: {first_line(error)}") from error
        self._apply(settings)

    @property
    def can_tokenize(self) -> bool:
        return self._whole is not None

    @cached_property
    def video_obstacle(self) -> str | None:
        """Why video can't be processed here, if it can't."""
        if not self._has_torch or not importlib.util.find_spec("torchcodec"):
            return _INSTALL
        try:
            from torchcodec.decoders import VideoDecoder

            VideoDecoder(b"\0")  # FFmpeg's libraries load on first use
        except Exception as error:
            if "load" in first_line(error).lower() or isinstance(error, ImportError | OSError):
                return "the processor engine needs FFmpeg's shared libraries for video: install ffmpeg"
        return None

    def grid(self, kind: Kind, media: Any) -> Grid:
        if kind == "image":
            output = _call(lambda: self._image(images=self._image.fetch_images([media])))
        else:
            output = _call(lambda: self._video(videos=[media]))
        return _grids(output, kind)[0]

    def prepared_grid(self, kind: Kind, media: Prepared) -> Grid:
        """From blank pixels of the size that a trainer hands over."""
        import numpy as np

        options: Json = {} if media.resize else {"do_resize": False}
        pixels = np.zeros((len(media.seconds) or 1, media.height, media.width, 3), np.uint8)
        options["input_data_format"] = "channels_last"
        if kind == "image":
            return _grids(_call(lambda: self._image(images=[pixels[0]], **options)), kind)[0]
        return _grids(_call(lambda: self._video(videos=[pixels], do_sample_frames=False, **options)), kind)[0]

    def conversation(self, messages: list[Json], tools: list[Any] | None) -> tuple[int, dict[Kind, list[Grid]]]:
        """The length of the tokenized conversation, and its grids."""
        whole: Any = self._whole
        output = _call(lambda: whole.apply_chat_template(messages, tools=tools, tokenize=True, return_dict=True))
        return len(output["input_ids"][0]), {"image": _grids(output, "image"), "video": _grids(output, "video")}

    def text_length(self, text: str) -> int:
        whole: Any = self._whole
        return len(_call(lambda: whole.tokenizer(text))["input_ids"])

    def _load(self, transformers: Any, model: Model) -> Any:
        loader = getattr(transformers, model.processor_class)
        if not self._has_torch:
            # The video processor needs torchvision; without it the rest still handles images.
            def attributes(cls: type) -> list[str]:
                return ["image_processor", "tokenizer"]

            loader = type(loader.__name__, (loader,), {"get_attributes": classmethod(attributes)})
        processor = loader.from_pretrained(str(model.folder), trust_remote_code=False, local_files_only=True)
        if processor.chat_template is None and model.template is not None:
            processor.chat_template = model.template.source
        return processor

    def _parts(self, transformers: Any, model: Model) -> tuple[Any, Any]:
        if self._whole is not None:
            return self._whole.image_processor, getattr(self._whole, "video_processor", None)
        image = "Qwen2VLImageProcessor" if self._has_torch else "Qwen2VLImageProcessorPil"
        video = _VIDEO_PROCESSORS.get(model.processor_class, "Qwen2VLVideoProcessor")
        return (
            getattr(transformers, image)(**_copied(model.configs.image)),
            getattr(transformers, video)(**_copied(model.configs.video)) if self._has_torch else None,
        )

    def _apply(self, settings: Settings) -> None:
        _set_limits(self._image, settings.min_pixels, settings.max_pixels)
        if self._video is not None:
            _set_limits(self._video, None, settings.video_max_pixels)
            if settings.max_frames is not None:
                self._video.max_frames = settings.max_frames
            if settings.fps is not None:
                self._video.fps, self._video.num_frames, self._video.do_sample_frames = (settings.fps, None, True)


def _copied(config: Json) -> Json:
    return {**config, "size": dict(config["size"])}


def _set_limits(processor: Any, least: int | None, most: int | None) -> None:
    size = processor.size
    processor.size = type(size)(shortest_edge=least or size["shortest_edge"], longest_edge=most or size["longest_edge"])


def _call(function: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return function()
    except Exception as error:  # whatever it raises here, it would raise in training
        raise ProcessorRaisedError(f"{type(error).__name__}: {first_line(error)}") from error


def _grids(output: Any, kind: Kind) -> list[Grid]:
    return [(int(t), int(h), int(w)) for t, h, w in output.get(f"{kind}_grid_thw", ())]
