"""Gemma 4: one delimited run, as near to a fixed budget as the shape allows. A video is a run for each frame."""

import math
from typing import NamedTuple, Self

from vllint.families.base import Json, Layout, ModelConfigs, Prepared, VisionTokens
from vllint.families.gridless import Differences, Gridless, number, token, vision
from vllint.families.sampling import EvenSampling
from vllint.findings import Failure
from vllint.modalities.base import MediaInfo
from vllint.quirks import Quirk
from vllint.settings import Settings


class Budget(NamedTuple):
    most: int  # tokens
    patch: int
    pool: int

    def tokens(self, width: int, height: int) -> int:
        side = self.patch * self.pool
        scale = math.sqrt(self.most * side**2 / (height * width))
        rows, columns = math.floor(scale * height / side), math.floor(scale * width / side)
        return rows * columns or min(max(width // height, height // width), self.most)


def _budget(config: Json, most: int) -> Budget:
    sizes = number(config, "patch_size", 16), number(config, "pooling_kernel_size", 3)
    return Budget(number(config, "max_soft_tokens", most), *sizes)


class Gemma4(Gridless):
    name = "gemma4"
    turn_tokens = ("<|turn>", "<turn|>", "<bos>", "<eos>")
    obeys = ("fps", "num_frames")

    def __init__(self, configs: ModelConfigs) -> None:
        self.tokens = VisionTokens(
            token(configs, "boi_token", "<|image>"),
            token(configs, "eoi_token", "<image|>"),
            token(configs, "image_token", "<|image|>"),
            "<|video|>",
        )
        self._image, self._video = _budget(configs.image, 280), _budget(configs.video, 70)
        self._sampling = EvenSampling(True, 32).updated(configs.video)

    def with_settings(self, settings: Settings) -> Self:
        return self.changed(_sampling=self._sampling.with_settings(settings))

    def with_quirks(self, quirks: frozenset[Quirk]) -> Self:
        return self.changed(stacks_videos=Quirk.GEMMA4_STACKS_VIDEOS in quirks)

    def image_layout(self, width: int, height: int) -> Layout:
        return self.one_run(self._image.tokens(width, height))

    def frame_times(self, info: MediaInfo) -> tuple[float, ...] | Failure:
        return self._sampling.seconds(info)

    def clip_layout(self, clip: Prepared) -> Layout:
        stamps = (f"{int(second // 60):02d}:{int(second % 60):02d}" for second in clip.seconds)
        text, frames = " ".join(f"{stamp} {self.span('video')}" for stamp in stamps), len(clip.seconds)
        return Layout(None, (self._video.tokens(clip.width, clip.height),) * frames, text, frames)

    def differences(self, model: Json) -> Differences:
        yield "vision_config.patch_size", vision(model).get("patch_size"), self._image.patch
        yield "vision_config.pooling_kernel_size", vision(model).get("pooling_kernel_size"), self._image.pool
