"""A conversation as its trainer's sequence: one byte of flags for each token, and what the length limit keeps."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, islice, product

from vllint.families.base import Family
from vllint.measure.measurement import ChatRow
from vllint.measure.obstacles import Obstacle, obstacle
from vllint.measure.prompt import (
    DROPPED_MEDIA,
    NOT_UNICODE,
    Prompt,
    expand,
    is_encodable,
    markers,
    most_tokens,
    refused,
)
from vllint.models.model import Model
from vllint.models.template import TemplateRefusedError
from vllint.trainers.base import Refusal
from vllint.trainers.pieces import ANSWER, DELIMITER, PAD, TRAINED, TURN_END, count

Chunk = list[tuple[Prompt, int]]  # pieces that are tokenized together, each with its flags


def chunks(row: ChatRow) -> list[Chunk] | Obstacle:
    model = row.context.model
    try:
        pieces = row.context.trainer.pieces(row.sample, model)
    except TemplateRefusedError as error:
        return refused(error)
    layouts = iter(row.layouts or [item.layout for item in row.items if item.layout])
    found: list[Chunk] = [[]]
    for text, flags, apart in pieces:
        if not text.isascii() and not is_encodable(text):
            return NOT_UNICODE
        pads = len(markers(model.family).findall(text))
        prompt = expand(text, list(islice(layouts, pads)), model) if pads else Prompt(text, [])
        if isinstance(prompt, Obstacle):
            return prompt
        if apart:
            found.append([])
        found[-1].append((prompt, flags))
    return DROPPED_MEDIA if next(layouts, None) else found


def sequences_past(row: ChatRow, limit: int) -> list[bytes] | Obstacle:
    """Empty if the row surely fits. Else its sequence; or, with no vocabulary, the four extremes of it.

    Those have few or many tokens in the prompt and in the answers: shortest first, longest last.
    """
    found = obstacle(row) or chunks(row)
    if isinstance(found, Obstacle):
        return found
    if sum(most_tokens(prompt.text) + sum(prompt.runs) for chunk in found for prompt, _ in chunk) <= limit:
        return []
    model = row.context.model
    if model.tokenizer is not None:
        made = [_tokenized(row, found)]
    else:
        made = [_estimated(found, model.family, *sides) for sides in product((False, True), repeat=2)]
    return made if len(made[-1]) > limit else []


def kept(row: ChatRow, sequences: list[bytes], limit: int) -> list[bytes | Refusal]:
    others = sequences_past(row.other_branch, -1) if row.other_branch else []
    answers = [count(other, ANSWER) for other in others] if isinstance(others, list) else []
    return [
        row.context.trainer.truncate(row.sample, tokens, limit, answer) if len(tokens) > limit else tokens
        for tokens, answer in zip(sequences, answers or [0] * len(sequences), strict=True)
    ]


def _control_flags(family: Family) -> dict[str, int]:
    start, end, image, video = family.tokens
    turn_flags = {token: TURN_END if token == "<|im_end|>" else 0 for token in family.turn_tokens}
    return turn_flags | {start: DELIMITER, end: DELIMITER, image: PAD, video: PAD}


def _tokenized(row: ChatRow, found: list[Chunk]) -> bytes:
    model: Model = row.context.model
    assert model.tokenizer is not None
    controls = {model.token_ids.get(token): flags for token, flags in _control_flags(model.family).items()}
    ids: list[int] = []
    tokens = bytearray()
    for chunk in filter(None, found):
        edges = list(accumulate(len(prompt.text) for prompt, _ in chunk[:-1]))
        new, starts = model.tokenizer.encode_with_starts("".join(prompt.text for prompt, _ in chunk), first=not ids)
        ids += new
        # A token that spans a join belongs to the piece in which it starts.
        tokens.extend(
            chunk[bisect_right(edges, start)][1] | controls.get(token, 0)
            for token, start in zip(new, starts, strict=True)
        )
    if (ranges := row.context.trainer.trained_ranges(ids, model)) is not None:
        trained = {index for span in ranges for index in span}
        tokens = bytearray(
            token | TRAINED if index in trained else token & ~TRAINED for index, token in enumerate(tokens)
        )
    return _with_runs(tokens, found)


def _estimated(found: list[Chunk], family: Family, long_prompt: bool, long_answers: bool) -> bytes:
    controls = _control_flags(family)
    pattern = re.compile(f"({'|'.join(map(re.escape, controls))})")
    tokens = bytearray()
    for prompt, flags in (piece for chunk in found for piece in chunk):
        is_long = long_answers if flags & ANSWER else long_prompt
        for text in pattern.split(prompt.text):
            if text in controls:
                tokens.append(flags | controls[text])
            else:
                tokens += bytes((flags,)) * (most_tokens(text) if is_long else bool(text.strip()))
    return _with_runs(tokens, found)


def _with_runs(tokens: bytearray, found: list[Chunk]) -> bytes:
    runs: Iterator[int] = (run for chunk in found for prompt, _ in chunk for run in prompt.runs)
    return b"".join(bytes((token,)) * (next(runs, 1) if token & PAD else 1) for token in tokens)
