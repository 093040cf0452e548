"""What the families without a stored grid share. Each one adds its tokens and the layout of one image."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from vllint.dialects.sample import Kind
from vllint.families.base import Disagreement, Json, Layout, ModelConfigs, Prepared, Rejection, VisionTokens
from vllint.media.info import MediaInfo
from vllint.quirks import Quirk
from vllint.settings import Settings

_LARGEST = 2**16
_NO_VIDEO = Rejection("library", "is a video, and this model's processor takes none", "Give its frames as images.")
TO_NOTHING = Rejection("geometry", "would be resized to nothing")


class Gridless:
    name: str
    tokens: VisionTokens
    turn_tokens: tuple[str, ...] = ()
    takes_video = False  # through the real processor
    view: int | None = None
    joins_views = False
    minds_company = False
    notices: tuple[str, ...] = ()

    has_grids = is_qwen = runs_per_frame = samples_frames = needs_token_types = False
    default_system = ""
    media_roles: tuple[str, ...] | None = None
    box_scale: int | None = None
    time_step: float | None = None

    def image_layout(self, width: int, height: int) -> Layout | Rejection:
        raise NotImplementedError

    def differences(self, model: Json) -> Iterator[tuple[str, Any, Any]]:
        """Keys of config.json, each with its value there and the processor's."""
        yield from ()

    def layout(self, kind: Kind, info: MediaInfo) -> Layout | Rejection:
        return self.image_layout(info.width, info.height) if kind == "image" else _NO_VIDEO

    def prepared_layout(self, kind: Kind, media: Prepared) -> Layout | Rejection:
        return self.layout(kind, MediaInfo(media.width, media.height, ""))

    def measures(self, kind: Kind) -> bool:
        return kind == "image" or not self.takes_video

    def marker(self, kind: Kind) -> str:
        return self.tokens.pad(kind)

    def disagreements(self, configs: ModelConfigs, token_ids: dict[str, int]) -> list[Disagreement]:
        found: list[Disagreement] = [
            (key, ours, theirs, "the processor")
            for key, ours, theirs in self.differences(configs.model)
            if ours is not None and ours != theirs
        ]
        for key in ("image_token_id", "image_token_index"):
            declared = configs.model.get(key)
            if isinstance(declared, int) and token_ids.get(self.tokens.image, declared) != declared:
                return [*found, (key, declared, token_ids[self.tokens.image], f"the tokenizer's {self.tokens.image}")]
        return found

    def among_others(self) -> Self:
        return self

    # These processors have no pixel limits, and vllint knows no quirks of theirs.

    def patch(self, kind: Kind) -> int:
        return 14

    def merge(self, kind: Kind) -> int:
        return 1

    def limit(self, setting: str) -> int:
        return 0

    def with_settings(self, settings: Settings) -> Self:
        return self

    def with_quirks(self, quirks: frozenset[Quirk]) -> Self:
        return self

    def published(self, image: Json | None = None, video: Json | None = None) -> Self:
        return self

    def one_run(self, tokens: int) -> Layout:
        return Layout(None, (tokens,), self.tokens.start + self.tokens.image + self.tokens.end)


def number(config: Mapping[str, Any], key: str, default: int, least: int = 1, most: int = _LARGEST) -> int:
    value = config.get(key)
    if value is None:
        return default
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{key} is {value!r}")
    return value


def size(config: Mapping[str, Any], key: str, side: str, default: int) -> int:
    """One side of a size, which may be written as a single number."""
    value = config.get(key)
    return number(value, side, default) if isinstance(value, dict) else number(config, key, default)


def flag(config: Mapping[str, Any], key: str, default: bool) -> bool:
    return default if config.get(key) is None else bool(config[key])


def token(configs: ModelConfigs, key: str, default: str) -> str:
    """A token's text, as the tokenizer or else the processor names it."""
    value = configs.tokens.get(key) or configs.processor.get(key)
    return value if isinstance(value, str) else default


def vision(model: Json) -> Json:
    return model.get("vision_config") or {}
