"""How long a row is, and where its media end and its answer starts.

A byte-level tokenizer never makes more tokens than the text has bytes. So bounds come first, and
text is tokenized only when they leave the answer open, or an exact length is asked for.
"""

import json
from itertools import islice, takewhile
from typing import NamedTuple, cast

from vllint.dialects.sample import ChatSample, Text
from vllint.dialects.token_columns import trained_positions
from vllint.families.base import Layout
from vllint.measure.conversation import any_of
from vllint.measure.measurement import AnyRow, ChatRow, StoredRow
from vllint.measure.obstacles import Obstacle, obstacle
from vllint.measure.prompt import NOT_UNICODE, Prompt, expand, is_encodable, most_tokens, refused
from vllint.measure.sequence import sequences_past
from vllint.measure.spans import marks_in_text
from vllint.models.model import Model
from vllint.models.template import TemplateRefusedError
from vllint.trainers.pieces import DELIMITER, PAD, TRAINED, shared_start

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


def exact_length(row: AnyRow) -> int | Obstacle | None:
    """None when only a vocabulary is lacking."""
    if found := obstacle(row):
        return found
    if row.real_length is not None:
        return row.real_length
    if row.reading is not None:
        extent = _extent_under_trainer(cast(ChatRow, row), -1)
        if not isinstance(extent, Extent):
            return extent
        return extent.length.low if row.context.model.tokenizer else None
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
    if row.reading is not None:
        return _extent_under_trainer(cast(ChatRow, row), limit)
    if row.real_length is not None and row.real_length <= limit:
        return None
    if row.real_length is not None and row.real_extent is not None:
        media_end, answer = row.real_extent()
        return Extent(_exactly(row.real_length), _exactly(media_end), None if answer is None else _exactly(answer))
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


def _extent_under_trainer(row: ChatRow, limit: int) -> Extent | Obstacle | None:
    sequences = sequences_past(row, limit)
    return (extent_of(sequences) if sequences else None) if isinstance(sequences, list) else sequences


def extent_of(sequences: list[bytes]) -> Extent:
    """From the shortest to the longest sequence that a row may be."""
    ends = sequences[0], sequences[-1]
    media = (next((len(one) - i for i, token in enumerate(one[::-1]) if token & (PAD | DELIMITER)), 0) for one in ends)
    starts = [index for one in ends for index in islice((i for i, token in enumerate(one) if token & TRAINED), 1)]
    return Extent(Bounds(*map(len, ends)), Bounds(*media), Bounds(*starts) if len(starts) == 2 else None)


def _extent_of_ids(row: StoredRow, limit: int) -> Extent | None:
    response = row.sample.response
    length = row.content[1] if response is None else len(row.sample.tokens) + len(response)
    if length <= limit:
        return None
    trained = trained_positions(row.sample)
    # No loss is taken on position 0: nothing comes before it to predict it from.
    first = None if trained is None else next((place for place in trained[:2].tolist() if place), None)
    return Extent(_exactly(length), _exactly(row.markup.end), None if first is None else _exactly(first))


def _prompt(row: AnyRow) -> Prompt | Obstacle | None:
    """None for a conversation under a model with no chat template."""
    model = row.context.model
    if isinstance(row.sample, ChatSample):
        if model.template is None:
            return None
        try:
            text = model.template.render(row.context.trainer.messages(row.sample), row.sample.tools)
        except TemplateRefusedError as error:
            return refused(error)
    else:
        text = _stored_text(cast(StoredRow, row))
    if not text.isascii() and not is_encodable(text):
        return NOT_UNICODE
    if isinstance(row.sample, ChatSample) or not row.expanded:
        if not all(model.family.measures(item.kind) for item in row.items):
            return Obstacle("only the real processor knows the text round this model's placeholders")
        return expand(text, [item.layout for item in row.items if item.layout], model)
    return _collapse(text, model)


def _stored_text(row: StoredRow) -> str:
    return str(row.sample.tokens) + (row.sample.response if isinstance(row.sample.response, str) else "")


def _collapse(text: str, model: Model) -> Prompt:
    pieces, runs, position = [], [], 0
    for mark in marks_in_text(text, model.family.tokens):
        if mark.role in ("image", "video"):
            pieces.append(text[position : mark.start + (mark.stop - mark.start) // mark.size])
            runs.append(mark.size)
            position = mark.stop
    return Prompt("".join(pieces) + text[position:], runs)


def _bounds_of_prompt(prompt: Prompt, model: Model) -> Extent:
    pads, end = sum(prompt.runs), model.family.tokens.end or model.family.tokens.image
    opening = 0 if model.family.is_qwen else 2  # a BOS token, and a space before the first word
    up_to_media = prompt.text[: prompt.text.rfind(end) + len(end)] if prompt.runs else ""
    return Extent(
        Bounds(pads, pads + opening + most_tokens(prompt.text)),
        Bounds(pads, pads + opening + most_tokens(up_to_media)),
        None,
    )


def _bounds_of_turns(row: ChatRow) -> Extent:
    layouts = (item.layout for item in row.items if item.layout)
    low, high = 0, _DEFAULT_SYSTEM
    if row.sample.tools:
        high += _TOOL_PREAMBLE + sum(1 + most_tokens(json.dumps(tool, default=str)) for tool in row.sample.tools)
    media_end, answer_start = Bounds(0, 0), None
    for turn in row.sample.turns:
        high += most_tokens(turn.role) + (_TOOL_TURN if turn.role == "tool" else _PER_TURN)
        if turn.role == "assistant" and answer_start is None:
            answer_start = Bounds(low, high)
        for part in turn.parts:
            if isinstance(part, Text):
                high += most_tokens(part.text)
            else:
                layout = next(layouts)
                low += layout.tokens
                delimiters = 2 * layout.text.count(row.context.model.family.tokens.start)
                high += layout.tokens + delimiters + len(_beside_spans(layout, row.context.model))
                media_end = Bounds(low + 2, high)
        if turn.extras:
            calls = turn.extras.get("tool_calls")
            high += most_tokens(json.dumps(turn.extras, default=str))
            high += _PER_TOOL_CALL * (len(calls) if isinstance(calls, list) else 1)
    return Extent(Bounds(max(low, media_end.low), high), media_end, answer_start)


def _beside_spans(layout: Layout, model: Model) -> str:
    return any_of(model.family.tokens).sub("", layout.text)


def _extent_of_prompt(row: AnyRow, prompt: Prompt, limit: int) -> Extent:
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

    after_pads = ids[pads[-1] + 1 : pads[-1] + 3] if pads else []
    closed = len(list(takewhile(lambda token: token == model.token_ids.get(tokens.end), after_pads)))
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
    question = expand(text, [item.layout for item in row.items[:earlier] if item.layout], model)
    if isinstance(question, Obstacle):
        return None
    return shared_start(model.tokenizer.encode(question.text), ids)
