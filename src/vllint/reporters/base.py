from collections.abc import Callable
from typing import NamedTuple, TextIO

from vllint.report import Report

_CODES = {"bold": "1", "dim": "2", "error": "1;31", "warning": "1;33", "good": "1;32", "help": "36"}


class Style(NamedTuple):
    colour: bool = False
    show_all: bool = False

    def paint(self, role: str, text: str) -> str:
        return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if self.colour else text


Reporter = Callable[[Report, TextIO, Style], None]
