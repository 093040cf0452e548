"""Layouts from media headers and the model's own settings. Nothing is decoded.

What the family has no layout for goes to the real processor.
"""

from functools import lru_cache

from vllint.core.findings import Failure
from vllint.measure.row import ChatRow, Context, Engine, Item
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.video_readers import reader_unknown
from vllint.models.families.base import Layout


class FastEngine:
    def __init__(self, trainer: Trainer) -> None:
        self.layout = lru_cache(maxsize=2**14)(trainer.media.layout)
        other = trainer.media.with_decord
        self._by_decord = lru_cache(maxsize=2**12)(other.layout) if other else None
        self._foreign = trainer.family.left_to_processor
        self._real: Engine | None = None

    def _processor(self, context: Context) -> Engine:
        from vllint.measure.processor_engine import ProcessorEngine

        self._real = self._real or ProcessorEngine(context.trainer)
        return self._real

    def measure_item(self, item: Item, context: Context) -> None:
        assert item.info is not None
        if item.kind in self._foreign:
            self._processor(context).measure_item(item, context)
            return
        result = self.layout(item.kind, item.info, item.options)
        if item.info.fps and self._by_decord:
            other = self._by_decord(item.kind, item.info, item.options)
            if isinstance(other, Failure) != isinstance(result, Failure):
                result = Failure("skipped", reader_unknown(context.trainer.media.reader_variable))
            elif isinstance(other, Layout) and isinstance(result, Layout) and _size(other) != _size(result):
                item.other_layout = other
        if isinstance(result, Failure):
            item.failure = result
        else:
            item.layout = result

    def measure_chat(self, row: ChatRow) -> None:
        foreign = self._foreign
        if foreign and ("image" in foreign or any(item.kind in foreign and item.info for item in row.items)):
            self._processor(row.context).measure_chat(row)
            return
        for item in row.items:
            if item.info is not None:
                self.measure_item(item, row.context)
                # The layout stays: the size is sound, and another way of loading the file would work.
                item.failure = item.failure or row.context.trainer.media.for_item(item.options).load_failure(
                    item.kind, item.info
                )

    def text_length(self, text: str) -> int | None:
        return None


def _size(layout: Layout) -> tuple[int, int]:
    """Timestamps of equally many digits are equally many tokens."""
    return layout.tokens, len(layout.text)
