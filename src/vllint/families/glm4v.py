"""GLM-4V: a grid as in Qwen2-VL, but its pixel limits count an image as a group of frames."""

from dataclasses import dataclass
from typing import ClassVar

from vllint.dialects.sample import Kind
from vllint.families.base import Layout, ModelConfigs, Rejection, VisionTokens
from vllint.families.qwen2 import Geometry, Qwen2
from vllint.media.info import MediaInfo


@dataclass(frozen=True)
class Glm4v(Qwen2):
    tokens: ClassVar = VisionTokens("<|begin_of_image|>", "<|end_of_image|>", "<|image|>", "<|video|>")
    id_keys: ClassVar = ("image_start_token_id", "image_end_token_id", "image_token_id", "video_token_id")
    turn_tokens: ClassVar = ("<|user|>", "<|assistant|>", "<|system|>", "<|observation|>", "<|endoftext|>")
    default_system: ClassVar[str] = ""
    is_qwen: ClassVar[bool] = False

    def measures(self, kind: Kind) -> bool:
        return kind == "image"

    def layout(self, kind: Kind, info: MediaInfo) -> Layout | Rejection:
        image = self.image
        height, width = image.at_least_one_token(info.height, info.width)
        return self._one_run(kind, image.grid(1, height, width, image.max_pixels, image.temporal_patch_size), 1)


def glm4v(configs: ModelConfigs) -> Glm4v:
    defaults = Geometry(112 * 112, 28 * 28 * 15000)
    image, video = (defaults.updated(config, flat_limits=False) for config in (configs.image, configs.video))
    return Glm4v("glm-4v", image, video, box_scale=1000, needs_token_types=True)
