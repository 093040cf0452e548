"""Runs the worker under the trainer's interpreter, and reads its events."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from vllint.commands.dry_run.worker.request import Json, Request
from vllint.core.errors import VllintError
from vllint.core.secrets import Censor

_MAIN = """import os
from vllint.commands.dry_run.worker.main import main
main(os.path.dirname(os.path.dirname(__file__)))
"""
_POLL = 0.05  # seconds
_QUOTING_KEYS = ("dropped", "error", "failed", "no_step", "refused")  # of events: they quote the trainer


def find_interpreter(python: str) -> str:
    """The path of --python. Links stay unresolved, since a venv's python finds its venv only under its own name."""
    if (program := shutil.which(os.path.expanduser(python))) is None:
        what = "a folder; give the bin/python in it" if os.path.isdir(python) else "not a program that can be run"
        raise VllintError(f"--python {python} is {what}")
    return program


def events_of(
    request: Request,
    python: str,
    timeout: float,
    trainer: str,
    places: list[str],
    secrets: Iterable[tuple[str, str]] = (),
) -> Iterator[Json]:
    """Start a worker, and yield its events. `places` name the request's rows in messages.

    Events pass through a file, since trainers and wrapper scripts print what they like. The config's `secrets` and the
    environment's values are masked in all that the trainer says.
    """
    folder, censored = Path(request.scratch), Censor(list(secrets), os.environ, request.environment)
    copy_program(folder / "program", request.adapter.partition(":")[0])
    (folder / "program/__main__.py").write_text(_MAIN)
    (folder / "request.json").write_text(json.dumps(asdict(request), default=str))
    with open(folder / "log", "wb") as log, open(folder / "events.jsonl", "w+b") as events:
        process = subprocess.Popen(
            [find_interpreter(python), folder / "program"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        )
        try:
            last_event, doing, line = time.monotonic(), "starting", b""
            while True:
                status = process.poll()  # before the read, so that its last words are not missed
                if (line := line + events.readline()).endswith(b"\n"):
                    event = json.loads(line)
                    last_event, line = time.monotonic(), b""
                    event |= {key: censored(event[key]) for key in _QUOTING_KEYS if key in event}
                    if "done" in event:
                        return
                    if "failed" in event:
                        raise VllintError(f"can't run {trainer} under {python}: {event['failed']}")
                    if "doing" in event:
                        doing = f"on {places[event['row']]}" if "row" in event else event["doing"]
                    yield event
                elif status is not None:
                    last_words = _last_words(folder, censored)
                    raise VllintError(f"{trainer} under {python} {_ending(status)} while {doing}{last_words}")
                elif time.monotonic() - last_event > timeout:
                    message = f"{trainer} under {python} hangs: no answer in {timeout:g} s while {doing}"
                    raise VllintError(f"{message}; if it is only slow, raise --timeout")
                else:
                    time.sleep(_POLL)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                if hasattr(os, "killpg"):  # Windows has no process groups
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
            if log_copy := os.environ.get("VLLINT_TRAINER_LOG"):
                Path(log_copy).write_text(censored((folder / "log").read_text("utf-8", "replace")), "utf-8")


def copy_program(folder: Path, adapter: str) -> None:
    """Copy the worker and the adapters into otherwise empty packages, which need none of vllint's dependencies."""
    source = Path(__file__).parents[3]
    patterns = ("commands/dry_run/worker/[!_]*.py", "models/processor/calls.py", "trainers/*/adapter.py")
    files = {path.relative_to(source): path for pattern in patterns for path in source.glob(f"vllint/{pattern}")}
    if (spec := find_spec(adapter)) and spec.origin:  # it may be a plugin's
        files[Path(*adapter.split(".")).with_suffix(".py")] = Path(spec.origin)
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / name)
        for package in name.parents[:-1]:
            (folder / package / "__init__.py").touch()


def _ending(status: int) -> str:
    number = -status if status < 0 else status - 128  # as a wrapper's shell reports a signal
    if number not in set(signal.Signals):
        return f"exited with status {status}"
    name = signal.Signals(number).name
    return "was killed by SIGKILL (out of memory?)" if name == "SIGKILL" else f"was killed by {name}"


def _last_words(folder: Path, censored: Censor) -> str:
    with open(folder / "log", "rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - 2**16, 0))
        lines = censored(log.read().decode(errors="replace")).strip().splitlines()
    return f"; it last printed: {lines[-1].strip()[-300:]}" if lines else ""
