"""Media and offsets that stand just outside the usual places."""

from support.rows import chat
from vllint.rules.base import ids_row


def test_an_images_only_path_is_not_deleted(fix):
    row = chat("<img>a.jpg</img>What?")
    assert fix([row], "--unsafe")[0] == [row]


def test_offsets_one_level_down_move_too(fix):
    meta = {"prompt_len": 7, "length": 9, "weights": [1] * 9, "id": 7}
    (row,), _ = fix([ids_row(pads=5, meta=meta, n_prompt=7, usage={"prompt_tokens": 7})])
    assert row["meta"] == {"prompt_len": 6, "length": 8, "weights": [1] * 8, "id": 7}
    assert (row["n_prompt"], row["usage"]) == (6, {"prompt_tokens": 7})
