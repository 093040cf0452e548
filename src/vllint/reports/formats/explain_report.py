"""The output of `explain`, as text and as JSON."""

import json
import textwrap
from typing import TextIO

from vllint.commands.explain.causes import causes, summary
from vllint.commands.explain.clues import Clue
from vllint.commands.explain.suspects import Suspect, Suspects
from vllint.core.messages import counted, location, printable
from vllint.core.secrets import without_secrets

_HEADINGS = {
    "exact": "Rows that fit the error",
    "batch": "Rows that are off by the same amount, as one sample of a larger batch would be",
    "candidate": "Faults that can cause such an error, though its text does not show that they did",
    "possible": "Rows that would fit if they were truncated (give --max-length to be sure)",
    "longest": "The longest rows",
}


def write_json(clue: Clue, suspects: Suspects | None, out: TextIO) -> None:
    report = {
        "schema": 1,
        "summary": summary(clue),
        "tokens": clue.have,
        "features": clue.need,
        "causes": [{**cause._asdict(), "in_data": bool(cause.rules)} for cause in causes(clue)],
        "rows": [] if suspects is None else [row._asdict() for row in suspects.rows],
        "other_errors": [] if suspects is None else [row._asdict() for row in suspects.others],
    }
    out.write(json.dumps(without_secrets(report)) + "\n")


def write_text(clue: Clue, suspects: Suspects | None, out: TextIO) -> None:
    ranked = causes(clue)
    in_data = any(cause.rules for cause in ranked)
    out.write(f"{summary(clue)}\n\n")
    out.write("Likely causes, in order:\n" if in_data else "The data is not the cause, and no scan can prevent this.\n")
    for rank, cause in enumerate(ranked, 1):
        rules = f" [{', '.join(cause.rules)}]" if cause.rules else ""
        wrapper = textwrap.TextWrapper(100, f"  {rank}. ", subsequent_indent=" " * 5, break_on_hyphens=False)
        out.write(wrapper.fill(cause.text + rules) + "\n")
    if suspects is None:
        out.write("\nTo find the row, add the dataset's path, --model and --max-length.\n" if in_data else "")
        return
    for strength, heading in _HEADINGS.items():
        if rows := [row for row in suspects.rows if row.fit == strength][:10]:
            out.write(f"\n{heading}:\n")
            out.writelines(map(_line, rows))
            if more := suspects.totals[strength] - len(rows):
                out.write(f"  and {more:,} more\n")
    if not suspects.rows:
        rows_read = counted(suspects.scanned, "row")
        out.write(f"\nNo row of the {rows_read} read fits. Check that --model, --max-length and the")
        out.write("\npixel limits are those of the run; if they are, look to the causes outside the data.\n")
    if suspects.others:
        out.write("\nThe data has other errors, which `vllint scan` lists:\n")
        out.writelines(map(_line, suspects.others[:10]))
    if suspects.unmeasured:
        out.write(f"\nNot checked: {counted(suspects.unmeasured, 'row')} that could not be measured.\n")


def _line(suspect: Suspect) -> str:
    row = "" if suspect.row is None else f"row {suspect.row}: "
    return f"  {location(*suspect[:3])}: {row}{printable(suspect.message)}\n"
