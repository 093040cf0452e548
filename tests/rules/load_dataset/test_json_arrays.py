"""A JSON array goes to a lenient parser, which minds less than that of JSON Lines."""

import json

import pytest

from support.rows import chat


@pytest.mark.parametrize("beside", ["", '"score": NaN, '])
@pytest.mark.parametrize("number", [2**70, -(2**70)])
def test_a_huge_integer_is_found(vllint, here, beside, number):
    rows = [json.dumps(chat(f"Number {index}?") | {"id": number if index == 7 else index}) for index in range(9)]
    (here / "data.json").write_text("[" + ",\n".join("{" + beside + row[1:] for row in rows) + "]")
    result = vllint("scan", "data.json", "-m", "qwen3-vl", "--trainer", "trl", "--format", "json")
    assert any("line 8 has a whole number past 64 bits" in one["message"] for one in result.findings)
