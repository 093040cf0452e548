"""The LLaVA-OneVision family."""

import math
from typing import Self

from vllint.models.families.base import Json, Layout, MediaTokens, ModelConfigs
from vllint.models.families.gridless import Differences, Gridless, in_range, number, size, token, vision
from vllint.models.families.llava import dropped_cls_tokens
from vllint.models.families.llava_next import canvas_difference, canvases, unpadded

_CANVASES = [(384 * rows, 384 * columns) for rows in range(1, 7) for columns in range(1, 7)]


class OneVision(Gridless):
    """Tiles an image as LLaVA-NeXT does, and shrinks it past a budget. Images that share a row get no tiles."""

    name = "llava-onevision"
    turn_tokens = ("<|im_start|>", "<|im_end|>", "<|endoftext|>")
    left_to_processor = ("video",)
    obeys = ("fps", "num_frames")
    joins_views = depends_on_other_images = True

    def __init__(self, configs: ModelConfigs) -> None:
        processor = configs.processor
        pads = token(configs, "image_token", "<image>"), token(configs, "video_token", "<video>")
        self.tokens = MediaTokens("", "", *pads)
        self._base = number(processor, "num_image_tokens", 729)
        self._strategy = processor.get("vision_feature_select_strategy")
        self._ratio = processor.get("vision_aspect_ratio") or "anyres_max_9"
        self._budget = in_range("vision_aspect_ratio", int(self._ratio.removeprefix("anyres_max_")))
        self._canvases = canvases(configs.image, _CANVASES)
        self._tile = size(configs.image, "size", "height", 384)
        self._tiled = True

    def among_others(self) -> Self:
        return self.changed(_tiled=not self.depends_on_other_images)

    def called_directly(self) -> Self:
        """Given a flat list, its image processor takes each image for a row of its own."""
        return self.changed(depends_on_other_images=False)

    def image_layout(self, width: int, height: int) -> Layout:
        base, side = self._base - dropped_cls_tokens(self._strategy), math.isqrt(self._base)
        if not self._tiled:
            return self.one_run(base + 1)
        rows, columns = unpadded(width, height, self._canvases, self._tile, side)
        if (over := math.sqrt(rows * columns / (self._budget * side**2))) > 1.1:
            rows, columns = int(rows // over), int(columns // over)
        return self.one_run(base + rows * (columns + 1))

    def differences(self, model: Json) -> Differences:
        tower = vision(model)
        if tower.get("image_size") and tower.get("patch_size"):
            patches = (tower["image_size"] // tower["patch_size"]) ** 2
            yield "a view's count of patches (num_image_tokens)", patches, self._base
        yield "vision_aspect_ratio", model.get("vision_aspect_ratio"), self._ratio
        yield "vision_feature_select_strategy", model.get("vision_feature_select_strategy"), self._strategy or "full"
        yield from canvas_difference(model, self._canvases)
