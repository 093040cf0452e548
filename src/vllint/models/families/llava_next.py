"""The LLaVA-NeXT family."""

from vllint.models.families.base import Json, Layout, ModelConfigs
from vllint.models.families.gridless import Differences, in_range
from vllint.models.families.llava import Llava

Canvases = list[tuple[int, int]]  # the heights and widths onto which an image may be scaled and then tiled
_KEY = "image_grid_pinpoints"
_CANVASES = [(336, 672), (672, 336), (672, 672), (1008, 336), (336, 1008)]


class LlavaNext(Llava):
    """Writes one placeholder run: a base view, the tiles without their padding, and a newline for each row."""

    name = "llava-next"

    def __init__(self, configs: ModelConfigs) -> None:
        super().__init__(configs)
        self.view = None
        self._canvases = canvases(configs.image, _CANVASES)
        self._tile = self._fixed[0] if self._fixed else self._shortest

    def image_layout(self, width: int, height: int) -> Layout:
        side = self._tile // self._patch
        rows, columns = unpadded(width, height, self._canvases, self._tile, side)
        return self.one_run(side**2 + self._extra + rows * (columns + 1))

    def differences(self, model: Json) -> Differences:
        yield from super().differences(model)
        yield from canvas_difference(model, self._canvases)


def canvases(config: Json, default: Canvases) -> Canvases:
    return [(in_range(_KEY, height), in_range(_KEY, width)) for height, width in config.get(_KEY) or default]


def canvas_difference(model: Json, of_processor: Canvases) -> Differences:
    yield _KEY, str(sorted(canvases(model, of_processor))), str(sorted(of_processor))


def unpadded(width: int, height: int, choices: Canvases, tile: int, side: int) -> tuple[int, int]:
    """Count the rows and columns of features, on the canvas that keeps most of the image and then wastes least."""

    def merit(canvas: tuple[int, int]) -> tuple[int, int]:
        scale = min(canvas[1] / width, canvas[0] / height)
        used = min(int(width * scale) * int(height * scale), width * height)
        return used, used - canvas[0] * canvas[1]

    rows, columns = (edge // tile * side for edge in max(choices, key=merit))
    if not rows or not columns:
        return 0, 0
    if width / height > columns / rows:
        return rows - (rows - int(round(height * (columns / width), 7))) // 2 * 2, columns
    return rows, columns - (columns - int(round(width * (rows / height), 7))) // 2 * 2
