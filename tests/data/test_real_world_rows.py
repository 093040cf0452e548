"""Rows that real pipelines produce, and that must not raise a false alarm or pass unread."""

import pytest

from support.media import write_image
from support.processors import load
from support.rows import chat, write_jsonl

IMAGE = "64x64.png"


def test_a_tool_call_with_no_content_key(scan):
    row = chat("Weather?")
    row["messages"][1:1] = [
        {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]},
        {"role": "tool", "content": "Sun"},
    ]
    assert scan([row]).findings == []


def test_an_rl_prompt_in_messages(scan):
    assert scan([{"messages": chat("2+2?")["messages"][:1], "solution": "4"}]).findings == []


def test_a_marker_quoted_in_a_row_of_typed_parts_is_text(vllint, scan, tmp_path, tiny):
    image = str(tmp_path / write_image(tmp_path, IMAGE))
    row = chat([{"type": "image", "image": image}], [{"type": "text", "text": "<svg><image></image></svg>"}])
    real = load(tiny("qwen3-vl")).apply_chat_template(row["messages"], tokenize=True)
    assert scan([row]).findings == []
    assert vllint("count", write_jsonl(tmp_path / "a", [row]), "-m", tiny("qwen3-vl")).lines[0]["length"] == len(
        real[0]
    )


@pytest.mark.parametrize(
    "row",
    [
        {"file_name": "absent.jpg", "text": "A cat."},
        {"image": "absent.jpg", "question": "How many?", "answer": 4},
        {"image": "absent.jpg", "problem": "How many?", "solution": "4"},
        {"image": "absent.jpg", "caption": ["A cat.", "A grey cat."]},
    ],
)
def test_captions_and_questions(scan, row):
    assert scan([row]).rules == ["missing-media"]
