"""The short ways give what the long ways give."""

import os
import random
import shutil
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.media import exif, image_bytes, write_image
from support.processors import load
from support.rows import chat, process, write_jsonl
from vllint.cli import app, plain_scan
from vllint.config.values import PER_DATASET, PER_RUN, SWITCHES
from vllint.models import accelerator, load_model
from vllint.pipeline.linting import Linting
from vllint.pipeline.shapes import Shapes
from vllint.settings import Settings, flag

PLAIN = ["A cat. ", "猫", "\n", " ", "", "7" * 40, "e\u0301", "[1, 2]", "<think>", "</think>", "a: b"]
ODD = [
    "<image>",
    "<video>",
    "<|image_pad|>",
    "<|im_end|>",
    "<IMG_CONTEXT>",
    "[IMG]",
    '"bbox_2d": [1, 2, 3000, 4]',
    "\ud800",
    "<b>",
]
COLUMNS = [
    {"id": 1},
    {"id": "a"},
    {"width": 9, "height": 9},
    {"width": 64, "height": 64},
    {"system": "Hi"},
    {"img": "a.png"},
    {"img": ""},
    {"tools": [{"a": 1}]},
    {"audios": ["a.wav"]},
    {"videos": ["absent.mp4"]},
    {"solution": None},
]


def varied_rows(folder, number):
    chance = random.Random(0)
    sound = [write_image(folder, name) for name in ("64x64.png", "64x64.jpg", "300x200.jpg")]
    (folder / "turned.jpg").write_bytes(image_bytes(90, 60, "JPEG", exif=exif(6)))
    faulty = [write_image(folder, name) for name in ("half-of-64x64.jpg", "64x64.bmp", "6000x28.png")]

    def rarely(odd, usual):
        return chance.choice(odd if chance.random() < 0.04 else usual)

    def text():
        return "".join(rarely(ODD, PLAIN) for _ in range(chance.randint(1, 3)))

    for _ in range(number):
        images = [
            rarely([*faulty, "turned.jpg", "absent.png", str(folder / sound[0])], sound)
            for _ in range(chance.randint(0, 2))
        ]
        row = chat("<image>" * len(images) + text(), text(), images=images) | rarely(COLUMNS, [{}])
        row["messages"][1]["role"] = rarely(["user", "tool", "Assistant"], ["assistant"])
        yield row


@pytest.mark.parametrize(
    "command", ["scan --format json", "scan --format json --max-length 90", "count", "fix --diff --unsafe"]
)
@pytest.mark.parametrize("preset", [False, True])
def test_familiar_shapes(vllint, tmp_path, any_model, monkeypatch, command, preset):
    data = write_jsonl(tmp_path / "data.jsonl", varied_rows(tmp_path, 600))
    arguments = [*command.split(), data, "-j1", "--model", any_model.name.rstrip("0123456789") if preset else any_model]
    read_fully, real = [], Linting._lint_fully
    monkeypatch.setattr(Linting, "_lint_fully", lambda *passed: read_fully.append(1) or real(*passed))
    short = vllint(*arguments)
    assert "max-length" in command or len(read_fully) < 450
    monkeypatch.setattr(Shapes, "suit", lambda context: False)
    assert vllint(*arguments) == short


@pytest.mark.parametrize(
    "copying",
    [
        "part.text | trim",
        "part.text.strip()",
        "part.text[:3]",
        "'a long, long answer' if 'cat' in part.text else part.text",
    ],
)
def test_a_template_that_reads_the_text_is_rendered_for_every_row(vllint, tmp_path, tiny, copying):
    folder = shutil.copytree(tiny("qwen3-vl"), tmp_path / "model")
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text().replace("part.text", copying))
    rows = [chat("a", "b"), chat("a", "b"), chat("  a cat  ", "77777")]
    lengths = [
        line["length"] for line in vllint("count", write_jsonl(tmp_path / "data.jsonl", rows), "-m", folder).lines
    ]
    assert lengths == [len(process(load(folder), row, tmp_path)["input_ids"][0]) for row in rows]


AWKWARD = [
    "'s",
    "'LL",
    "'ſ",
    " ",
    "   ",
    "\n",
    "\r\n",
    "\t",
    "\x0b",
    "\x85",
    "\xa0",
    "\u3000",
    "猫",
    "한",
    "\u1100\u1161",
    "\u0301",
    "\u089d\u0323",
    "🙂",
    "👩‍💻",
    "<|im_end|>",
    "<|im_",
    "<|image_pad|>",
    "<tool_call>",
    "1",
    "٣",
    "a",
    "Ab",
    "...",
    "\x00",
    "=" * 30,
]


@pytest.fixture(scope="module", params=["tiny", "full"])
def tokenizers(request, tiny):
    folder = (
        tiny("qwen3-vl")
        if request.param == "tiny"
        else request.getfixturevalue("reference_data") / "processors/qwen2.5-vl"
    )
    quick = accelerator.Accelerator(load_model(str(folder), Settings()).tokenizer)
    quick.expect(accelerator.WORTH_LOADING)
    return quick, load(folder).tokenizer


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(AWKWARD) | st.characters(exclude_categories=["Cs"]), max_size=14).map("".join))
def test_the_quick_tokenizer(tokenizers, text):
    quick, real = tokenizers
    assert quick(text) == real.encode(text)


def test_the_quick_tokenizer_stands_back_from_what_it_was_not_tested_on(tmp_path, tiny):
    folder = shutil.copytree(tiny("qwen3-vl"), tmp_path / "model")
    (folder / "tokenizer.json").write_text(
        (folder / "tokenizer.json").read_text().replace('"lstrip": false', '"lstrip": true')
    )
    tokenizer = load_model(str(folder), Settings()).tokenizer
    tokenizer.accelerator = quick = accelerator.Accelerator(tokenizer)
    quick.expect(accelerator.WORTH_LOADING)
    assert quick("a  <|im_end|>") is None and tokenizer.encode("a cat") == load(folder).tokenizer.encode("a cat")


@pytest.mark.parametrize("name", [*PER_DATASET, *PER_RUN])
def test_the_plain_reader_of_command_lines_agrees_with_typer(monkeypatch, name):
    seen = []
    monkeypatch.setattr("vllint.cli.scan.run_scan", lambda *passed: seen.append(passed))
    for words in [[flag(name)]] if name in SWITCHES else [[flag(name), "3"], [f"{flag(name)}=3", flag(name), "4"]]:
        arguments = ["scan", "a", *words, "-"]
        app.dispatch(arguments)
        assert plain_scan.parse(arguments) == seen.pop()


def test_reads_overlap_on_slow_storage(scan, tmp_path, monkeypatch):
    rows = [chat("<image>", images=[write_image(tmp_path, f"{index}-64x64.png")]) for index in range(40)]
    rows[30]["images"] = ["absent.png"]
    expected, threads, real = scan(rows), [], os.open

    def slow(path, *rest, **options):
        if str(path).endswith("64.png"):
            threads.append(threading.get_ident())
            time.sleep(0.005)
        return real(path, *rest, **options)

    monkeypatch.setattr("os.open", slow)
    assert scan(rows) == expected
    assert len(threads) == 39 and len(set(threads)) > 2
