"""A row's prompt, with each item's layout written in, and its tokens."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, repeat
from operator import itemgetter

from vllint.families.base import Family, Layout
from vllint.findings import Unchecked
from vllint.measure.chat import any_of
from vllint.measure.row import AnyRow, ChatRow, Context, StoredRow
from vllint.measure.spans import marks_in_text
from vllint.modalities import KINDS
from vllint.models.template import TemplateRefusedError
from vllint.models.tokenizer import Tokenizer
from vllint.trainers.prompt import APART, END, Piece
from vllint.trainers.sequence import ANSWER, DELIMITER, PAD, TRAINED, TURN_END, masked

_TEXT = itemgetter(0)
_DROPPED_MEDIA = Unchecked("the chat template drops media", "the chat template drops or repeats media")
_NOT_UNICODE = Unchecked("the text is not valid Unicode", "the text holds a lone surrogate")
_FOREIGN = Unchecked("only the real processor knows the text round this model's placeholders")


@dataclass(slots=True)
class Prompt:
    """Each run of pads stands in it as a single pad."""

    pieces: list[Piece]
    text: str  # of all the pieces
    runs: list[int]  # the runs' real lengths

    def chunks(self) -> list[list[str]]:
        """The pieces' texts, grouped as they are tokenized."""
        chunks: list[list[str]] = []
        for text, flags in self.pieces:
            if flags & APART or not chunks:
                chunks.append([text])
            else:
                chunks[-1].append(text)
        return chunks

    def count(self, tokenizer: Tokenizer) -> int:
        return tokenizer.count(map("".join, self.chunks())) + sum(self.runs) - len(self.runs)


def prompt_of(row: AnyRow, labelled: bool = False) -> Prompt | Unchecked:
    """Unless `labelled`, the pieces need not know their part in training."""
    context = row.context
    try:
        pieces = context.trainer.pieces(row.sample, labelled) if isinstance(row, ChatRow) else [(stored_text(row), 0)]
    except TemplateRefusedError as error:
        return Unchecked("the chat template refuses the row", f"the chat template raised: {error}")
    text = "".join(map(_TEXT, pieces))
    if not text.isascii() and not is_encodable(text):
        return _NOT_UNICODE
    if isinstance(row, StoredRow) and row.expanded:
        return _collapsed(text, context.family)
    runs: list[int] = []
    layouts = row.layouts if isinstance(row, ChatRow) else None
    layouts, is_written = [item.layout for item in row.items if item.layout] if layouts is None else layouts, True
    for layout in layouts:
        runs += layout.runs
        is_written &= layout.text in context.bare_spans
    if context.family.left_to_processor and not all(context.family.measures(item.kind) for item in row.items):
        return _FOREIGN
    if sum(map(text.count, context.markers)) != len(layouts):
        return _DROPPED_MEDIA
    if not is_written:
        remaining = iter(layouts)
        pieces = [(_expanded(text, remaining, context), flags) for text, flags in pieces]
        text = "".join(map(_TEXT, pieces))
    return Prompt(pieces, text, runs)


def stored_text(row: StoredRow) -> str:
    return str(row.sample.tokens) + (row.sample.response if isinstance(row.sample.response, str) else "")


def is_encodable(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def most_tokens(text: str) -> int:
    """A byte-level tokenizer never makes more tokens than the text has bytes."""
    if text.isascii():
        return len(text)
    size, normal = len(text.encode(errors="replace")), unicodedata.normalize("NFC", text)
    return size if normal == text else max(size, len(normal.encode(errors="replace")))


def tokenized(prompt: Prompt, row: AnyRow) -> bytes:
    """The row's sequence. A token that spans a join belongs to the piece in which it starts.

    The plain processor has no labels of its own, so there such a token is given the benefit, and starts the answer.
    """
    ids: list[int] = []
    context, model, sizes = row.context, row.context.model, []
    assert model.tokenizer is not None
    for chunk in prompt.chunks():
        new, counts = model.tokenizer.encode_joined(chunk, first=not ids, late=context.trainer.is_plain)
        ids += new
        sizes += counts
    tokens = b"".join(bytes((flags & ~APART,)) * size for (_, flags), size in zip(prompt.pieces, sizes, strict=True))
    if isinstance(row, ChatRow) and (ranges := context.trainer.trained_ranges(ids)) is not None:
        trained = bytearray(len(ids) + 1)
        for span in ranges:
            trained[span.start : span.stop] = bytes((TRAINED,)) * len(span)
        tokens = _either(masked(tokens, ~TRAINED), trained[: len(ids)])
    controls = {model.token_ids.get(token): flags for token, flags in _control_flags(context.family).items()}
    return _with_runs(_either(tokens, bytes(map(controls.get, ids, repeat(0)))), prompt.runs)


def estimated(prompt: Prompt, family: Family, long_prompt: bool, long_answers: bool) -> bytes:
    """The sequence with no vocabulary: each stretch of text as one token, or as one for each byte."""
    controls = _control_flags(family)
    pattern = re.compile(f"({any_of(tuple(controls)).pattern})")
    tokens = bytearray()
    for piece, flags in prompt.pieces:
        is_long, flags = long_answers if flags & ANSWER else long_prompt, flags & ~APART
        for text in pattern.split(piece):
            if text in controls:
                tokens.append(flags | controls[text])
            else:
                tokens += bytes((flags,)) * (most_tokens(text) if is_long else bool(text.strip()))
    return _with_runs(bytes(tokens), prompt.runs)


def _expanded(text: str, layouts: Iterator[Layout], context: Context) -> str:
    start, end = context.family.tokens[:2]
    first, *rest = any_of(context.markers).split(text)
    parts = [first]
    for layout, after in zip(islice(layouts, len(rest)), rest, strict=True):
        if not context.family.has_grids:
            parts += [layout.text, after]
        elif parts[-1].endswith(start) and after.startswith(end):
            parts[-1] = parts[-1].removesuffix(start)
            parts += [layout.text, after.removeprefix(end)]
        else:  # a template that writes no delimiters gets none added round a single run
            parts += [layout.text[len(start) : -len(end)] if layout.text.startswith(start) else layout.text, after]
    return "".join(parts)


def _collapsed(text: str, family: Family) -> Prompt:
    parts, runs, position = [], [], 0
    for mark in marks_in_text(text, family.tokens):
        if mark.role in KINDS:
            parts.append(text[position : mark.start + (mark.stop - mark.start) // mark.size])
            runs.append(mark.size)
            position = mark.stop
    text = "".join(parts) + text[position:]
    return Prompt([(text, 0)], text, runs)


def _control_flags(family: Family) -> dict[str, int]:
    flags = {token: TURN_END if token == END else 0 for token in family.turn_tokens}
    flags |= dict.fromkeys(family.tokens[:2], DELIMITER) | dict.fromkeys(map(family.pad, KINDS), PAD)
    return {token: flag for token, flag in flags.items() if token}


def _either(first: bytes, second: bytes | bytearray) -> bytes:
    """Each token with the flags that it has in either."""
    return (int.from_bytes(first) | int.from_bytes(second)).to_bytes(len(first))


def _with_runs(tokens: bytes, runs: list[int]) -> bytes:
    parts: list[bytes] = []
    pads, position = masked(tokens, PAD), 0
    for run in runs:
        if (pad := pads.find(PAD, position)) >= 0:
            parts += tokens[position:pad], tokens[pad : pad + 1] * run
            position = pad + 1
    return b"".join(parts) + tokens[position:]
