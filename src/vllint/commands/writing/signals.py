"""The signals that ask a command to end. They unwind it, so that its temporary files are cleared away."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

# Schedulers send the last three before a time limit.
_ENDING = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


def _heeded() -> list[signal.Signals]:
    """The signals that are not ignored. Under `nohup`, SIGHUP is, and must stay so."""
    numbers = (getattr(signal, name) for name in _ENDING if hasattr(signal, name))
    return [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]


def exit_on_signals() -> None:
    def leave(number: int, _: object) -> NoReturn:
        signal.signal(number, signal.SIG_IGN)  # a closing terminal sends SIGHUP twice, the second into the clean-up
        sys.exit(128 + number)

    for number in set(_heeded()) - {signal.SIGINT}:
        signal.signal(number, leave)


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Hold signals back, in the list that this gives. The caller acts on them."""
    held: list[int] = []
    numbers = _heeded() if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, lambda number, _: held.append(number)) for number in numbers}
    try:
        yield held
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
