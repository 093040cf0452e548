"""How long a row is, and where its media end and its answer starts.

A byte-level tokenizer never makes more tokens than the text has bytes. So bounds come first, and
text is tokenized only when they leave the answer open, or an exact length is asked for.
"""

import json
import unicodedata
from typing import NamedTuple, cast

from vllint.dialects.sample import ChatSample, Text
from vllint.dialects.token_columns import trained_positions
from vllint.families.base import Layout
from vllint.measure.conversation import any_of
from vllint.measure.measurement import AnyRow, ChatRow, StoredRow
from vllint.measure.obstacles import Obstacle, obstacle
from vllint.measure.spans import marks_in_text
from vllint.models.model import Model
from vllint.models.template import TemplateRefusedError

# The most tokens that the published templates add; they bound a row's length under a preset.
_DEFAULT_SYSTEM, _PER_TURN, _TOOL_TURN, _TOOL_PREAMBLE, _PER_TOOL_CALL = 11, 4, 40, 100, 20


class Bounds(NamedTuple):
    low: int
    high: int

    @property
    def exact(self) -> int | None:
        return self.low if self.low == self.high else None


class Extent(NamedTuple):
    length: Bounds
    media_end: Bounds  # tokens up to and including the last closing delimiter
    answer_start: Bounds | None  # the index of the first trained token; None if the row does not say


class _Prompt(NamedTuple):
    """A prompt with each run of pads as a single pad, and the runs' real lengths."""

    text: str
    runs: list[int]


def exact_length(row: AnyRow) -> int | Obstacle | None:
    """None when only a vocabulary is lacking."""
    if found := obstacle(row):
        return found
    if row.real_length is not None:
        return row.real_length
    if not isinstance(row.sample, ChatSample):
        stored = cast(StoredRow, row)
        response = stored.sample.response
        if not isinstance(stored.sample.tokens, str):
            return stored.content[1] - stored.content[0] + (0 if response is None else len(response))
        if row.expanded and (real := row.context.engine.text_length(_stored_text(stored))) is not None:
            return real
    tokenizer, prompt = row.context.model.tokenizer, _prompt(row)
    if isinstance(prompt, Obstacle):
        return prompt
    if tokenizer is None or prompt is None:
        return None
    return len(tokenizer.encode(prompt.text)) + sum(prompt.runs) - len(prompt.runs)


def extent_past(row: AnyRow, limit: int) -> Extent | Obstacle | None:
    """The row's extent, as exact as the model allows. None if the row surely fits `limit`."""
    if found := obstacle(row):
        return found
    if not isinstance(row.sample, ChatSample) and not isinstance(row.sample.tokens, str):
        return _extent_of_ids(cast(StoredRow, row), limit)
    if row.real_length is not None and row.real_length <= limit:
        return None
    prompt = _prompt(row)
    if isinstance(prompt, Obstacle):
        return prompt
    if prompt is None:
        extent = _bounds_of_turns(cast(ChatRow, row))
    else:
        extent = _bounds_of_prompt(prompt, row.context.model)
        if extent.length.high > limit and row.context.model.tokenizer is not None:
            extent = _extent_of_prompt(row, prompt, limit)
    return extent if extent.length.high > limit else None


def _exactly(number: int) -> Bounds:
    return Bounds(number, number)


def _extent_of_ids(row: StoredRow, limit: int) -> Extent | None:
    response = row.sample.response
    length = row.content[1] if response is None else len(row.sample.tokens) + len(response)
    if length <= limit:
        return None
    trained = trained_positions(row.sample)
    # No loss is taken on position 0: nothing comes before it to predict it from.
    first = None if trained is None else next((place for place in trained[:2].tolist() if place), None)
    return Extent(_exactly(length), _exactly(row.markup.end), None if first is None else _exactly(first))


def _prompt(row: AnyRow) -> _Prompt | Obstacle | None:
    """None for a conversation under a model with no chat template."""
    model = row.context.model
    if isinstance(row.sample, ChatSample):
        if model.template is None:
            return None
        try:
            text = model.template.render(row.context.trainer.messages(row.sample), row.sample.tools)
        except TemplateRefusedError as error:
            return Obstacle("the chat template refuses the row", f"the chat template raised: {error}")
    else:
        text = _stored_text(cast(StoredRow, row))
    if not text.isascii() and not is_encodable(text):
        return Obstacle("the text is not valid Unicode", "the text holds a lone surrogate")
    if isinstance(row.sample, ChatSample) or not row.expanded:
        return _expand(text, [item.layout for item in row.items if item.layout], model)
    return _collapse(text, model)


def _stored_text(row: StoredRow) -> str:
    return str(row.sample.tokens) + (row.sample.response if isinstance(row.sample.response, str) else "")


