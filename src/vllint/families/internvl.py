"""InternVL: one delimited run, of a view for each tile and one more for a thumbnail."""

from vllint.families.base import Json, Layout, ModelConfigs, VisionTokens
from vllint.families.gridless import Differences, Gridless, number, size, token


class InternVl(Gridless):
    name = "internvl"
    turn_tokens = ("<|im_start|>", "<|im_end|>", "<|endoftext|>")
    left_to_processor = ("video",)
    joins_views = True
    box_scale = 1000

    def __init__(self, configs: ModelConfigs) -> None:
        image = configs.image
        self.tokens = VisionTokens(
            token(configs, "start_image_token", "<img>"),
            token(configs, "end_image_token", "</img>"),
            token(configs, "context_image_token", "<IMG_CONTEXT>"),
            "",  # a video's frames are written as images
        )
        self.view: int = number(configs.processor, "image_seq_length", 256)
        self._tile_area = size(image, "size", "width", 384) * size(image, "size", "height", 384)
        # The processor always asks for tiles, whatever crop_to_patches says.
        least, most = number(image, "min_patches", 1), number(image, "max_patches", 12, most=256)
        shapes = ((columns, rows) for columns in range(1, most + 1) for rows in range(1, most // columns + 1))
        self._shapes = sorted((shape for shape in shapes if shape[0] * shape[1] >= least), key=lambda s: s[0] * s[1])

    def image_layout(self, width: int, height: int) -> Layout:
        """The tiling nearest in shape. Of equals, the largest that the image fills more than half of."""
        tiles, nearest = 1, float("inf")
        for columns, rows in self._shapes:
            distance = abs(width / height - columns / rows)
            if distance < nearest or (distance == nearest and 2 * width * height > self._tile_area * columns * rows):
                tiles, nearest = columns * rows, distance
        return self.one_run(self.view * (tiles + (tiles > 1)))

    def differences(self, model: Json) -> Differences:
        yield "image_seq_length", model.get("image_seq_length"), self.view
