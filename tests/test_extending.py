"""Each sort of addition is one module and one registry line: shown on a copy of the source, with no other change."""

import json
import os
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import pytest

import vllint
from support.marks import quick_among
from support.media import write_image
from support.rows import chat, read_jsonl, write_jsonl
from vllint.core import scan_options

RULE = """
from vllint.core.findings import DraftFinding
from vllint.rules.base import Conclusion, DatasetCheck, Example, Rule

def rule(name="new", **checks):
    example = Example({})
    return Rule(
        name=name, severity="error", summary="", doc="", remedy="Mend it.", failing=example, passing=example, **checks
    )
"""
TEXT_RULE = """
def check(subject):
    return [DraftFinding("unfinished") for text in {texts} if {test}]

RULE = rule("{name}", {subject})
"""
OF_ROW, OF_STRUCTURE = "subject.texts", "subject.sample.texts"
# Each finds the word TODO. A `structure` rule is first tried once for all rows of a structure, with the text withheld.
TEXT_RULES = {
    "any_row": ("text=check", OF_ROW, '"TODO" in text.text'),
    "triggered": ('text=check, triggers=("FIXME", "TODO")', OF_ROW, '"TODO" in text.text'),
    "searches": ("structure=check", OF_STRUCTURE, '"TODO" in text.text'),
    "compares": ("structure=check", OF_STRUCTURE, 'text.text == "TODO"'),
    "calls_a_method": ("structure=check", OF_STRUCTURE, 'text.text.lower().startswith("todo")'),
    "measures": ("structure=check", OF_STRUCTURE, "len(text.text) == 4"),
    "formats": ("structure=check", OF_STRUCTURE, '"TODO" in f"{text.text}"'),
    "matches": ("structure=check", OF_STRUCTURE, '__import__("re").search("TO+DO", text.text)'),
}
DATASET_RULE = """
def finish(files):
    seen = set()
    for file in files:
        for row, _, text in file.notes():
            if text in seen:
                yield Conclusion(file, DraftFinding("a repeat"), row)
            seen.add(text)

RULE = rule(dataset=DatasetCheck(finish, lambda source, context: lambda record, row, findings: row.text))
"""
MODALITY = """
import wave
from vllint.media.kinds.base import DamageError, MediaInfo, Modality

def read(file, decode):
    try:
        with wave.open(file.stream()) as sound:
            return MediaInfo(0, 0, "WAV", sound.getnframes())
    except wave.Error as error:
        raise DamageError("is no sound") from error

MODALITY = Modality(marker="<pulse>", columns=("pulses",), part_types=("pulse",), suffixes=("wav",), read=read)
"""
FAMILY = """
from vllint.models.families.base import Layout
from vllint.models.families.qwen2 import Qwen2, image_geometry

class Feeling(Qwen2):
    def pad(self, kind):
        return "<|endoftext|>" if kind == "pulse" else super().pad(kind)

    def layout(self, kind, info):
        return Layout(None, (info.frames // 100,), self.span(kind)) if kind == "pulse" else super().layout(kind, info)

def build(configs):
    return Feeling("feeling", image_geometry(configs), image_geometry(configs))
"""
TRAINER = """
from vllint.core.findings import Failure
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.limit import LengthLimit

class Picky(Trainer):
    name = title = "picky"

    @classmethod
    def read_config(cls, section, config):
        config.take("max_length", section, "picky_limit", int)
        return section.has("picky_limit")

    class limit_class(LengthLimit):
        def truncate(self, sample, tokens, limit, other_answer):
            return Failure("drops", "turns it down")
"""


class Copy:
    def __init__(self, folder):
        self.folder = folder
        self.source = shutil.copytree(Path(vllint.__file__).parent, folder / "copy/vllint")

    def add(self, module, code, line=None, registry="_MODULES = ("):
        package, _, name = module.partition("/")
        (self.source / f"{module}.py").write_text(code)
        self.insert(f"{package}/__init__.py", registry, line or f'"{name}",')

    def insert(self, file, after, line):
        text = (self.source / file).read_text()
        assert text.count(after) == 1
        (self.source / file).write_text(text.replace(after, f"{after}\n    {line}"))

    def python(self, *arguments):
        variables = os.environ | {"PYTHONPATH": str(self.source.parent), "VLLINT_TRACEBACK": "1"}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    def findings(self, *arguments):
        findings = json.loads(self.python("-m", "vllint", *arguments, "--format", "json"))["findings"]
        return [(finding["rule"], finding["row"]) for finding in findings]


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


