"""Grids and lengths from the real Hugging Face processor, run on every row."""

import base64
import os
from typing import Any

from vllint.dialects.sample import Grid
from vllint.families.base import Layout, Rejection, runs_of
from vllint.hf import ProcessorRaisedError, RealProcessor
from vllint.measure.fast_engine import FastEngine
from vllint.measure.measurement import ChatRow, Context, Item
from vllint.media.info import MediaFault
from vllint.media.library import embedded_bytes, local_path
from vllint.models.model import Model
from vllint.settings import Settings
from vllint.trainers.base import Trainer


class ProcessorEngine:
    def __init__(self, model: Model, trainer: Trainer, settings: Settings) -> None:
        self.processor = RealProcessor(model, settings)
        # Only to word a failure, and for the text round a run: never for a count.
        self._fast = FastEngine(model, trainer)

    def measure_item(self, item: Item, context: Context) -> None:
        """A stored row's loader is unknown, so an image that only Pillow opens is given the benefit."""
        assert item.info is not None
        self._run_item(item, context, with_pillow=context.trainer.load_failure(item.kind, item.info) is not None)

    def measure_chat(self, row: ChatRow) -> None:
        for item in row.items:
            self._set_aside_video(item)
        sample, context = row.sample, row.context
        paired = not sample.spare and len(sample.slots) == len(row.items)
        can_run = self.processor.can_tokenize and context.model.template is not None
        if can_run and paired and all(item.info is not None for item in row.items):
            try:
                self._run_conversation(row)
                return
            except ProcessorRaisedError as error:
                row.real_error = str(error)
        for item in row.items:
            if item.info is not None:
                self._run_item(item, context, with_pillow=False)

    def text_length(self, text: str) -> int | None:
        try:
            return self.processor.text_length(text) if self.processor.can_tokenize else None
        except ProcessorRaisedError:
            return None

    def _run_conversation(self, row: ChatRow) -> None:
        messages = row.context.trainer.messages(row.sample)
        parts = (part for message in messages for part in message["content"] if part["type"] != "text")
        for part, item in zip(parts, row.items, strict=True):
            part[item.kind] = _argument(item, row.context)
        row.real_length, grids = self.processor.conversation(messages, row.sample.tools)
        for item in row.items:
            item.layout = self._layout(item, grids[item.kind][item.index], row.context)

    def _run_item(self, item: Item, context: Context, *, with_pillow: bool) -> None:
        if self._set_aside_video(item):
            return
        assert item.info is not None
        try:
            media = _argument(item, context)
            grid = self.processor.grid(item.kind, _decoded(media) if with_pillow else media)
        except ProcessorRaisedError as error:
            foreseen = self._fast.layout(item.kind, item.info)
            item.rejection = (
                foreseen
                if isinstance(foreseen, Rejection)
                else context.trainer.load_failure(item.kind, item.info)
                or Rejection("damage", f"makes the processor raise {error}")
            )
        else:
            item.layout = self._layout(item, grid, context)

    def _set_aside_video(self, item: Item) -> bool:
        if item.kind == "video" and item.info is not None:
            assert item.ref is not None
            reason = self.processor.video_obstacle
            if not isinstance(item.ref.value, list | os.PathLike) and local_path(item.ref.value) is None:
                reason = reason or "the processor takes a video only as a file"
            if reason is not None:
                item.info, item.fault = None, MediaFault("skipped", reason)
        return item.info is None

    def _layout(self, item: Item, grid: Grid, context: Context) -> Layout:
        assert item.info is not None
        family = context.model.family
        runs, each = runs_of(family, item.kind, grid, family.runs_per_frame)
        foreseen = self._fast.layout(item.kind, item.info)
        if isinstance(foreseen, Layout) and foreseen.grid == grid:
            return foreseen._replace(runs=(each,) * runs)
        span = family.tokens.start + family.tokens.pad(item.kind) + family.tokens.end
        return Layout(grid, (each,) * runs, span * runs)


def _argument(item: Item, context: Context) -> Any:
    assert item.ref is not None

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return [convert(frame) for frame in value]
        if (path := local_path(os.fspath(value) if isinstance(value, os.PathLike) else value)) is not None:
            # Absolute, so that the processor can't take it for a URL.
            return os.path.abspath(context.media.locate(path) or path)
        data = embedded_bytes(value) if isinstance(value, str) else value
        return base64.b64encode(data).decode() if isinstance(data, bytes) else data

    return convert(item.ref.value)


def _decoded(media: Any) -> Any:
    import io

    from PIL import Image

    return Image.open(media if os.path.isabs(media) and os.path.exists(media) else io.BytesIO(base64.b64decode(media)))