def is_encodable(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _expand(text: str, layouts: list[Layout], model: Model) -> _Prompt | Obstacle:
    tokens = model.family.tokens
    pieces = any_of((tokens.image, tokens.video)).split(text)
    if len(pieces) != len(layouts) + 1:
        return Obstacle("the chat template drops media", "the chat template drops or repeats media")
    expanded = [pieces[0]]
    runs: list[int] = []
    for layout, after in zip(layouts, pieces[1:], strict=True):
        if expanded[-1].endswith(tokens.start) and after.startswith(tokens.end):
            expanded[-1] = expanded[-1].removesuffix(tokens.start)
            expanded += [layout.text, after.removeprefix(tokens.end)]
        else:  # a template that writes no delimiters gets none added round a single run
            bare = layout.text.startswith(tokens.start)
            expanded += [layout.text[len(tokens.start) : -len(tokens.end)] if bare else layout.text, after]
        runs += layout.runs
    return _Prompt("".join(expanded), runs)


def _collapse(text: str, model: Model) -> _Prompt:
    pieces, runs, position = [], [], 0
    for mark in marks_in_text(text, model.family.tokens):
        if mark.role in ("image", "video"):
            pieces.append(text[position : mark.start + (mark.stop - mark.start) // mark.size])
            runs.append(mark.size)
            position = mark.stop
    return _Prompt("".join(pieces) + text[position:], runs)


def _bytes(text: str) -> int:
    if text.isascii():
        return len(text)
    return max(len(form.encode(errors="replace")) for form in (text, unicodedata.normalize("NFC", text)))


def _bounds_of_prompt(prompt: _Prompt, model: Model) -> Extent:
    pads, end = sum(prompt.runs), model.family.tokens.end
    up_to_media = prompt.text[: prompt.text.rfind(end) + len(end)] if prompt.runs else ""
    return Extent(Bounds(pads, pads + _bytes(prompt.text)), Bounds(pads, pads + _bytes(up_to_media)), None)


def _bounds_of_turns(row: ChatRow) -> Extent:
    layouts = (item.layout for item in row.items if item.layout)
    low, high = 0, _DEFAULT_SYSTEM
    if row.sample.tools:
        high += _TOOL_PREAMBLE + sum(1 + _bytes(json.dumps(tool, default=str)) for tool in row.sample.tools)
    media_end, answer_start = Bounds(0, 0), None
    for turn in row.sample.turns:
        high += _bytes(turn.role) + (_TOOL_TURN if turn.role == "tool" else _PER_TURN)
        if turn.role == "assistant" and answer_start is None:
            answer_start = Bounds(low, high)
        for part in turn.parts:
            if isinstance(part, Text):
                high += _bytes(part.text)
            else:
                layout = next(layouts)
                low += layout.tokens
                high += layout.tokens + 2 * len(layout.runs) + len(_beside_spans(layout, row.context.model))
                media_end = Bounds(low + 2, high)
        if turn.extras:
            calls = turn.extras.get("tool_calls")
            high += _bytes(json.dumps(turn.extras, default=str))
            high += _PER_TOOL_CALL * (len(calls) if isinstance(calls, list) else 1)
    return Extent(Bounds(max(low, media_end.low), high), media_end, answer_start)


def _beside_spans(layout: Layout, model: Model) -> str:
    return any_of(model.family.tokens).sub("", layout.text)


def _extent_of_prompt(row: AnyRow, prompt: _Prompt, limit: int) -> Extent:
    model = row.context.model
    assert model.tokenizer is not None
    ids = model.tokenizer.encode(prompt.text)
    length = row.real_length or len(ids) + sum(prompt.runs) - len(prompt.runs)
    if length <= limit:
        return Extent(_exactly(length), Bounds(0, length), None)
    tokens = model.family.tokens
    pad_ids = (model.token_ids.get(tokens.image), model.token_ids.get(tokens.video))
    pads = [index for index, token in enumerate(ids) if token in pad_ids]

    def expanded(index: int) -> Bounds:
        return _exactly(index + sum(run - 1 for pad, run in zip(pads, prompt.runs, strict=False) if pad < index))

    closed = bool(pads) and ids[pads[-1] + 1 : pads[-1] + 2] == [model.token_ids.get(tokens.end)]
    answer = _answer_start(cast(ChatRow, row), ids) if isinstance(row.sample, ChatSample) else None
    return Extent(
        _exactly(length), expanded(pads[-1] + 1 + closed if pads else 0), None if answer is None else expanded(answer)
    )


def _answer_start(row: ChatRow, ids: list[int]) -> int | None:
    """Where `ids` go beyond the prompt that would ask the model for its first answer."""
    model, sample = row.context.model, row.sample
    first = next((index for index, turn in enumerate(sample.turns) if turn.role == "assistant"), 0)
    if not first or model.template is None or model.tokenizer is None:
        return None
    try:
        text = model.template.render(row.context.trainer.messages(sample)[:first], sample.tools, prompt=True)
    except TemplateRefusedError:
        return None
    earlier = sum(index < first for index, _ in sample.slots)
    question = _expand(text, [item.layout for item in row.items[:earlier] if item.layout], model)
    if isinstance(question, Obstacle):
        return None
    asked = model.tokenizer.encode(question.text)
    return next((index for index, pair in enumerate(zip(asked, ids, strict=False)) if pair[0] != pair[1]), len(asked))
