"""Where each input's copy goes in the output folder."""

import os
import re

from vllint.core.errors import VllintError
from vllint.engine.plan import Plan

_SUFFIXES = re.compile(r"(\.\w+)?(\.(gz|zstd?))?$")


def places_of(plan: Plan, ending: str | None = None) -> list[str]:
    """The inputs' paths from their common folder. `ending` takes the place of their suffixes."""
    paths = [os.path.abspath(one.source.path) for one in plan.inputs]
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    places = [
        "stdin.jsonl" if one.source.is_local_only else os.path.relpath(path, top)
        for one, path in zip(plan.inputs, paths, strict=True)
    ]
    places = [_SUFFIXES.sub(ending, place, count=1) for place in places] if ending else places
    if len(set(places)) < len(places):
        raise VllintError("nothing was written: two inputs would get one name in the output; export them apart")
    return places
