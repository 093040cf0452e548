"""The output of `verify`, as text and as JSON."""

import json
from typing import TextIO

from vllint.commands.verify import Verification
from vllint.core.messages import counted, location, printable
from vllint.core.secrets import without_secrets


def write_json(result: Verification, out: TextIO) -> None:
    summary = {
        "rows": result.rows,
        "sampled": result.sampled,
        "compared": result.compared,
        "lengths_compared": result.lengths_compared,
        "disagreements": len(result.disagreements),
        "not_compared": [{"rows": rows, "reason": reason} for reason, rows in result.not_compared.items()],
        "transformers": result.transformers,
    }
    listed = [disagreement._asdict() for disagreement in result.disagreements]
    out.write(json.dumps(without_secrets({"schema": 1, "summary": summary, "disagreements": listed})) + "\n")


def write_text(result: Verification, out: TextIO) -> None:
    for path, row, line, what, fast, processor in result.disagreements:
        print(printable(f"{location(path, row, line)}: {what}: fast gives {fast}, the processor {processor}"), file=out)
    compared = f"{result.compared:,} of {counted(result.rows, 'row')}"
    out.write(f"Compared {compared} with transformers {result.transformers}.\n")
    for reason, rows in result.not_compared.items():
        out.write(f"Not checked in {counted(rows, 'row')}: {reason}.\n")
    if grids_only := result.compared - result.lengths_compared:
        out.write(f"Lengths were not checked in {counted(grids_only, 'row')}: only the media's grids.\n")
    number = len(result.disagreements)
    out.write(f"{counted(number, 'disagreement')}.\n" if number else "The engines agree on every compared row.\n")
