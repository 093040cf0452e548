"""Runs in a trainer's own venv, in the media folder: one result for each seeded row.

A result is "raises", "dropped", "mismatched" (placeholders and features differ even with no limit), or
[visual tokens, length, labelled tokens, under the limit], where the last is again "raises", "dropped", or
[placeholders, length, labelled tokens].
"""

import copy
import importlib
import importlib.metadata
import json
import sys
from pathlib import Path
from typing import NamedTuple

import cases

NO_LIMIT = 10**6
_PADS = (151655, 151656)
_TURN, _TURN_END, _ASSISTANT = 151644, 151645, 77091


class Encoded(NamedTuple):
    ids: list
    labels: list
    features: int


def features(inputs):
    grids = (inputs.get(f"{kind}_grid_thw") for kind in ("image", "video"))
    return sum(int(grid.prod(-1).sum()) // 4 for grid in grids if grid is not None)


def with_assistant_labels(inputs, limit):
    """For a recipe that stops at the processor: label the assistant's turns, and cut on the right."""
    ids = inputs["input_ids"][0].tolist()
    labels = [-100] * len(ids)
    for start in range(len(ids)):
        if ids[start : start + 2] == [_TURN, _ASSISTANT]:
            stop = ids.index(_TURN_END, start) + 2
            labels[start + 3 : stop] = ids[start + 3 : stop]
    return Encoded(ids[:limit], labels[:limit], features(inputs))


def record(make_encoder, trainer, processors):
    """`make_encoder(folder, family, settings, options)` gives `encode(row, limit)`; None from that is a drop."""
    results = {}
    for family in cases.FAMILIES:
        rows = cases.cases(trainer, family)
        results[family] = [None] * len(rows)
        for number in range(len(cases.VARIANTS[trainer])):
            encode = make_encoder(str(Path(processors, family)), family, *cases.variant(trainer, family, number))
            for index, case in enumerate(rows):
                if case.variant == number:
                    results[family][index] = _result(encode, case, f"{family} {index}")
    return results


def _result(encode, case, name):
    def attempt(limit):
        try:
            return encode(copy.deepcopy(case.row), limit) or "dropped"
        except Exception as error:
            print(f"{name} at {limit}: {type(error).__name__}: {str(error)[:160]!r}", file=sys.stderr)
            return "raises"

    def counts(encoded):
        return [len(encoded.ids), sum(label != -100 for label in encoded.labels)]

    if isinstance(whole := attempt(NO_LIMIT), str):
        return whole
    if sum(token in _PADS for token in whole.ids) != whole.features:
        return "mismatched"
    kept = attempt(case.limit)
    if not isinstance(kept, str):
        kept = [sum(token in _PADS for token in kept.ids), *counts(kept)]
    return [whole.features, *counts(whole), kept]


def write(path, trainer, packages, results):
    versions = {name: importlib.metadata.version(name) for name in ("transformers", *packages)}
    lines = [f'"trainer":"{trainer}"', f'"versions":{json.dumps(versions)}']
    lines += [f'"{family}":{json.dumps(rows, separators=(",", ":"))}' for family, rows in results.items()]
    Path(path, f"{trainer}-{versions['transformers']}.json").write_text("{" + ",\n".join(lines) + "}\n")


if __name__ == "__main__":
    name, processor_folder, output = sys.argv[1:]
    real = importlib.import_module(f"real_{name.replace('-', '_')}")
    write(output, name, real.PACKAGES, record(real.encoder, name, processor_folder))
    if hasattr(real, "record_more"):
        real.record_more(processor_folder, output)
