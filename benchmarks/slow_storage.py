"""Runs vllint as if its media were on slow storage, and writes what it asked of that storage to a JSON file.

python benchmarks/slow_storage.py SECONDS_AN_OPEN COUNTS_FILE scan data.jsonl --jobs 1
"""

import atexit
import json
import os
import runpy
import sys
import time
from pathlib import Path
from typing import Any

SECONDS_A_LISTING = 0.5


def main() -> None:
    delay, counts = float(sys.argv.pop(1)), Path(sys.argv.pop(1))
    asked: list[str] = []  # appending is safe from any thread

    # An audit hook sees every way that Python has to open or list.
    def wait(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).rstrip("'").endswith((".jpg", ".png")):
            asked.append("opens")
            time.sleep(delay)
        elif event in ("os.listdir", "os.scandir") and Path(str(arguments[0])).name.startswith("large-"):
            asked.append("listings")
            time.sleep(SECONDS_A_LISTING)

    sys.addaudithook(wait)
    atexit.register(lambda: counts.write_text(json.dumps({kind: asked.count(kind) for kind in ("opens", "listings")})))
    sys.path[0] = os.getcwd()  # as under `python -m`
    runpy.run_module("vllint", run_name="__main__")


if __name__ == "__main__":
    main()
