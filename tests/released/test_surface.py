"""The released flags, rule names and Python interface. More may be added to each."""

import dataclasses
import inspect
import json
from types import SimpleNamespace

import pytest

import vllint as package
from released.chats import png, turn
from released.rules import RULES

# Each of these is one command line's worth. The row has no URL, so --allow-remote fetches nothing.
DATA_FLAGS = (
    "--model qwen3-vl --max-length 4096 --trainer hf --transformers 5.27 --engine fast --min-pixels 4096 "
    "--max-pixels 65536 --video-max-pixels 65536 --fps 1.5 --max-frames 8 --media-root . --columns photo=image "
    "--decode --media --allow-remote --trust-remote-code --skip-non-datasets --max-row-bytes 9999 "
    "--select marker-count --ignore box-range --jobs 1 --executor local --config settings.toml --quiet",
    "-m qwen3-vl -j 1 -q --no-decode --no-remote --isolated --train-config train.yaml",
    "--model=qwen3-vl --max-length=4096 --fps=2 -j1 --select=marker-count --select box-range --columns=photo=image",
    "--no-media",
)
GATE_FLAGS = "--format json --show-all --fail-on warning --max-error-rate 1% --strict --no-strict"
ERROR = "Image features and image tokens do not match: tokens: 5, features 4"
COMMANDS = {
    "scan": ["scan", "data.jsonl"],
    "fix": ["fix", "data.jsonl", "--diff"],
    "count": ["count", "data.jsonl"],
    "stats": ["stats", "data.jsonl"],
    "explain": ["explain", ERROR, "data.jsonl"],
}
SCAN_OPTIONS = (
    "model", "engine", "trainer", "train_config", "transformers", "columns", "max_length", "min_pixels", "max_pixels",
    "video_max_pixels", "fps", "max_frames", "media_root", "decode", "no_media", "allow_remote", "trust_remote_code",
    "skip_non_datasets", "max_row_bytes", "select", "ignore", "fail_on", "max_error_rate", "strict", "jobs",
    "executor", "address",
)  # fmt: skip
ROW = {"messages": [turn("user", "<image>What?"), turn("assistant", "A cat.")], "images": ["cat.png"]}


@pytest.fixture
def files(here):
    (here / "cat.png").write_bytes(png(64, 64))
    (here / "data.jsonl").write_text(json.dumps(ROW) + "\n")
    (here / "settings.toml").write_text('select = ["marker-count"]\n')
    (here / "train.yaml").write_text("model: qwen3-vl\nmax_length: 4096\n")
    return here


@pytest.mark.parametrize("command", COMMANDS)
def test_shared_flags(vllint, files, command):
    for flags in DATA_FLAGS:
        result = vllint(*COMMANDS[command], *flags.split())
        assert result.status == 0, (flags, result.err)


def test_flags_of_verify(vllint, files):
    """It needs transformers to go any further than finding that the file is absent."""
    for flags in (*DATA_FLAGS, "--rows 5 --format json --output report.json", "-o report.txt --format text"):
        result = vllint("verify", "absent.jsonl", *flags.split())
        assert result.status == 2
        assert "absent.jsonl" in result.err, flags


@pytest.mark.parametrize("command", [*COMMANDS.values(), ["verify", "data.jsonl"]], ids=lambda command: command[0])
def test_address_is_known_and_needs_ray(vllint, files, command):
    result = vllint(*command, "--address", "auto")
    assert result.status == 2
    assert "--executor ray" in result.err


def test_address_is_a_config_key(vllint, files):
    (files / "vllint.toml").write_text('address = "auto"\n')
    assert "--executor ray" in vllint("scan", "data.jsonl").err


@pytest.mark.parametrize("name", ["vllint.toml", ".vllint.toml", "pyproject.toml"])
def test_config_files_are_found(vllint, files, name):
    (files / name).write_text("[tool.vllint]\n" * (name == "pyproject.toml") + 'model = "qwen2-vl"\nformat = "json"\n')
    assert vllint("scan", "data.jsonl").json["summary"]["model"] == "qwen2-vl"


@pytest.mark.parametrize(
    "line",
    [
        f"scan data.jsonl {GATE_FLAGS} --output written",
        *(f"scan data.jsonl --format {form} -o written" for form in ("text", "sarif", "github", "junit", "html")),
        f"fix data.jsonl {GATE_FLAGS} --output written --unsafe --quarantine bad.jsonl --max-quarantine 5%",
        "fix data.jsonl -o written",
        "fix data.jsonl --in-place --report written",
        "count data.jsonl --output written",
        "count data.jsonl -o written",
        "stats data.jsonl --format text --output written",
        "stats data.jsonl --format json -o written",
        "explain OutOfMemoryError --format text --output written",
        "explain OutOfMemoryError --format json -o written",
    ],
)
def test_flags_that_write(vllint, files, line):
    result = vllint(*line.split())
    assert result.status == 0, result.err
    assert (files / "written").is_file()


