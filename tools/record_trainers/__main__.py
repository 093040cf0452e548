"""Run the real trainers on seeded rows, each in a venv of its own, and record what they make of them."""

import argparse
import os
import subprocess
import sysconfig
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

import cases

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


class Environment(NamedTuple):
    trainers: tuple[str, ...]
    packages: str
    bare: str = ""  # installed without its dependencies, most of which serve training itself


ENVIRONMENTS = {
    "llamafactory": Environment(
        ("llamafactory", "hf"),
        "transformers==5.6.0 accelerate==1.11.0 av==16.* datasets==4.0.0 peft==0.18.1 trl==0.24.0 torchdata==0.11.0 "
        "tyro<0.9 kernels<0.13 einops fire omegaconf pydantic scipy sentencepiece tiktoken protobuf matplotlib",
        "llamafactory==0.9.5",
    ),
    "swift": Environment(
        ("swift", "hf"),
        "transformers==5.19.0 qwen-vl-utils==0.0.14 datasets<4.8.5 peft<0.21 trl<1.0 modelscope accelerate addict "
        "binpacking dacite einops json-repair scipy sentencepiece simplejson sortedcontainers tiktoken pydantic decord",
        "ms-swift==4.6.0",
    ),
    "trl": Environment(("trl", "qwen-vl-utils", "hf"), "transformers==5.27.1 trl==1.20.0 qwen-vl-utils==0.0.14"),
    "verl": Environment(
        ("verl",),
        "transformers==5.10.4 qwen-vl-utils==0.0.14 kernels<0.13 accelerate codetiming hydra-core ray "
        "tensordict==0.10.0 torchdata pydantic cachetools",
        "verl==0.9.1",
    ),
    "tf457": Environment(("hf",), "transformers==4.57.6 kernels<0.11"),
}


def prepare(folder, environment):
    """The venv's Python. It sees this interpreter's packages too, so that torch is installed once."""
    python, ready = folder / "bin/python", folder / "ready"
    if not ready.exists():
        venv.create(folder, with_pip=True)
        packages = next(folder.glob("lib/python*/site-packages"))
        (packages / "shared.pth").write_text(sysconfig.get_path("purelib") + "\n")
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([*install, *environment.packages.split()], check=True)
        if environment.bare:
            subprocess.run([*install, "--no-deps", environment.bare], check=True)
        if "llamafactory" in environment.trainers:  # it imports torchaudio, and no row has audio
            (packages / "torchaudio").mkdir(exist_ok=True)
            (packages / "torchaudio/__init__.py").touch()
        ready.touch()
    return python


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
                    python = prepare(arguments.venvs.resolve() / name, environment)
                    places = arguments.processors.resolve(), arguments.output.resolve()
                    command = [python, HERE / "worker.py", trainer, *places]
                    subprocess.run(command, cwd=media, env=os.environ | _OFFLINE, check=True)


if __name__ == "__main__":
    main()
