"""GLM-4V: a grid as in Qwen2-VL, but its pixel limits count an image as a group of frames."""

from vllint.families.base import Layout, ModelConfigs, VisionTokens
from vllint.families.qwen2 import Geometry, Qwen2
from vllint.findings import Failure


class Glm4v(Qwen2):
    tokens = VisionTokens("<|begin_of_image|>", "<|end_of_image|>", "<|image|>", "<|video|>")
    id_keys = ("image_start_token_id", "image_end_token_id", "image_token_id", "video_token_id")
    turn_tokens = ("<|user|>", "<|assistant|>", "<|system|>", "<|observation|>", "<|endoftext|>")
    default_system = ""
    writes_chatml = False
    grid_kinds, left_to_processor = ("image",), ("video",)

    def _image_layout(self, image: Geometry, width: int, height: int) -> Layout | Failure:
        height, width = image.at_least_one_token(height, width)
        return self._one_run("image", image.grid(1, height, width, image.max_pixels, image.temporal_patch_size), 1)


def glm4v(configs: ModelConfigs) -> Glm4v:
    defaults = Geometry(112 * 112, 28 * 28 * 15000)
    image, video = (defaults.updated(config, flat_limits=False) for config in (configs.image, configs.video))
    return Glm4v("glm-4v", image, video)
