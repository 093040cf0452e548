"""What a command costs, on a machine that may be busy with other things."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

# A small parent of its own: a child's peak memory starts from that of the process it was forked from.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "wb")).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""
LENGTH_RULES = frozenset({"over-length", "truncated-media", "truncated-answer", "dropped-row"})
CHEAP_SECONDS = 10


class Cost(NamedTuple):
    """Of a whole command, start-up included."""

    wall: float
    cpu: float
    megabytes: float


@dataclass(frozen=True)
class Runner:
    folder: Path
    output: Path
    repeats: int | None
    shows_commands: bool

    def python(self, *arguments: object, statuses: tuple[int, ...] = (0,)) -> Cost:
        command = [sys.executable, *map(str, arguments)]
        if self.shows_commands:
            print("$", shlex.join(command), file=sys.stderr, flush=True)
        done = subprocess.run(
            [sys.executable, "-c", MEASURE, self.output, *command], cwd=self.folder, capture_output=True, text=True
        )
        status, *numbers = done.stdout.split()
        if int(status) not in statuses:
            sys.exit(f"{shlex.join(command)} exited {status}\n{done.stderr}")
        return Cost(*map(float, numbers))

    def vllint(self, *arguments: object) -> Cost:
        return self.python("-m", "vllint", *arguments, statuses=(0, 1))

    def means(self, *trials: Callable[[], Any], rounds: int = 1) -> list[Any]:
        """They take turns, and cheap ones run again. The least would favour a short trial, which a quiet spell fits."""
        started, results = time.monotonic(), []
        while len(results) < (self.repeats or rounds) or (
            not self.repeats and len(results) < 3 and time.monotonic() - started < CHEAP_SECONDS
        ):
            results.append([trial() for trial in trials])
        return [
            Cost(*map(fmean, zip(*found, strict=True))) if isinstance(found[0], Cost) else fmean(found)
            for found in zip(*results, strict=True)
        ]

    def flagged(self, rows: int, is_sound: bool = True) -> float:
        """The share of rows in the last scan's report. A scan that did less or other work must not give a figure."""
        report = json.loads(self.output.read_bytes())
        summary, findings = report["summary"], report["findings"]
        if summary["rows"] != rows or (is_sound and summary["not_checked"]):
            sys.exit(f"the scan did not check all {rows:,} rows: {summary}")
        fault = next((one for one in findings if one["rule"] not in LENGTH_RULES), None)
        if is_sound and fault:
            sys.exit(f"the rows should be sound apart from their length: {fault}")
        if not is_sound and not fault:
            sys.exit("the scan found none of the faults")
        return len({one["row"] for one in findings if one["row"] is not None}) / rows

    def counts(self, rows: int) -> list[dict[str, Any]]:
        """What the last `count` printed."""
        found = [json.loads(line) for line in self.output.read_bytes().splitlines()]
        if len(found) != rows or any(one["length"] is None for one in found):
            sys.exit(f"count did not measure all {rows:,} rows")
        return found
