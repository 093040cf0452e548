"""Run the cases with whichever vllint Python imports, and write each one's whole output to a file.

    python tests/released/record.py OUT [--rows N] [--seed S] [--models DIR] [--thorough] [--only TEXT]

Do that with two versions on PYTHONPATH, and `diff -r` shows every change, prose included. `--recording` also
replaces what the tests compare with. Use it only for a change that is meant, once that diff shows no other.
"""

import argparse
import gzip
import hashlib
import io
import json
import lzma
import os
import shlex
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import vllint
from released import corpus
from released.cases import cases
from vllint import cli

RECORDING = Path(__file__).with_name("recording.json.xz")
# The wording under these keys is not promised. `summary` is prose only where it is a string, in `explain`.
PROSE_KEYS = frozenset({"message", "remedy", "error", "text", "summary"})
PROSE = "<prose>"
# By name: the file that the rows are read from, and the options.
CALLS = {
    "api/chats": ("more.jsonl", {"model": "models/qwen3", "max_length": 150}),
    "api/trainer": ("typed.jsonl", {"model": Path("models/qwen2.5"), "trainer": "trl", "ignore": ["over-length"]}),
    "api/stored": ("stored-qwen2.5-vl.jsonl", {"no_media": True}),
    "api/columns": ("renamed.jsonl", {"model": "qwen3-vl", "columns": {"dialog": "messages", "photo": "images"}}),
    "api/embedded": ("embedded.parquet", {"model": "models/qwen3", "select": "unreadable-media,media-geometry"}),
    "api/passes": ("sound.jsonl", {"model": "qwen2-vl", "max_length": None}),
}
# Trainers take limits from variables such as FPS and MAX_PIXELS, so all but these are hidden.
_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "PYTHONPATH", "LD_LIBRARY_PATH")
_UNPACK = {
    ".gz": gzip.decompress,
    ".zst": lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(),
}


def content(path):
    """A file's bytes, or what it holds where the bytes are an encoder's choice."""
    data = _UNPACK.get(path.suffix, bytes)(path.read_bytes())
    if path.suffix == ".tar":
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            return "".join(f"{one.name} {archive.extractfile(one).read()!a}\n" for one in archive).encode()
    if path.suffix not in (".parquet", ".arrow", ".feather"):
        return data
    if path.suffix == ".parquet":
        table = pq.ParquetFile(pa.BufferReader(data)).read()
    else:
        table = (pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream)(data).read_all()
    types = [f"{field.name}: {field.type}" for field in table.schema]
    return "".join(f"{row!a}\n" for row in (types, *table.to_pylist())).encode()


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def inputs(folder):
    """A hash of each file but the media, to tell a change in the corpus from a change in vllint."""
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    return {name: digest(content(path)) for name, path in paths.items() if not name.startswith(("media/", "out/"))}


