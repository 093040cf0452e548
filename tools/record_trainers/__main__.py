"""Run the real trainers on seeded rows, each in a venv of its own, and record what they make of them."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import cases
from environments import ENVIRONMENTS, prepare

HERE = Path(__file__).resolve().parent
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TOKENIZERS_PARALLELISM": "false",
    "OMP_NUM_THREADS": "1",
    "TORCHCODEC_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


def main():
    known = sorted({trainer for environment in ENVIRONMENTS.values() for trainer in environment.trainers})
    parser = argparse.ArgumentParser(prog="python tools/record_trainers", description=__doc__)
    parser.add_argument("trainers", nargs="*", metavar="TRAINER", help=f"default: {', '.join(known)}")
    parser.add_argument("--processors", type=Path, required=True, help=f"holds {', '.join(cases.FAMILIES)}")
    parser.add_argument("--venvs", type=Path, required=True, help="where the venvs are made, or found again")
    parser.add_argument("--output", type=Path, default=HERE.parents[1] / "tests/trainers/recordings")
    arguments = parser.parse_args()
    if unknown := set(arguments.trainers) - set(known):
        parser.error(f"unknown trainer {unknown.pop()}")
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as media:
        cases.write_media(Path(media))
        for name, environment in ENVIRONMENTS.items():
            for trainer in environment.trainers:
                if trainer in (arguments.trainers or known):
                    python = prepare(arguments.venvs, name)
                    places = arguments.processors.resolve(), arguments.output.resolve()
                    command = [python, HERE / "worker.py", trainer, *places]
                    subprocess.run(command, cwd=media, env=os.environ | _OFFLINE, check=True)


if __name__ == "__main__":
    main()
