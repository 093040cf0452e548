"""Hold exports and plans against the real trainer, on seeded projects. Exits 1 on any difference."""

import argparse
import sys
from pathlib import Path

sys.path[:1] = [str(Path(__file__).parents[1])]

from compare_exports import data
from compare_exports.cases import CASES
from compare_exports.comparison import compare
from differential.models import NAMES
from record_pairs import folders
from record_pairs.pairs import PAIRS
from record_trainers.environments import prepare


def qwen_cases(trainer: str, processors: Path, work: Path) -> dict[str, tuple[Path, dict]]:
    """With the whole vocabulary. ms-swift tells a model by its folder's name."""
    for family, name in NAMES.items():
        if not (work / name).exists():
            (work / name).symlink_to(processors.resolve() / family)
    return {name: (work / model, config) for name, (model, config) in CASES[trainer].items()}


def family_cases(trainer: str, checkpoints: Path, work: Path) -> dict[str, tuple[Path, dict]]:
    """One for each of the other families and templates that the trainer was compared for."""
    cases = {}
    for pair in (pair for pair in PAIRS if pair.trainer == trainer):
        model, options = folders.build(pair.folder, checkpoints, work / "models"), pair.variant(0)[1]
        own = {"dataset": ["data/held.jsonl"], "max_length": 30000}
        if trainer == "llamafactory":
            own = {"dataset": "held", "cutoff_len": 30000, "packing": len(cases) % 2 == 0}
        cases[pair.name.replace("/", "-").replace(" ", "-")] = (model, own | options)
    return cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=CASES)
    parser.add_argument("cases", nargs="*", help="default: all")
    models = parser.add_mutually_exclusive_group(required=True)
    models.add_argument("--processors", type=Path, help="the folder of the three Qwen processors")
    models.add_argument("--checkpoints", type=Path, help="as for tools/record_pairs, to compare the other families")
    parser.add_argument("--venvs", type=Path, required=True, help="where the trainers are installed, or found again")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    work = given.work.resolve()
    data.write(work, given.rows, given.seed)
    if given.processors:
        cases = qwen_cases(given.trainer, given.processors, work)
    else:
        cases = family_cases(given.trainer, given.checkpoints, work)
    chosen = {name: case for name, case in cases.items() if name in (given.cases or cases)}
    outcomes = compare(given.trainer, prepare(given.venvs, given.trainer), chosen, work)
    for name, (differences, rows, batches) in outcomes.items():
        print(f"{name}: {rows:,} rows, {batches} batches,", "\n  ".join([f"{len(differences)} differences", *differences]))
    return int(any(outcome.differences for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