def test_help_and_version(vllint):
    for flag in ("-h", "--help"):
        for command in ([], *([name] for name in (*COMMANDS, "verify", "rule"))):
            result = vllint(*command, flag)
            assert (result.status, bool(result.out)) == (0, True), command
    for flag in ("-V", "--version"):
        assert vllint(flag)[:2] == (0, f"vllint {package.__version__}\n")
    assert vllint().status == vllint("scan", "--no-such-flag").status == 2


def test_rule_names_and_severities(vllint):
    listed = dict(line.split()[:2] for line in vllint("rule").out.splitlines())
    assert {name: listed.get(name) for name in RULES} == RULES
    page = vllint("rule", "--markdown").out
    for name, severity in RULES.items():
        assert name in page
        assert vllint("rule", name).out.startswith(f"{name} ({severity}")


def test_exported_names():
    names = {"BatchError", "Finding", "NotChecked", "ScanOptions", "ScanResult", "VllintError", "check_batch", "scan"}
    assert set(package.__all__) >= names | {"__version__"}
    assert all(hasattr(package, name) for name in package.__all__)


@pytest.mark.parametrize(
    ("name", "released"),
    [
        ("scan", "(data=None, *, config=None, **options)"),
        ("check_batch", "(batch, processor)"),
        ("BatchError", "(message, sample=None, kind=None, item=None, expected=None, actual=None)"),
        ("Finding", "(rule, severity, path, row, line, field, expected, actual, message, fix, remedy, fingerprint)"),
        ("NotChecked", "(rule, rows, reason)"),
        ("ScanResult", "(*, ok, rows, errors, warnings, findings, not_checked, summary)"),
    ],
)
def test_signatures(name, released):
    def is_new_option(one):
        return one.default is not one.empty and one.name not in released

    parameters = inspect.signature(getattr(package, name)).parameters.values()
    kept = [one.replace(annotation=one.empty) for one in parameters if not is_new_option(one)]
    assert str(inspect.Signature(kept)) == released


def test_scan_options(files):
    assert set(package.ScanOptions.__optional_keys__) >= set(SCAN_OPTIONS)
    assert not package.ScanOptions.__required_keys__
    assert package.scan("data.jsonl", **dict.fromkeys(SCAN_OPTIONS)).ok
    with pytest.raises(TypeError, match="colour"):
        package.scan("data.jsonl", colour="red")


def test_scan_takes_paths_rows_and_a_config(files):
    for data in ("data.jsonl", files / "data.jsonl", ["data.jsonl"], [ROW], iter([ROW])):
        result = package.scan(data, config="settings.toml")
        assert (result.ok, result.rows, result.errors, result.warnings, result.findings) == (True, 1, 0, 0, [])
    for data in ("absent.jsonl", ROW):
        with pytest.raises(package.VllintError):
            package.scan(data)


def test_a_result_holds_named_tuples(files):
    result = package.scan([ROW, ROW | {"images": []}], model="qwen3-vl")
    assert isinstance(result, package.ScanResult)
    assert dataclasses.is_dataclass(result)
    assert [(type(one), one.rule, one[3]) for one in result.findings] == [(package.Finding, "marker-count", 1)]
    assert {type(entry) for entry in result.not_checked} == {package.NotChecked}
    assert result.to_dict() == {"schema": 1, "summary": result.summary, "findings": [result.findings[0].to_dict()]}


def test_check_batch_names_the_sample():
    processor = SimpleNamespace(
        image_processor=SimpleNamespace(merge_size=2),
        image_token_id=8,
        video_token_id=9,
        tokenizer=SimpleNamespace(convert_tokens_to_ids={"<|vision_start|>": 6, "<|vision_end|>": 7}.get),
    )
    sound, short = [1, 6, 8, 8, 8, 8, 7, 2], [1, 6, 8, 8, 8, 7, 2, 2]
    assert package.check_batch({"input_ids": [sound], "image_grid_thw": [[1, 4, 4]]}, processor) is None
    with pytest.raises(package.BatchError) as raised:
        package.check_batch({"input_ids": [sound, short], "image_grid_thw": [[1, 4, 4]] * 2}, processor)
    error = raised.value
    assert isinstance(error, ValueError)
    assert (error.sample, error.kind, error.item, error.expected, error.actual) == (1, "image", 0, 4, 3)
