"""Cutting long lists hides no kind of value from the survey of a file."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vllint.data.containers.base import Record
from vllint.rules.base import ids_row
from vllint.rules.load_dataset import kinds
from vllint.rules.load_dataset.kinds import oddities_of
from vllint.rules.load_dataset.thinning import thinned

ODD = ["true", "false", "null", "1.0", "1e2", "1E2", "-0", '"7"', '"]"', "[1]", "[]", "{}", str(2**63), str(2**64), "7"]


@st.composite
def lists(draw):
    items = [str(draw(st.sampled_from([1, -100, 151655, 10**12])))] * draw(st.sampled_from([0, 3, 130, 300]))
    for odd in draw(st.lists(st.sampled_from(ODD), max_size=1)):
        items.insert(draw(st.sampled_from([0, len(items) // 2, len(items)])), odd)
    return "[" + draw(st.sampled_from([",", ", ", ",\n  "])).join(items) + "]"


NO_LIST = "[" + "1 2," * 200 + "]"
TEXTS = st.lists(st.sampled_from(['"', "\\", "[", "]", NO_LIST, "[" + "1," * 300 + "1]"]), max_size=3).map("".join)
VALUES = lists() | lists().map("[{}]".format) | TEXTS.map(json.dumps) | st.just("[" + " " * 600 + "]")


def record(text):
    return Record(orjson.loads(text), raw=text.encode(), is_strict=True)


@pytest.mark.slow
@settings(max_examples=600)
@given(st.lists(st.tuples(st.sampled_from(["a", "bb", "cccc"]), VALUES), max_size=4))
def test_the_kinds_stay(members):
    whole = record("{" + ", ".join(f'"{key}": {value}' for key, value in members) + "}")
    thin = thinned(whole)
    assert kinds.in_json([thin]) == kinds.in_json([whole]) and oddities_of(thin) == oddities_of(whole)


def test_token_columns_are_cut():
    row = {"text": 'a "[', "input_ids": [151655] * 600, "labels": [[-100] * 600], "grid": [[1, 2, 3]]}
    assert thinned(record(json.dumps(row))).value == row | {"input_ids": [0], "labels": [[0]]}


@pytest.mark.parametrize("odd", [True, "1"])
def test_one_odd_item_of_a_long_list_is_found(scan, odd):
    rows = [ids_row() | {"weights": [1] * 400} for _ in range(3)]
    rows[2]["weights"][200] = odd
    (finding,) = scan(rows, "--trainer", "trl", "--select", "mixed-schema").findings
    assert "weights[]" in finding["message"]