@pytest.mark.parametrize("trainer", quick_among(["hf", "llamafactory"], "hf"))
@pytest.mark.parametrize("clean_rows", quick_among([(1, 0), (3, 1), (0, 1)], (3, 1)), ids=str)
def test_a_rule_that_reads_text_sees_every_row_wherever_the_clean_one_stands(copy, tmp_path, trainer, clean_rows):
    before, after = clean_rows
    for name, (subject, texts, test) in TEXT_RULES.items():
        copy.add(f"rules/{name}", RULE + TEXT_RULE.format(name=name, subject=subject, texts=texts, test=test))
    clean, bad = (chat("<image>", answer, images=[write_image(tmp_path, "64x64.png")]) for answer in ("A.", "TODO"))
    data = write_jsonl(tmp_path / "data.jsonl", [clean] * before + [bad] * 99 + [clean] * after)
    expected = [(name, row) for name in TEXT_RULES for row in range(before, before + 99)]
    assert sorted(copy.findings("scan", data, "--trainer", trainer)) == sorted(expected)


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_dataset_rule_sees_all_shards_of_all_files(copy, tmp_path, jobs):
    copy.add("rules/new", RULE + DATASET_RULE)
    rows = [chat(f"Question {index}. " * 20) for index in range(400)]
    write_jsonl(tmp_path / "a.jsonl", rows[:200])
    write_jsonl(tmp_path / "b.jsonl", [*rows[200:300], chat("a", ""), rows[7], *rows[300:], chat("a", ""), rows[201]])
    expected = [("empty-answer", 100), ("new", 101), ("empty-answer", 202), ("new", 202), ("new", 203)]
    assert copy.findings("scan", "a.jsonl", "b.jsonl", "-j", jobs) == expected
    copy.findings("fix", "a.jsonl", "b.jsonl", "-j", jobs, "--output", "fixed", "--quarantine", "aside.jsonl")
    assert read_jsonl(tmp_path / "aside.jsonl") == [rows[7], chat("a", ""), rows[201]]


@pytest.mark.slow
def test_a_modality_and_a_family_that_takes_it(copy, tmp_path):
    copy.add("modalities/pulse", MODALITY)
    with wave.open(str(tmp_path / "a.wav"), "w") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 16000))
    (tmp_path / "page.wav").write_text("<html>Not found</html>")
    rows = [chat("<pulse>", pulses=[name]) for name in ("a.wav", "absent.wav", "page.wav")]
    data = write_jsonl(tmp_path / "data.jsonl", [*rows, chat("<pulse><pulse>", pulses=["a.wav"])])
    faults = [("missing-media", 1), ("unreadable-media", 2), ("marker-count", 3)]
    assert copy.findings("scan", data, "-m", "qwen2-vl") == [("trainer-crash", 0), *faults, ("trainer-crash", 3)]

    copy.add("families/feeling", FAMILY, 'Entry(("feeling",), "FeelingProcessor", "feeling:build"),', "FAMILIES = (")
    model = tmp_path / "model"
    model.mkdir()
    tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
    files = {
        "config.json": {"model_type": "feeling"},
        "preprocessor_config.json": {"patch_size": 14},
        "tokenizer_config.json": {
            "additional_special_tokens": [*tokens, "<|video_pad|>"],
            "tokenizer_class": "Qwen2Tokenizer",
        },
        "vocab.json": {letter: index for index, letter in enumerate(map(chr, range(33, 324)))},
    }
    for name, content in files.items():
        (model / name).write_text(json.dumps(content))
    part = "{{ part.text or '<|vision_start|><|endoftext|><|vision_end|>' }}"
    template = "{% for turn in messages %}{% for part in turn.content %}" + part + "{% endfor %}{% endfor %}"
    (model / "chat_template.jinja").write_text(template)
    (model / "merges.txt").write_text("#version: 0.2\n")
    options = (data, "-m", model)
    assert copy.findings("scan", *options) == faults
    assert copy.findings("scan", *options, "--max-length", 100) == [("truncated-media", 0), *faults]
    first = json.loads(copy.python("-m", "vllint", "count", *options).splitlines()[0])
    assert first["media"] == [{"kind": "pulse", "grid_thw": None, "tokens": 160}]


def test_a_trainer_with_its_config(copy, tmp_path):
    (copy.source / "trainers/picky.py").write_text(TRAINER)
    copy.insert("measure/trainer/registry.py", "_BUILT_IN = {", '"picky": "vllint.trainers.picky:Picky",')
    (tmp_path / "train.yaml").write_text("picky_limit: 3")
    data = write_jsonl(tmp_path / "data.jsonl", [chat("Well?")])
    assert copy.findings("scan", data, "--train-config", "train.yaml") == [("no-rows", None), ("dropped-row", 0)]


@pytest.mark.slow
def test_an_option_is_a_flag_a_config_key_and_a_keyword(copy, tmp_path):
    copy.insert("settings.py", 'checked."""\n', 'depth: int | None = option(None, "whole", "How deep.")')
    data = write_jsonl(tmp_path / "data.jsonl", [chat("Well?")])
    (tmp_path / "train.yaml").write_text("cutoff_len: 99")

    def depth(*arguments):
        report = copy.python("-m", "vllint", "scan", data, "--train-config", "train.yaml", "--format=json", *arguments)
        return next(one["value"] for one in json.loads(report)["summary"]["settings"] if one["setting"] == "depth")

    (tmp_path / "vllint.toml").write_text("depth = 4")
    assert (depth(), depth("--depth", 5)) == (4, 5)
    assert copy.python("-c", "import vllint; print(vllint.scan('data.jsonl', depth=6).rows)") == "1\n"


def test_the_stub_for_type_checkers_is_current():
    assert Path(scan_options.__file__ + "i").read_text() == scan_options.stub()
