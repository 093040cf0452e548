"""A sequence is `bytes`: for each token, the flags below. So truncation is slicing, and a search runs at C's speed."""

import re
from functools import cache

PAD, DELIMITER, TRAINED, ANSWER, HEADER, TURN_END = 1, 2, 4, 8, 16, 32


def count(tokens: bytes, flags: int) -> int:
    """The number of tokens that have any of `flags`."""
    return len(tokens) - masked(tokens, flags).count(0)


def masked(tokens: bytes, flags: int) -> bytes:
    """The tokens with all other flags cleared."""
    return tokens.translate(_mask(flags))


def stretches(tokens: bytes, flag: int) -> list[bytes]:
    """Split the tokens into stretches without the flag and with it, by turns. The first may be empty."""
    return _stretch(flag).split(tokens)


def any_with(flag: int) -> bytes:
    """A regular expression for one token that has the flag."""
    return b"[%s]" % re.escape(bytes(code for code in range(256) if code & flag))


@cache
def _mask(flags: int) -> bytes:
    return bytes(code & flags for code in range(256))


@cache
def _stretch(flag: int) -> re.Pattern[bytes]:
    return re.compile(b"(%s+)" % any_with(flag))
