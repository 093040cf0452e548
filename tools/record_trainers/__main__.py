"""Run the real trainers on seeded rows, each in a venv of its own, and record what they make of them."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from record_trainers import cases
from record_trainers.environments import ENVIRONMENTS, prepare
from record_trainers.results import results_of
from vllint.core.errors import VllintError

HERE = Path(__file__).resolve().parent
CACHE = "llamafactory-cache"
# For each trainer, the packages whose versions a recording states besides that of transformers.
_PACKAGES = {
    "hf": ("torchcodec",),
    "llamafactory": ("llamafactory", "av"),
    "qwen-vl-utils": ("qwen-vl-utils", "torchcodec"),
    "swift": ("ms-swift", "qwen-vl-utils"),
    "trl": ("trl", "torchcodec"),
    "verl": ("verl", "qwen-vl-utils"),
    "unsloth": ("unsloth_zoo", "torchcodec"),
    "axolotl": ("axolotl", "torchcodec"),
    "easyr1": ("qwen-vl-utils", "torchcodec"),
}
_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHCODEC_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def record(trainer: str, python: Path, arguments: argparse.Namespace) -> bool:
    """Record the chosen rows, keep the stored results of the rest, and return whether any changed."""
    versions = _versions(python, ("transformers", *_PACKAGES[trainer]))
    path = arguments.output / f"{trainer}-{versions['transformers']}.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    is_partial = len(arguments.rows) < cases.ROWS or set(arguments.families) != set(cases.FAMILIES)
    if is_partial and not arguments.check and stored.get("versions") != versions:
        raise VllintError(f"{path} is not of these versions, so all of it must be recorded")
    families = {family: stored.get(family, [None] * cases.ROWS) for family in cases.FAMILIES}
    differs = False
    for family in arguments.families:
        rows, changed = families[family], 0
        results = results_of(trainer, python, arguments.processors / family, arguments.rows)
        for number, (result, reason) in results.items():
            if _effect(result) != _effect(rows[number]):
                changed += 1
                if rows[number] is not None:
                    print(f"  row {number}: stored {rows[number]}, now {result}  {reason[:200]}".rstrip())
                rows[number] = result
        print(f"{path.stem} {family}: {changed} of {len(arguments.rows)} rows differ", flush=True)
        differs |= changed > 0
    if not arguments.check:
        lines = [f'"trainer":"{trainer}"', f'"versions":{json.dumps(versions)}']
        lines += [f'"{family}":{json.dumps(rows, separators=(",", ":"))}' for family, rows in families.items()]
        path.write_text("{" + ",\n".join(lines) + "}\n")
    return differs


def record_cache(python: Path, arguments: argparse.Namespace) -> bool:
    """Record a `tokenized_path` cache of LLaMA-Factory, and return whether it changed."""
    made, path = Path("cache.jsonl"), arguments.output / f"{CACHE}.jsonl"
    command = [python, HERE / "llamafactory_cache.py", arguments.processors / "qwen2.5-vl", made]
    done = subprocess.run(
        command, env=os.environ | {"HF_HOME": os.path.abspath("home")}, capture_output=True, text=True
    )
    if done.returncode:
        raise VllintError(f"LLaMA-Factory made no cache:\n{done.stderr[-2000:]}")
    differs = not path.exists() or path.read_text() != made.read_text()
    print(f"{CACHE}: {'differs' if differs else 'the same'}")
    if not arguments.check:
        path.write_text(made.read_text())
    return differs


def _effect(result: Any) -> Any:
    """Count "mismatched" as "raises": whether the collator or the forward pass stops, the row fails."""
    return "raises" if result == "mismatched" else result


def _versions(python: Path, packages: tuple[str, ...]) -> dict[str, str]:
    program = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
    printed = subprocess.check_output([python, "-c", program, *packages], text=True)
    return dict(zip(packages, printed.split(), strict=True))


def row_numbers(text: str) -> list[int]:
    spans = [list(map(int, span.split("-", 1))) for span in text.split(",")]
    numbers = sorted({number for span in spans for number in range(span[0], span[-1] + 1)})
    if not numbers or numbers[-1] >= cases.ROWS:
        raise argparse.ArgumentTypeError(f"the rows are 0-{cases.ROWS - 1}")
    return numbers


def _absolute(text: str) -> Path:
    return Path(text).resolve()


def _arguments() -> argparse.Namespace:
    known = [*_PACKAGES, CACHE]
    usual = [name for name in known if name != "easyr1"]
    parser = argparse.ArgumentParser(prog="python tools/record_trainers", description=__doc__)
    add = parser.add_argument
    add(
        "trainers",
        nargs="*",
        metavar="TRAINER",
        help=f"default: {', '.join(usual)}; easyr1 needs its checkout on PYTHONPATH",
    )
    add("--processors", type=_absolute, required=True, help="processors/ of the test data")
    add("--venvs", type=_absolute, required=True, help="where the venvs are made, or found again")
    add("--output", type=_absolute, default=HERE.parents[1] / "tests/trainers/recordings")
    add("--family", dest="families", action="append", choices=cases.FAMILIES, help="only this one; repeatable")
    add("--rows", type=row_numbers, default=list(range(cases.ROWS)), help="only these, such as 0-59,71")
    add("--check", action="store_true", help="write nothing, and exit 1 if a row differs from the stored one")
    arguments = parser.parse_args()
    if unknown := set(arguments.trainers) - set(known):
        parser.error(f"unknown trainer {unknown.pop()}")
    arguments.trainers, arguments.families = arguments.trainers or usual, arguments.families or cases.FAMILIES
    return arguments


def main() -> int:
    arguments = _arguments()
    differs = False
    if not arguments.check:
        arguments.output.mkdir(parents=True, exist_ok=True)
    os.environ.update(_ENVIRONMENT)
    with tempfile.TemporaryDirectory() as media, chdir(media):  # the rows name their media from here
        cases.write_media(Path(media))
        try:
            for name, environment in ENVIRONMENTS.items():
                for trainer in (trainer for trainer in environment.trainers if trainer in arguments.trainers):
                    differs |= record(trainer, prepare(arguments.venvs, name), arguments)
            if CACHE in arguments.trainers:
                differs |= record_cache(prepare(arguments.venvs, "llamafactory"), arguments)
        except VllintError as error:
            print(f"error: {error}", file=sys.stderr)
            return 2
    return int(differs and arguments.check)


if __name__ == "__main__":
    sys.exit(main())
