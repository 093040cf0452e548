"""What a row holds and the model never gets. Each row comes three times, since the third shares a structure."""

import json

import pytest

from support.media import write_image
from support.processors import load
from support.rows import chat

PICTURED = [{"role": "user", "content": [{"type": "image", "image": "a.jpg"}, {"type": "text", "text": "Hi"}]}]
SHAREGPT = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Another answer."}]
CALL = {"type": "function", "function": {"name": "zoom", "arguments": {"side": "left"}}}
TOOL = {"type": "function", "function": {"name": "crop", "description": "Cuts.", "parameters": {}}}


def unread(scan, row, *flags, **options):
    found = [one for one in scan([row] * 3, *flags, **options).findings if one["rule"] == "unread-data"]
    by_row = [[(one["field"], one["severity"]) for one in found if one["row"] == index] for index in range(3)]
    assert by_row[0] == by_row[1] == by_row[2]
    return by_row[0]


@pytest.mark.parametrize(
    ("key", "value", "severity"),
    [
        ("img", "a.png", "error"),
        ("Images", ["my photo.png"], "error"),
        ("image_1", {"path": "a.png", "bytes": None}, "error"),
        ("image_url", "https://example.com/7", "error"),
        ("screenshot", "shots/a.JPG", "error"),
        ("frames", '["a.jpg", "b.jpg"]', "error"),
        ("clip", "a.mp4", "error"),
        ("b64", "iVBORw0KGgo" + "A" * 80, "error"),
        ("message", PICTURED, "error"),
        ("message", json.dumps(PICTURED), "error"),
        ("dialog", [{"role": "user", "content": "An earlier question"}], "warning"),
        ("conversations", SHAREGPT, None),
        ("candidates", [{"role": "assistant", "content": "A dog."}], None),
        ("original_messages", [{"role": "user", "content": "Salut"}], None),
        ("img", "", None),
        ("vid", "dQw4w9WgXcQ", None),
        ("image_id", "a.png", None),
        ("source", "coco/a.png", None),
        ("solution", "a.png", None),
        ("reward_model", {"ground_truth": "a.png"}, None),
        ("extra_info", {"image": "a.png"}, None),
        ("note", "Rewritten from a.png", None),
        ("url", "https://example.com/7", None),
        ("notes", "[1] and more", None),
    ],
)
def test_a_key_beside_a_text_row(scan, key, value, severity):
    assert unread(scan, chat("Hi") | {key: value}) == ([(key, severity)] if severity else [])


def test_keys_of_a_turn_and_beside_media_that_are_read(scan, tmp_path):
    row = chat("Hi")
    row["messages"][0]["images"] = ["a.png"]
    assert unread(scan, row) == [("messages[0].images", "error")]
    pictured = chat("<image>Hi", images=[write_image(tmp_path, "64x64.png")])
    assert unread(scan, pictured | {"depth": "d.png", "image_url": "https://a/b.png", "message": PICTURED}) == []
    assert unread(scan, pictured | {"image_2": "b.png"}) == [("image_2", "error")]


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl"])
def test_what_the_real_template_leaves_out(scan, tiny, family):
    turns = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "Zoomed"},
        {"role": "system", "content": "Lately"},
        {"role": "assistant", "content": "Red"},
    ]
    prompt = load(tiny(family)).apply_chat_template(turns, tools=[TOOL])
    words = {"messages[3]": "Lately", "messages[1].tool_calls": "zoom", "tools": "crop"}
    lost = [(field, "warning") for field, word in words.items() if word not in prompt]
    assert lost and unread(scan, {"messages": turns, "tools": [TOOL]}, model=tiny(family)) == lost
    only_a_call = [] if "zoom" in prompt else [("messages[1].tool_calls", "error")]
    assert unread(scan, {"messages": turns[:2]}, model=tiny(family)) == only_a_call


def test_a_preset_has_no_template_to_judge_by(scan):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "", "tool_calls": [CALL]}]
    assert unread(scan, {"messages": turns, "tools": [TOOL]}) == []


def test_both_branches_of_a_preference_row_are_read(scan):
    other = chat("Hello there")["messages"]
    assert unread(scan, chat("Hi") | {"rejected_messages": other}) == []
