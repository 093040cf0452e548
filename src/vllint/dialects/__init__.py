"""Record to Sample. The dialect is told for each row, so one file can mix them."""

from collections.abc import Callable
from typing import Any

from vllint.dialects import chat, stored
from vllint.dialects.media_refs import describe
from vllint.dialects.sample import NotASampleError, Row, Sample
from vllint.wording import quoted

# In order: a trainer that finds `input_ids` uses them and not the conversation beside them.
DIALECTS: tuple[Callable[[Row], Sample | None], ...] = (stored.read_ids, chat.read, stored.read_text)


def read_sample(row: Any) -> Sample:
    if not isinstance(row, dict):
        raise NotASampleError(f"the row is {describe(row)}, not an object")
    for read in DIALECTS:
        if (sample := read(row)) is not None:
            return sample
    keys = ", ".join(quoted(str(key), 40) for key in list(row)[:8]) or "none"
    raise NotASampleError(f"no `messages`, `conversations`, `input_ids` or rendered `text`; its keys: {keys}")
