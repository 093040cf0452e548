"""Faults of the machine, such as a failing disk. They are retried and then end the command, but are never findings."""

import errno
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from vllint.core.errors import VllintError
from vllint.core.messages import first_line

P = ParamSpec("P")
T = TypeVar("T")
PAUSES = (0.0, 0.01, 0.05, 0.25, 0.5, 1.0)  # seconds before each further try
# These errors are about the file, not the machine. Libraries raise OSError without a number for damaged content.
_ABOUT_THE_FILE = frozenset(
    (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ,
     errno.EACCES, errno.EPERM)
)  # fmt: skip


class MachineError(VllintError):
    """A fault of the machine. It is no OSError, because decoders take those for a damaged file."""


def is_machine_fault(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno not in _ABOUT_THE_FILE)


def machine_error(name: str, error: BaseException) -> MachineError:
    reason = "out of memory" if isinstance(error, MemoryError) else getattr(error, "strerror", "") or first_line(error)
    return MachineError(f"can't read {name}: {reason}")


def retried(name: str, action: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Call `action`, and again after a fault of the machine. `name` says what is being read."""
    pauses = iter(PAUSES)
    while True:
        try:
            return action(*arguments, **options)
        except (OSError, MemoryError) as error:
            if not is_machine_fault(error):
                raise
            if (pause := next(pauses, None)) is None:
                raise machine_error(name, error) from error
        time.sleep(pause)
