import datasets
import numpy as np
import pytest
from PIL import Image

import vllint as library
from support.marks import slow_among
from support.media import image_bytes, write_image
from support.rows import by_hand, chat, write_jsonl

ROWS = [by_hand(4, grids=[[1, 4, 4]]), by_hand(5, grids=[[1, 4, 4]])]


def as_tensors():
    import torch

    return [{key: torch.tensor([value]) for key, value in row.items()} for row in ROWS]


FORMS = {
    "list": lambda: ROWS,
    "generator": lambda: (row for row in ROWS),
    "numpy": lambda: [{key: np.array(value) for key, value in row.items()} for row in ROWS],
    "torch": as_tensors,
    "dataset": lambda: datasets.Dataset.from_list(ROWS).with_format("torch"),
    "shuffled dataset": lambda: datasets.Dataset.from_list(ROWS[::-1]).select([1, 0]),
    "streamed dataset": lambda: datasets.Dataset.from_list(ROWS).to_iterable_dataset(),
}


@pytest.mark.parametrize("form", slow_among(FORMS, "torch", "dataset"))
def test_rows_in_any_form(form):
    result = library.scan(FORMS[form]())
    assert (result.ok, result.rows, result.errors) == (False, 2, 1)
    (finding,) = result.findings
    assert (finding.rule, finding.row, finding.line, finding.actual, finding.fix) == ("token-drift", 1, None, 5, "safe")


def test_paths_give_the_command_lines_report(scan, tmp_path):
    path = write_jsonl(tmp_path / "data.jsonl", ROWS)
    for data in (path, str(path), [path]):
        assert library.scan(data, model="qwen3-vl", max_length=9).to_dict() == scan(path, "--max-length", 9).json


def test_a_generator_is_read_whole():
    assert library.scan(ROWS[index == 999] for index in range(1000)).findings[0].row == 999


def test_images_as_objects_and_as_a_datasets_column(tmp_path):
    assert library.scan([chat("<image>", images=[Image.new("RGB", (6000, 28))])], model="qwen3-vl").errors == 1
    images = [
        {"bytes": image_bytes(64, 64)[:99], "path": None},
        {"bytes": None, "path": str(tmp_path / write_image(tmp_path, "64x64.png"))},
    ]
    dataset = datasets.Dataset.from_list([chat("<image>", image=one) for one in images]).cast_column(
        "image", datasets.Image()
    )
    assert [(one.rule, one.row) for one in library.scan(dataset).findings] == [("unreadable-media", 0)]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ([], {}),
        ([{"a": 1}], {}),
        (ROWS[0], {}),
        ("absent.jsonl", {}),
        (ROWS, {"max_length": "9"}),
        (ROWS, {"select": ["x"]}),
    ],
)
def test_what_the_command_line_refuses_raises(data, options):
    with pytest.raises(library.VllintError):
        library.scan(data, **options)


@pytest.mark.parametrize("trainer", ["swift", "trl", "verl", "llamafactory"])
def test_a_look_at_the_first_rows_uses_none_of_them_up(trainer):
    rows = (
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}]} for _ in range(300)
    )
    assert library.scan(rows, model="qwen3-vl", trainer=trainer).rows == 300
