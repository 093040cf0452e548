"""What Arrow's parser refuses is found in a late row too, whose structure is known by then.

That it refuses these is in the recording of the real loader.
"""

import json

import pytest

from support.rows import chat

TWICE = "twice in one object"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"id": ', '"id": "a:b", "id": ', TWICE),
        ('"role": ', '"role" : "user", "role": ', TWICE),
        ('"from": ', '"from": null, "from": ', TWICE),
        ('"solution": "', '"solution": "\\ud83d', "half of a surrogate pair"),
        ('"from": "', '"from": "\\ud83d', "half of a surrogate pair"),
    ],
)
def test_in_a_row_of_a_known_structure(vllint, here, old, new, message):
    extras = {"id": "urn:1", "solution": "At 10:30.", "meta": {"from": "http://a"}}
    lines = [json.dumps(chat(f"Question: {index}?") | extras) for index in range(300)]
    lines[290] = lines[290].replace(old, new, 1)
    (here / "data.jsonl").write_text("\n".join(lines))
    result = vllint("scan", "data.jsonl", "-m", "qwen3-vl", "--trainer", "trl", "--format", "json", "-j1")
    (finding,) = result.findings
    assert "line 291 has" in finding["message"] and message in finding["message"]
