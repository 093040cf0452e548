"""Trainer `hf`: the plain processor, given typed parts and media paths, with no data loader before it."""

from vllint.dialects.sample import ChatSample, Kind, Text
from vllint.families.base import Family, Json, Layout, Rejection
from vllint.media.info import MediaInfo
from vllint.media.library import IN_MEMORY

# transformers 5.27 decodes an image path with torchcodec, which knows fewer formats than Pillow.
_PATH_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", IN_MEMORY)
_WAY_ROUND = "Convert it to JPEG or PNG, or open it with Pillow before it goes to the processor."


class PlainProcessor:
    name = "hf"
    default_max_length: int | None = None
    loads_with_datasets = False

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        return (dataset_folder, "") if dataset_folder else ("",)

    def notices(self, family: Family) -> list[str]:
        return []

    def layout(self, family: Family, kind: Kind, info: MediaInfo) -> Layout | Rejection:
        return family.layout(kind, info)

    def load_failure(self, kind: Kind, info: MediaInfo) -> Rejection | None:
        if kind == "image" and (info.animated or info.format not in _PATH_FORMATS):
            form = f"an animated {info.format}" if info.animated else f"in {info.format} format"
            return Rejection("library", f"is {form}, which transformers 5.27 can't load from a path", _WAY_ROUND)
        return None

    def messages(self, sample: ChatSample) -> list[Json]:
        return [
            {
                "role": turn.role,
                "content": [
                    {"type": "text", "text": part.text} if isinstance(part, Text) else {"type": part.kind}
                    for part in turn.parts
                ],
                **(turn.extras or {}),
            }
            for turn in sample.turns
        ]
