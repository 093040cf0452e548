"""Layouts from media headers and the model's own settings. Nothing is decoded.

What the family has no layout for goes to the real processor.
"""

from functools import lru_cache

from vllint.dialects.sample import KINDS, Kind
from vllint.families.base import Layout, Rejection
from vllint.measure.measurement import ChatRow, Context, Engine, Item
from vllint.media.info import MediaInfo
from vllint.models.model import Model
from vllint.trainers.base import Options, Trainer


class FastEngine:
    def __init__(self, model: Model, trainer: Trainer) -> None:
        @lru_cache(maxsize=4096)
        def layout(kind: Kind, info: MediaInfo, options: Options = ()) -> Layout | Rejection:
            return trainer.layout(model.family, kind, info, options)

        self.layout = layout
        self._foreign = {kind for kind in KINDS if not model.family.measures(kind)}
        self._real: Engine | None = None

    def _processor(self, context: Context) -> Engine:
        from vllint.measure.processor_engine import ProcessorEngine

        self._real = self._real or ProcessorEngine(context.model, context.trainer, context.settings)
        return self._real

    def measure_item(self, item: Item, context: Context) -> None:
        assert item.info is not None
        if item.kind in self._foreign:
            self._processor(context).measure_item(item, context)
            return
        result = self.layout(item.kind, item.info, item.options)
        if isinstance(result, Rejection):
            item.rejection = result
        else:
            item.layout = result

    def measure_chat(self, row: ChatRow) -> None:
        if self._foreign and (
            "image" in self._foreign or any(item.kind == "video" and item.info for item in row.items)
        ):
            self._processor(row.context).measure_chat(row)
            return
        for item in row.items:
            if item.info is not None:
                self.measure_item(item, row.context)
                # The layout stays: the size is sound, and another way of loading the file would work.
                item.rejection = item.rejection or row.context.trainer.load_failure(item.kind, item.info)

    def text_length(self, text: str) -> int | None:
        return None
