"""Load seeded datasets with each trainer's own `datasets`, and show where vllint predicts something else."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from record_loading.predicted_loading import prediction

HERE = Path(__file__).resolve().parent
RECORDING = HERE.parents[1] / "tests/rules/load_dataset/recording.json"
TRAINERS = ("llamafactory", "swift", "trl")  # datasets 4.0, 4.8 and 5.2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venvs", type=Path, help="the folder of tools/record_trainers/environments.py")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--record", action="store_true", help="store the outcomes for the tests")
    arguments = parser.parse_args()
    seeds, recording, wrong = range(arguments.start, arguments.start + arguments.cases), {}, 0
    for trainer in TRAINERS:
        command = [
            arguments.venvs / trainer / "bin/python",
            HERE / "real_loading.py",
            str(seeds.start),
            str(seeds.stop),
        ]
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
        run = subprocess.run([*command, trainer], env=offline, capture_output=True, text=True, check=True)
        recording[trainer] = json.loads(run.stdout) | {"start": seeds.start}
        raised = dict(line.partition(" ")[::2] for line in run.stderr.splitlines())
        for seed, actual in zip(seeds, recording[trainer]["outcomes"], strict=True):
            with tempfile.TemporaryDirectory() as folder:
                predicted, errors = prediction(seed, trainer, Path(folder))
            if predicted != actual:
                wrong += 1
                print(f"{trainer} {seed}: really {actual} {raised.get(str(seed), '')}; predicted {predicted} {errors}")
    print(f"{wrong} of {len(seeds) * len(TRAINERS)} differ")
    if arguments.record:
        RECORDING.write_text(json.dumps(recording, indent=1) + "\n")
    return bool(wrong)


sys.exit(main())
