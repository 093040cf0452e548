"""`vllint export` beside each trainer's own preprocessing, in CPU time on one core; and its memory."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from timing import Cost, Runner
from workloads import LIMIT, Workloads

sys.path.append(str(Path(__file__).parents[1] / "tools"))

from record_trainers.environments import prepare

# Each is given a config, and prints the CPU time of making its cache. Imports and loading the model are left out.
_CLOCK = "import json, os, sys\nclock = lambda: sum(os.times()[:4])\nconfig = json.loads(sys.argv[1])\n"
PREPROCESS = {
    "llamafactory": """
from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
from llamafactory.hparams import get_train_args
from llamafactory.model import load_tokenizer
here = {"output_dir": "unused", "report_to": "none", "use_cpu": True, "tokenized_path": sys.argv[2]}
model, data, training, *_ = get_train_args(config | here)
loaded = load_tokenizer(model)
template = get_template_and_fix_tokenizer(loaded["tokenizer"], data)
started = clock()
get_dataset(template, model, data, training, "sft", **loaded)
print("SECONDS", clock() - started)
""",
    "swift": """
from swift.arguments import ExportArguments
from swift.pipelines.export.cached_dataset import ExportCachedDataset
pipeline = ExportCachedDataset(ExportArguments(**config, to_cached_dataset=True, use_hf=True, output_dir=sys.argv[2]))
started = clock()
pipeline.main()
print("SECONDS", clock() - started)
""",
}
THROUGH_DATASETS = "import datasets, sys; datasets.load_from_disk(sys.argv[1]).save_to_disk(sys.argv[2])"
WORK = {
    "LLaMA-Factory": ("llamafactory", {}),
    "LLaMA-Factory, neat_packing": ("llamafactory", {"neat_packing": True, "flash_attn": "fa2"}),
    "ms-swift": ("swift", {}),
}


def config_for(trainer: str, rows: int, work: Workloads) -> dict:
    """Return the trainer's config. LLaMA-Factory's limit is raised, since cutting an image would be an error."""
    if trainer == "llamafactory":
        return yaml.safe_load((work.folder / work.sharegpt(rows)).read_text()) | {"cutoff_len": 4 * LIMIT}
    kind = json.loads(Path(work.model, "config.json").read_bytes())["model_type"]
    names = {"model_type": kind, "template": kind}
    return {"model": work.model, "dataset": [work.messages(rows)], "max_length": LIMIT} | names


def ours(config: dict, rows: int, runner: Runner, scratch: Path) -> Cost:
    """Return the cost of `vllint export`."""
    (path := scratch / "train.yaml").write_text(yaml.safe_dump(config))
    cost = runner.python("-m", "vllint", "export", "--train-config", path, "-o", scratch / "ours", "-j1", "-q")
    written = int(runner.output.read_text().splitlines()[1].split()[0].replace(",", ""))
    if written < 0.95 * rows:
        sys.exit(f"the export holds only {written:,} of {rows:,} rows")
    return cost


def theirs(python: Path, trainer: str, config: dict, folder: Path) -> float:
    """Return the CPU seconds in which the trainer makes its own cache."""
    with tempfile.TemporaryDirectory() as fresh:
        caches = dict.fromkeys(("HF_DATASETS_CACHE", "MODELSCOPE_CACHE"), fresh)
        variables = os.environ | caches | {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
        command = [python, "-c", _CLOCK + PREPROCESS[trainer], json.dumps(config), Path(fresh, "own")]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return float(done.stdout.rpartition("SECONDS")[2].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, type=os.path.abspath, help="a Qwen-VL processor folder")
    parser.add_argument("--venvs", required=True, type=Path, help="where the trainers are installed, or found again")
    parser.add_argument("--rows", type=int, default=100_000, help="for vllint (default: %(default)s)")
    parser.add_argument("--their-rows", type=int, default=1000, help="the first of those (default: %(default)s)")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="write the data here, and reuse what is there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (folder := (options.keep or scratch / "data").resolve()).mkdir(parents=True, exist_ok=True)
        work, runner = Workloads(folder, options.model), Runner(folder, scratch / "output", 1, False)
        few, many = options.rows // 5, options.rows
        for title, (trainer, more) in WORK.items():
            small = ours(config_for(trainer, few, work) | more, few, runner, scratch)
            python, config = prepare(options.venvs, trainer), config_for(trainer, options.their_rows, work) | more
            their_cost = theirs(python, trainer, config, folder) / options.their_rows
            large = ours(config_for(trainer, many, work) | more, many, runner, scratch)
            each, whole = (large.cpu - small.cpu) / (many - few), large.cpu / many
            print(
                f"{title}: its own {their_cost * 1e3:.1f} ms a row; export {each * 1e6:.0f} us for one more row, "
                f"{their_cost / each:.0f}x; {large.cpu:.1f} s for {many:,} rows with start-up, "
                f"{their_cost / whole:.0f}x; "
                f"{small.megabytes:.0f} MB for {few:,} rows and {large.megabytes:.0f} MB for {many:,}",
                flush=True,
            )
            if title == "LLaMA-Factory":
                again = runner.python("-c", THROUGH_DATASETS, scratch / "ours", scratch / "again")
                print(f"  save_to_disk of that cache alone: {again.cpu:.1f} s and {again.megabytes:.0f} MB", flush=True)
                shutil.rmtree(scratch / "again")


if __name__ == "__main__":
    main()
