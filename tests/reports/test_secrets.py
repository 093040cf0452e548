"""The login and the signature of a URL reach no output."""

import json
from pathlib import Path

import pytest

import vllint as library
from support.projects import write
from support.rows import chat
from vllint.core.messages import first_line, quoted
from vllint.core.secrets import without_secrets
from vllint.reports.formats import REPORTERS

SIGNED = "https://me:SECRET@example.invalid/a.jpg?X-Amz-Signature=SECRET"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"image 0 ('{SIGNED}') is gone", "image 0 ('https://***@example.invalid/a.jpg?***') is gone"),
        ("s3://KEY:SE/CR@ET@bucket/a.jsonl: no", "s3://***@bucket/a.jsonl: no"),
        ("https://TOKEN@host/a#access_token=x.", "https://***@host/a#***."),
        ("http://host/no pic.jpg?x=SECRET is gone", "http://host/no pic.jpg?*** is gone"),
        (r'"https:\/\/u:SECRET@h\/a.jpg?x=SECRET"', r'"https:\/\/***@h\/a.jpg?***"'),
        ("https://u:SE?CRET@h/a https:/u:SECRET@h/a //u:SECRET@h/a", "https://***@h/a https:/***@h/a //***@h/a"),
        ("host/a.jpg?v=1&X-Amz-Signature=SECRET", "host/a.jpg?***"),
        ("data.jsonl?download=true", None),
        ("http://host:8080/a@2x.png", None),
        ("hf://datasets/org/name@main/a.jsonl#500", None),
        ("Is it https://host/a? Yes, a?b=c", None),
    ],
)
def test_what_is_masked(text, masked):
    assert without_secrets(text) == (masked or text) == without_secrets(masked or text)


def test_a_text_is_masked_before_it_is_cut():
    assert "SECRET" not in quoted(f"https://host/{'a' * 200}?sig={'b' * 100}SECRET", 60)
    assert "SECRET" not in first_line(OSError("Max retries exceeded with url: /a.jpg?sig=SECRET (Caused by x)"))


def test_no_output_holds_one(vllint, here):
    rows = [chat("<image><image>What?", images=[SIGNED]), chat(f"<image>See {SIGNED}", id=SIGNED), f'{{"a": "{SIGNED}']
    write("a.jsonl", [*rows, chat("Hi")])
    Path("train.yaml").write_text(json.dumps({"model": "qwen2.5-vl", "dataset": ["a.jsonl", SIGNED]}))
    config = ("--train-config", "train.yaml")
    results = [vllint("scan", *config, "--format", form) for form in REPORTERS]
    results += [vllint("stats", *config, "--format", form) for form in ("text", "json", "html")]
    results += [vllint("count", *config), vllint("scan", "a.jsonl", "--media-root", SIGNED, "--format", "json")]
    results += [
        vllint(
            "explain",
            "Image features and image tokens do not match: tokens: 2, features 1",
            *config,
            "--format",
            "json",
        )
    ]
    vllint("scan", *config, "--write-baseline", "known.json")
    vllint("fix", "a.jsonl", "-o", "b.jsonl", "--quarantine", "q.jsonl")
    texts = [one.out + one.err for one in results]
    texts += [Path(name).read_text() for name in ("known.json", "q.jsonl.reasons.jsonl")]
    result = library.scan(train_config="train.yaml")
    texts += [repr(result.to_dict()), repr(result.not_checked), str(result), result._repr_html_()]
    assert "example.invalid" in texts[0] and [text for text in texts if "SECRET" in text] == []
