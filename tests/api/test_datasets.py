"""The kinds of dataset, row and value that programs hand to `vllint.scan`."""

import errno
from collections.abc import Sequence
from types import MappingProxyType

import datasets
import numpy as np
import pytest
from PIL import Image

import vllint
from support.media import image_bytes
from support.rows import by_hand, chat, write_jsonl

SOUND, SPARE_MARKER = chat("Hi"), chat("<image>Hi")
WIDE = (6000, 28)  # too narrow for the processor, which shows that the picture was seen


def found(data, **options):
    result = vllint.scan(data, model="qwen3-vl", **options)
    return result.rows, [(one.row, one.rule) for one in result.findings]


class Unsized:
    def __init__(self, error=IndexError, failing=(2,)):
        self.error, self.failing = error, failing

    def __getitem__(self, index):
        if index >= 50:
            raise IndexError(index)
        if index in self.failing:
            raise self.error
        return SPARE_MARKER if index == 49 else SOUND


class Sized(Unsized):
    def __len__(self):
        return 50


class Listed(Sized, Sequence):
    pass


@pytest.mark.parametrize("kind", [Unsized, Sized, Listed])
@pytest.mark.parametrize("error", [IndexError, StopIteration, KeyError, FileNotFoundError])
def test_a_row_that_raises_is_a_finding_and_not_the_end(kind, error):
    assert found(kind(error)) == (50, [(2, "invalid-row"), (49, "marker-count")])


def test_a_dataset_that_always_raises_or_a_fault_of_the_machine_ends_the_scan():
    with pytest.raises(vllint.VllintError, match="every row, first KeyError"):
        found(Sized(KeyError, range(50)))
    with pytest.raises(vllint.VllintError, match="row 2"):
        found(Sized(OSError(errno.EIO, "Input/output error")))


def test_a_transform_gives_the_rows():
    def converse(batch):
        return {"messages": [chat(text)["messages"] for text in batch["q"]]}

    dataset = datasets.Dataset.from_dict({"q": ["Hi", "<image>Hi"]})
    assert found(dataset.with_transform(converse)) == (2, [(1, "marker-count")])
    dataset.set_transform(converse)
    assert found(dataset) == (2, [(1, "marker-count")])


def test_a_format_hides_columns():
    dataset = datasets.Dataset.from_list([SOUND | by_hand(5, grids=[[1, 4, 4]])])
    assert found(dataset.with_format("numpy", columns=["messages"])) == (1, [])
    assert found(dataset.with_format("numpy", columns=["messages"], output_all_columns=True))[1] == [(0, "token-drift")]


def test_streams_of_pillow_images():
    def rows():
        yield from (chat("<image>Hi", images=[Image.new("RGB", size)]) for size in ((64, 64), WIDE))

    mapped = datasets.Dataset.from_list([SPARE_MARKER] * 2).to_iterable_dataset()
    mapped = mapped.map(lambda _, index: {"image": Image.new("RGB", WIDE if index else (64, 64))}, with_indices=True)
    for stream in (datasets.IterableDataset.from_generator(rows), mapped):
        assert found(stream) == (2, [(1, "media-geometry")])


def test_a_stream_leaves_its_files_undecoded_and_is_not_changed():
    rows = [chat("<image>Hi", images=[{"bytes": data, "path": None}]) for data in (b"no", image_bytes(*WIDE))]
    stream = datasets.Dataset.from_list(rows).cast_column("images", [datasets.Image()]).to_iterable_dataset()
    assert found(stream) == (2, [(0, "unreadable-media"), (1, "media-geometry")])
    assert stream.features["images"].feature.decode


def test_any_iterable_of_paths(tmp_path):
    paths = [write_jsonl(tmp_path / name, [SOUND]) for name in ("a.jsonl", "b.jsonl")]
    for data in (tmp_path.glob("*.jsonl"), set(paths), map(str, paths), dict.fromkeys(paths).keys()):
        assert found(data) == (2, [])
    assert found([SOUND], eval=tmp_path.glob("*.jsonl"))[1] == [(0, "eval-overlap")]
    for nothing in (tmp_path.glob("*.parquet"), 7):
        with pytest.raises(vllint.VllintError):
            found(nothing)


def test_mappings_within_a_row():
    assert found([{"messages": tuple(map(MappingProxyType, SPARE_MARKER["messages"]))}]) == (1, [(0, "marker-count")])


def makers():
    import torch

    return [
        lambda *shape: np.zeros(shape, np.float16),
        lambda *shape: torch.zeros(shape, dtype=torch.uint8),
        lambda *shape: torch.zeros(shape, dtype=torch.bfloat16),
        lambda *shape: torch.zeros(shape, requires_grad=True),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["hf", "trl", "swift", "llamafactory", "verl", "unsloth"])
def test_tensors_anywhere_in_a_row(trainer, tmp_path):
    for make in makers():
        stored = [by_hand(4, grids=[[1, 4, 4]], pixel_values=one) for one in (make(16, 6), [make(16, 6)], make(15, 6))]
        options = {"trainer": trainer, "extend_select": ["quality"], "write_baseline": None}
        assert [one for one in found(stored, **options)[1] if one[1] == "invalid-grid"] == [(2, "invalid-grid")]
        extras = {"weights": make(3), "features": {"deep": [make(2, 2, 2)]}, "score": make()}
        plain = [chat("<image>Hi", images=[Image.new("RGB", (64, 64))]), SPARE_MARKER]
        assert found([row | extras for row in plain], trainer=trainer) == found(plain, trainer=trainer)


@pytest.mark.slow
def test_pictures_as_tensors_are_not_checked():
    for make in makers():
        rows = [chat("<image>Hi", images=[make(3, 8, 8)]), chat("<image>Hi", image=make(3, 8, 8))]
        rows.append(chat([{"type": "image", "image": make(3, 8, 8)}, {"type": "text", "text": "Hi"}]))
        rows.append(chat("<image><image>Hi", images=make(2, 3, 8, 8)))
        result = vllint.scan(rows, model="qwen3-vl")
        assert result.findings == [] and {one.rows for one in result.not_checked if one.rule == "missing-media"} == {4}


@pytest.mark.slow
def test_torch_datasets():
    from torch.utils import data

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter([SOUND, SPARE_MARKER])

        def __len__(self):
            return 2

    for dataset in (Stream(), data.Subset(Sized(), [0, 49]), data.DataLoader([SOUND, SPARE_MARKER], batch_size=None)):
        assert found(dataset) == (2, [(1, "marker-count")])