def run(folder, name, arguments):
    """The exit status, what was printed, and the files that were written."""
    out, printed, said = folder / "out", io.StringIO(), io.StringIO()
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    if "--in-place" in arguments:
        shutil.copy(folder / Path(arguments[1]).name, out)
    variables = {key: os.environ[key] for key in _VARIABLES if key in os.environ}
    variables |= {"VLLINT_TRACEBACK": "1", "HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}
    with (
        chdir(folder),
        mock.patch.dict(os.environ, variables, clear=True),
        redirect_stdout(printed),
        redirect_stderr(said),
    ):
        status = _call(*CALLS[name]) if name in CALLS else cli.run(list(arguments))
    files = {path.relative_to(out).as_posix(): content(path) for path in sorted(out.rglob("*")) if path.is_file()}
    stdout, stderr = (stream.getvalue().replace(str(folder.resolve()), "<corpus>") for stream in (printed, said))
    return {"status": status, "stdout": stdout, "stderr": stderr, "files": files}


def _call(file, options):
    if file.endswith(".parquet"):
        rows = pq.ParquetFile(file).read().to_pylist()
    else:
        rows = map(json.loads, Path(file).read_bytes().splitlines())
    result = vllint.scan(rows, **options)
    print(json.dumps(result.to_dict(), indent=1))
    return int(not result.ok)


def all_cases(processors=(), thorough=False):
    return cases(processors, thorough) | dict.fromkeys(CALLS, ())


def promised(arguments, result):
    """The part of a result that later versions must keep."""

    def parsed(text, by_line):
        return _without_prose([json.loads(line) for line in text.splitlines()] if by_line else json.loads(text))

    kept, stdout = {"status": result["status"]}, result["stdout"]
    if "--diff" in arguments:
        kept["diff"] = digest(stdout.encode(errors="backslashreplace"))
    elif stdout:
        kept["report"] = parsed(stdout, by_line="count" in arguments[:1])
    kept["written"] = sorted(result["files"])
    for name, data in result["files"].items():
        is_reasons = name.endswith(".reasons.jsonl")
        kept[f"out/{name}"] = parsed(data, is_reasons) if is_reasons or name == "report.json" else digest(data)
    return kept


def _without_prose(value, key=None):
    if key == "notices":  # nor is their number promised
        return isinstance(value, list) and all(isinstance(notice, str) and notice for notice in value)
    if isinstance(value, dict):
        return {name: _without_prose(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_without_prose(inner) for inner in value]
    return PROSE if key in PROSE_KEYS and isinstance(value, str) and value else value


def _as_text(arguments, result, known):
    """Lines that the corpus already holds are left out of written files; the hash covers them."""
    parts = [shlex.join(arguments), f"status {result['status']}", result["stderr"], result["stdout"]]
    for name, data in result["files"].items():
        lines = [f"{at}: {line!a}" for at, line in enumerate(data.splitlines(), 1) if line not in known]
        parts += [f"== out/{name} {digest(data)}", *lines]
    return "\n".join(parts) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="the folder to write to")
    parser.add_argument("--rows", type=int, default=corpus.ROWS, help="rows in each main dataset")
    parser.add_argument("--seed", type=int, default=corpus.SEED)
    parser.add_argument("--models", type=Path, help="a folder of Qwen-VL processor folders to run as well")
    parser.add_argument("--thorough", action="store_true", help="add more settings, workers and report forms")
    parser.add_argument("--only", default="", help="run the cases whose names hold this text")
    parser.add_argument("--corpus", type=Path, help="keep the corpus in this new folder, to run a case by hand")
    parser.add_argument("--recording", action="store_true", help=f"also replace {RECORDING.name}")
    given = parser.parse_args()
    is_usual = (given.rows, given.seed) == (corpus.ROWS, corpus.SEED)
    if given.recording and (not is_usual or given.models or given.thorough or given.only):
        parser.error("--recording takes the default corpus and all of its cases")
    if given.thorough and given.rows <= corpus.ROWS:
        parser.error(f"--thorough needs more than {corpus.ROWS} rows")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (given.corpus or Path(temporary)).resolve()
        corpus.write(folder, given.rows, given.seed)
        recording = {"inputs": inputs(folder), "cases": {}}
        known = {line for name in recording["inputs"] for line in content(folder / name).splitlines()}
        processors = {f"full-{path.name}": path for path in sorted(given.models.iterdir() if given.models else ())}
        for name, path in processors.items():
            (folder / "models" / name).symlink_to(path.resolve())
        for name, arguments in all_cases(processors, given.thorough).items():
            if given.only not in name:
                continue
            try:
                result = run(folder, name, arguments)
            except Exception as error:  # one crash should not hide the other differences
                if given.recording:
                    raise
                print(f"{name} crashed: {error!r}", file=sys.stderr)
                result = {"status": "crashed", "stdout": "", "stderr": repr(error), "files": {}}
            path = given.out / f"{name}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_as_text(arguments, result, known), encoding="utf-8", errors="backslashreplace")
            if given.recording:
                recording["cases"][name] = promised(arguments, result)
    if given.recording:
        text = json.dumps(recording, separators=(",", ":"))
        RECORDING.write_bytes(lzma.compress(text.encode(), preset=9 | lzma.PRESET_EXTREME))


if __name__ == "__main__":
    main()
