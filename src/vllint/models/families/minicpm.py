"""MiniCPM-V 4.6: a run for the whole picture, then one for each slice. A video is that for each second."""

import math
from collections import Counter
from typing import NamedTuple, Self

from vllint.core.findings import Failure
from vllint.core.settings import Settings
from vllint.media.kinds.base import Kind, MediaInfo
from vllint.models.families.base import Json, Layout, MediaTokens, ModelConfigs, Prepared
from vllint.models.families.gridless import Gridless, flag, number, token
from vllint.models.families.sampling import FRAME_LIST_FPS, UNSAMPLED_LIST
from vllint.models.transformers_versions import Quirk

_TAGS = ("image", "slice", "image_id")


class Slicing(NamedTuple):
    most_slices: int
    side: int  # of a square as large as one view
    patch: int
    merge: int

    def slices(self, width: int, height: int) -> tuple[int, int]:
        """The rows and columns nearest in shape. Of equals, those with more rows."""
        wanted, shape = min(math.ceil(width * height / self.side**2), self.most_slices), math.log(width / height)
        numbers = range(max(wanted - 1, 2), min(wanted + 1, self.most_slices) + 1) if wanted > 1 else ()
        grids = [(rows, slices // rows) for slices in numbers for rows in range(1, slices + 1) if not slices % rows]
        return min(grids, key=lambda grid: (abs(shape - math.log(grid[1] / grid[0])), -grid[0]), default=(0, 0))

    def tokens(self, width: float, height: float, is_coarse: bool) -> int:
        """Of a view, once it is scaled to the usual area."""
        ratio, step = width / height, 4 if is_coarse else self.merge
        height = int(self.side / math.sqrt(ratio))
        rows, columns = (max(round(side / (self.patch * step)), 1) * step for side in (height, int(height * ratio)))
        return rows * columns // self.merge**2


def _slicing(config: Json) -> Slicing:
    most = number(config, "max_slice_nums", 9, most=256) if flag(config, "slice_mode", True) else 1
    merge = 2 if config.get("downsample_mode") == "4x" else 4
    return Slicing(most, number(config, "scale_resolution", 448), number(config, "patch_size", 14), merge)


class MiniCpm(Gridless):
    name = "minicpm-v-4.6"
    obeys = ("max_frames",)
    quirks: frozenset[Quirk] = frozenset()

    def __init__(self, configs: ModelConfigs) -> None:
        pads = token(configs, "image_token", "<|image_pad|>"), token(configs, "video_token", "<|video_pad|>")
        self.tokens = MediaTokens("", "", *pads)  # a run has one of two pairs of delimiters
        self._around = {
            tag: token(configs, f"{tag}_start_token", f"<{tag}>")
            + "%s"
            + token(configs, f"{tag}_end_token", f"</{tag}>")
            for tag in _TAGS
        }
        self.turn_tokens = ("<|im_start|>", "<|im_end|>", "<|endoftext|>")
        self.numbers_items = flag(configs.image, "use_image_id", True)
        self._slicing = {"image": _slicing(configs.image), "video": _slicing(configs.video)}
        self._samples = flag(configs.video, "do_sample_frames", True)
        self._most_frames = number(configs.video, "max_num_frames", 128)
        self.left_to_processor = ("video",) * (number(configs.video, "stack_frames", 1) > 1)

    def with_settings(self, settings: Settings) -> Self:
        return self.changed(_most_frames=settings.max_frames or self._most_frames)

    def with_quirks(self, quirks: frozenset[Quirk]) -> Self:
        return self.changed(quirks=quirks)

    def image_layout(self, width: int, height: int) -> Layout:
        return self._picture("image", width, height)

    def frame_times(self, info: MediaInfo) -> tuple[float, ...] | Failure:
        if not self._samples:
            return tuple(index / (info.fps or FRAME_LIST_FPS) for index in range(info.frames))
        if info.fps is None:
            return UNSAMPLED_LIST
        return tuple(range(min(math.ceil(info.seconds), self._most_frames)))  # only their number counts

    def clip_layout(self, clip: Prepared) -> Layout:
        frame, frames = self._picture("video", clip.width, clip.height), len(clip.seconds)
        return Layout(None, frame.runs * frames, frame.text * frames, frames)

    def numbered(self, layouts: list[Layout]) -> list[Layout]:
        numbered, seen = [], Counter[bool]()
        for layout in layouts:
            is_image = self.tokens.image in layout.text
            numbered.append(layout._replace(text=self._around["image_id"] % seen[is_image] + layout.text))
            seen[is_image] += 1
        return numbered

    def _picture(self, kind: Kind, width: int, height: int) -> Layout:
        slicing, is_coarse, pad = self._slicing[kind], Quirk.COARSE_SLICES in self.quirks, self.pad(kind)
        rows, columns = slicing.slices(width, height)
        runs = [slicing.tokens(width, height, is_coarse)]
        if rows:
            sides = max(round(width / columns), 1), max(round(height / rows), 1)
            runs += [slicing.tokens(*sides, is_coarse)] * (rows * columns)
        lines = [self._around["slice"] % pad * columns] * rows
        return Layout(None, tuple(runs), self._around["image"] % pad + "\n".join(lines))
