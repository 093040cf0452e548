"""Reads overlap where each must be waited for, and no folder is listed again and again."""

import os
import threading
import time

import pytest

from support.media import write_image
from support.rows import chat


@pytest.fixture
def slow(monkeypatch):
    """Makes a function of `os` wait, and gives the thread and path of each call."""

    def delay(name, suffix):
        calls, real = [], getattr(os, name)

        def waiting(path, *rest, **options):
            if str(path).endswith(suffix):
                calls.append((threading.get_ident(), path))
                time.sleep(0.005)
            return real(path, *rest, **options)

        monkeypatch.setattr(os, name, waiting)
        return calls

    return delay


@pytest.mark.parametrize(("rows_an_image", "text_rows"), [(1, 0), (5, 0), (20, 0), (1, 30)])
def test_reads_overlap(scan, tmp_path, slow, rows_an_image, text_rows):
    names = [write_image(tmp_path, f"{index}-64x64.png") for index in range(40)]
    rows = [row for name in names for row in [chat("a")] * text_rows + [chat("<image>", images=[name])] * rows_an_image]
    rows.append(chat("<image>", images=["absent.png"]))
    expected = scan(rows, "-j1")
    opened = slow("open", "64.png")
    assert scan(rows, "-j1") == expected
    assert len(opened) == len(names)
    assert sum(thread == threading.get_ident() for thread, _ in opened) <= 4  # those that show it to be slow


def test_a_folder_with_many_missing_files_is_listed_once(scan, tmp_path, slow):
    (tmp_path / "photos").mkdir()
    write_image(tmp_path / "photos", "A-64x64.png")
    rows = [chat("<image>", images=[f"photos/{name}-64x64.png"]) for name in (*range(200), "a")]
    slow("open", "64.png")
    listings = slow("scandir", "photos")
    result = scan(rows, "-j1")
    assert result.rules == ["missing-media"] * 201 and "another letter case" in result.findings[-1]["message"]
    assert len(listings) <= 2  # for its names, and for the folders in it
