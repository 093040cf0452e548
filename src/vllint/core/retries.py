"""Faults of the machine, told apart from those of the data. They are retried, then end the run; never a finding."""

import errno
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from vllint.core.errors import VllintError
from vllint.core.messages import first_line

P = ParamSpec("P")
T = TypeVar("T")
PAUSES = (0.0, 0.01, 0.05, 0.25, 0.5, 1.0)  # seconds before each further try
# What says something of the path itself. Libraries raise OSError without a number for damaged content.
_ABOUT_THE_FILE = frozenset(
    (None, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ,
     errno.EACCES, errno.EPERM)
)  # fmt: skip


class MachineError(VllintError):
    """No OSError, so that a reader which takes those for damage lets it through."""


def is_machine_fault(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno not in _ABOUT_THE_FILE)


def machine_error(name: str, error: BaseException) -> MachineError:
    reason = "out of memory" if isinstance(error, MemoryError) else getattr(error, "strerror", "") or first_line(error)
    return MachineError(f"can't read {name}: {reason}")


def retried(name: str, action: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Any other error is raised as it is. `name` says what is being read."""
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
