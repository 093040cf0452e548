"""Reads the facts out of a training error's text, as transformers, torch, Pillow and the trainers word it."""

import ast
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from itertools import zip_longest
from typing import Literal, NamedTuple

from vllint.commands.explain.known import KNOWN, Known
from vllint.data.dialects.sample import TAG
from vllint.media.kinds import MODALITIES
from vllint.media.kinds.base import Kind

Sort = Literal["features", "positions", "markers", "mask", "cache", "memory", "rule", "known"]

_MOST_TEXT = 2**20  # of a long log, the end holds the error
_HIDDEN_SIZES = (896, 1024, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 7168, 8192)


class Clue(NamedTuple):
    """What an error's text reveals."""

    sort: Sort
    have: int | None = None  # the count on the text's side, such as its placeholders
    need: int | None = None  # the count on the media's side, such as their features
    kind: Kind | None = None
    rule: str | None = None  # for an error with no numbers: the rule that finds its rows
    truncated: bool = False  # the error itself shows that truncation ran
    known: Known | None = None
    file: str | None = None  # the media file that the error names
    quotes: tuple[str, ...] = ()  # pieces of the row's text, where it prints the row


def _numbers(match: re.Match[str], side: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,12}", match.groupdict().get(side) or "")))


def _features(match: re.Match[str]) -> Clue:
    have, need = int(match["have"]), int(match["need"])
    # Some models print the features' element count.
    if have and need > 200 * have:
        counts = (need // size for size in _HIDDEN_SIZES if need % size == 0)
        need = next((count for count in counts if abs(count - have) <= max(8, have // 50)), need)
    return Clue("features", have, need, _kind(match))


def _cut_by_processor(match: re.Match[str]) -> Clue:
    pairs = zip(_numbers(match, "have"), _numbers(match, "need"), strict=False)
    have, need = next((pair for pair in pairs if pair[0] != pair[1]), (None, None))
    return Clue("features", have, need, _kind(match), truncated=True)


def _assignment(match: re.Match[str]) -> Clue | None:
    value, target = _numbers(match, "need"), _numbers(match, "have")
    if not value or not target:
        return None
    if len(value) > 1 and value[0] == target[0] in (3, 4):
        return Clue("positions", target[-1], value[-1])
    return Clue("features", target[0], value[0]) if target[0] != value[0] else None


def _mask(match: re.Match[str]) -> Clue:
    mask, tensor = int(match["have"]), int(match["need"])
    return Clue("cache" if tensor == 1 < mask else "mask", mask, tensor)


def _markers(match: re.Match[str]) -> Clue:
    """Read counts of markers and files. Where a processor lists those of each row, take the first that differ."""
    pairs = list(zip_longest(_numbers(match, "have"), _numbers(match, "need"), fillvalue=0))
    have, need = next((pair for pair in pairs if pair[0] != pair[1]), pairs[0] if pairs else (None, None))
    return Clue("markers", have, need, _kind(match))


def _kind(match: re.Match[str]) -> Kind | None:
    return (match.groupdict().get("kind") or "").lower() or None


_HAVE, _NEED, _KIND = r"(?P<have>\d{1,12})", r"(?P<need>\d{1,12})", r"(?P<kind>image|video|audio)"
_HAVES, _NEEDS = (rf"(?P<{side}>\[[\d, ]{{0,4000}}\])" for side in ("have", "need"))
# Each pattern has its clue, or a function that reads one from the match. The first pattern that gives a clue wins.
_WORDINGS: tuple[tuple[str, Clue | Callable[[re.Match[str]], Clue | None]], ...] = (
    (
        rf"(?:{_KIND}s? )?features and (?:\w+ )?tokens do not match\W{{0,4}}"
        rf"tokens\D{{1,12}}{_HAVE}.{{0,40}}?features\D{{1,12}}{_NEED}",
        _features,
    ),
    (rf"batch has {_HAVE} {_KIND} placeholders for {_NEED} features", _features),
    (rf"Got {_HAVE} {_KIND} tokens in the text (?:but|and) {_NEED} tokens from", _features),
    (rf"assign (?:[\d +x]{{1,200}}= )?{_NEED} multimodal tokens to {_HAVE} placeholders", _features),
    (rf"got \[{_HAVE}, ?(?P<width>\d+)\]\D{{1,60}}\[{_NEED}, ?(?P=width)\]", _features),
    (
        rf"Mismatch in .{_KIND}. token count.{{0,80}}?ids=\[(?P<have>[\d, ]*)\] and text=\[(?P<need>[\d, ]*)\]",
        _cut_by_processor,
    ),
    (r"shape mismatch\D{1,60}\[(?P<need>[\d, ]*)\]\D{1,80}\[(?P<have>[\d, ]*)\]", _assignment),
    (rf"shape of the mask \[{_HAVE}\].{{0,90}}?\[{_NEED}(?:, ?\d+)*\]", _mask),
    (rf"Found {_HAVE} \S+ tokens? in provided text but received {_NEED} {_KIND}", _markers),
    (rf"Found {_HAVE} \S+ tokens in the text but no {_KIND}s", _markers),
    (rf"Found (?:total )?{_HAVE} \S+ tokens and {_NEED} {_KIND}", _markers),
    (rf"Found {_HAVES} \S+ tokens and {_NEEDS} {_KIND}s per sample", _markers),
    (rf"number of {_KIND}s in the text {_HAVES} and \w+ {_NEEDS} should be", _markers),
    (rf"number of {_KIND} tokens in each text \({_HAVES}\) should be\D{{1,80}}\({_NEEDS}\)", _markers),
    (rf"We detected {_HAVE} tokens in the text but no", _markers),
    (rf"Found {_HAVE} placeholders across the batch, but have {_NEED} flattened {_KIND}", _markers),
    (rf"Prompt contained {_HAVE} {_KIND} tokens but received {_NEED}", _markers),
    (rf"{_KIND}. inputs: found {_HAVE} placeholder\D{{1,40}}{_NEED} input", _markers),
    (rf"tokens in text \({_HAVE}\) does not match the number of {_KIND}s \({_NEED}\)", _markers),
    (rf"number of {_KIND} tokens is {_HAVE} while the number of \w+ given to the model is {_NEED}", _markers),
    (rf"number of {_KIND}(?:s| placeholders in the prompt) does not match the number of", _markers),
    (rf"{_KIND} placeholder tokens \({_HAVE}\) does not match\D{{1,60}}\({_NEED}\)", _features),
    (rf"{_KIND} placeholder span length does not match.{{0,40}}?span_length={_HAVE}, expected {_NEED}", _features),
    (r"audio tokens does not match number of audio features|must match the audio placeholder tokens", Clue("features")),
    (r"number of patches is not consistent with the image size", Clue("rule", rule="config-mismatch")),
    (r"features and (?:\w+ )?tokens do not match|shape mismatch|IndexPutBackward", Clue("features")),
    (r"shape '\[\d+, 4, -1\]' is invalid for input", Clue("rule", rule="invalid-grid")),
    (
        r"aspect ratio must be smaller|DecompressionBomb|must be larger than (?:temporal_)?factor",
        Clue("rule", rule="media-geometry"),
    ),
    (
        r"image file is truncated|cannot identify image file|moov atom not found|Format not recognised|NoBackendError",
        Clue("rule", rule="unreadable-media"),
    ),
    (
        r"No such file or directory.{0,300}\.(?:jpe?g|png|webp|mp4|mkv|avi|wav|mp3|flac|ogg|opus|m4a)"
        r"|Incorrect (?:image|audio) source",
        Clue("rule", rule="missing-media"),
    ),
    (r"CUDA out of memory|OutOfMemoryError", Clue("memory")),
    (r"mm_token_type_ids. is missing", Clue("rule", rule="missing-column")),
    (r"\bloss\W{1,4}nan\b|\bnan loss\b", Clue("rule", rule="truncated-answer")),
    *(("|".join(known.wordings), Clue("known", known=known)) for known in KNOWN),
)
_SUFFIXES = "|".join(suffix for modality in MODALITIES.values() for suffix in modality.suffixes)
_FILE = re.compile(
    rf"""(?<=['"])[^'"\n]{{1,1000}}\.(?:{_SUFFIXES})(?=['"])|(?<!\S)[^\s'"]{{1,1000}}\.(?:{_SUFFIXES})\b""", re.I
)
_TURN_TEXT = re.compile(r"""['"](?:content|value|text)['"]: ?('(?>[^'\\\n]|\\.)*+'|"(?>[^"\\\n]|\\.)*+")""")
_LAST_LINES = 2**16


def read_clue(text: str) -> Clue | None:
    flat = " ".join(text[-_MOST_TEXT:].split())
    for pattern, read in _WORDINGS:
        for match in reversed(list(re.finditer(pattern, flat, re.IGNORECASE))):
            if clue := read if isinstance(read, Clue) else read(match):
                end = text[-_LAST_LINES:]
                return clue._replace(file=next(reversed(_FILE.findall(end)), None), quotes=_quotes(end))
    return None


def _quotes(text: str) -> tuple[str, ...]:
    """The texts of the turns on the last line that prints any. Markers are left out, since trainers rewrite them."""
    line = next(filter(_TURN_TEXT.search, reversed(text.splitlines())), "")
    pieces: list[str] = []
    for literal in _TURN_TEXT.findall(line):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            pieces += (piece.strip() for piece in TAG.split(ast.literal_eval(literal))[::2])
    return tuple(filter(None, pieces))
