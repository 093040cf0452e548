"""Hold exports and plans against the real trainer, on seeded projects. Exits 1 on any difference."""

import argparse
import json
import sys
from pathlib import Path

sys.path[:1] = [str(Path(__file__).parents[1])]

from pkgutil import resolve_name

from compare_exports import data
from compare_exports.cases import CASES, for_a_family
from compare_exports.comparison import compare
from differential.models import NAMES
from record_pairs import folders
from record_pairs.pairs import PAIRS
from record_trainers.environments import prepare
from vllint.measure.trainer.registry import trainer_class
from vllint.trainers.swift.registry import registry


def qwen_folders(processors: Path, work: Path) -> None:
    """With the whole vocabulary. ms-swift tells a model by its folder's name."""
    for family, name in NAMES.items():
        if not (work / name).exists():
            (work / name).symlink_to(processors.resolve() / family)


def family_cases(trainer: str, checkpoints: Path, work: Path) -> dict[str, tuple[Path, dict]]:
    """For each family and template that `export` takes: a case with its kinds of media, and one whose text is cut."""
    cases, built = {}, {(one.folder, one.template): one.folder for one in PAIRS if one.trainer == trainer}
    for family, (kinds, templates) in resolve_name(trainer_class(trainer).exporter).compared.items():
        for template in templates:
            if family in NAMES:
                model = work / NAMES[family]
            else:
                folder = built.get((family, template)) or built["mistral3", template]
                model = folders.build(folder, checkpoints, work / "models")
            own = {"template": template} | ({"model_type": _swift_type(model, template)} if trainer == "swift" else {})
            whole, cut = for_a_family(trainer, family, "video" in kinds, len(cases) // 2)
            cases |= {f"{family}-{template}": (model, own | whole), f"{family}-{template}-cut": (model, own | cut)}
    return cases


def _swift_type(model: Path, template: str) -> str:
    architecture = json.loads((model / "config.json").read_bytes())["architectures"][0]
    fitting = {name: one for name, one in registry()["models"].items() if template in one["templates"]}
    return next((name for name, one in fitting.items() if architecture in one["architectures"]), next(iter(fitting)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=CASES)
    parser.add_argument("cases", nargs="*", help="the starts of their names. Default: all")
    parser.add_argument("--processors", type=Path, required=True, help="the folder of the three Qwen processors")
    parser.add_argument("--checkpoints", type=Path, help="as for tools/record_pairs: compare every family and template")
    parser.add_argument("--venvs", type=Path, required=True, help="where the trainers are installed, or found again")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    work = given.work.resolve()
    data.write(work, given.rows, given.seed)
    qwen_folders(given.processors, work)
    if given.checkpoints:
        cases = family_cases(given.trainer, given.checkpoints, work)
    else:
        cases = {name: (work / model, config) for name, (model, config) in CASES[given.trainer].items()}
    if not (chosen := {name: case for name, case in cases.items() if name.startswith(tuple(given.cases or cases))}):
        parser.error(f"the cases are {', '.join(cases)}")
    outcomes = compare(given.trainer, prepare(given.venvs, given.trainer), chosen, work)
    for name, (differences, rows, batches) in outcomes.items():
        print(
            f"{name}: {rows:,} cached rows or packs, {batches} batches,",
            "\n  ".join([f"{len(differences)} differences", *differences]),
        )
    return int(any(outcome.differences for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
