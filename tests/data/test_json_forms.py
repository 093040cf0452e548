"""The same rows give the same findings in every JSON form, and `fix` touches only what it repairs."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.rows import by_hand, chat
from vllint.data.containers import base, json_scanner, json_text, open_file

GRID = [[1, 4, 4]]


def rows(pads):
    return [chat('é "[{" \\'), by_hand(pads, grids=GRID, note="猫 🙂"), by_hand(4, grids=GRID, score=float("nan"))]


def lines(rows, end="\n", **options):
    return "".join(json.dumps(row, **options) + end for row in rows)


FORMS = {
    "jsonl": lambda rows: lines(rows).encode(),
    "compact": lambda rows: lines(rows, separators=(",", ":"), ensure_ascii=False).encode(),
    "crlf": lambda rows: lines(rows, "\r\n").encode(),
    "cr": lambda rows: lines(rows, "\r").encode(),
    "blank lines": lambda rows: ("\n" + lines(rows, "\n \n")).encode(),
    "no last newline": lambda rows: lines(rows).rstrip().encode(),
    "bom": lambda rows: lines(rows).encode("utf-8-sig"),
    "joined files with boms": lambda rows: b"".join(lines([row]).encode("utf-8-sig") for row in rows),
    "utf-16": lambda rows: lines(rows, "\r\n", ensure_ascii=False).encode("utf-16"),
    "utf-16 array, no bom": lambda rows: json.dumps(rows, ensure_ascii=False).encode("utf-16-be"),
    "array": lambda rows: json.dumps(rows).encode(),
    "array, a row a line": lambda rows: ("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n").encode(),
    "indented array": lambda rows: json.dumps(rows, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    "wrapped": lambda rows: json.dumps({"version": [1], "data": rows, "more": {"a": []}}, indent=1).encode(),
    "wrapped, on one line": lambda rows: json.dumps({"annotations": rows}).encode(),
    "indented objects": lambda rows: lines(rows, indent=4).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_scan_and_fix(vllint, scan, tmp_path, form):
    path = tmp_path / "data.JSON"
    path.write_bytes(FORMS[form](rows(5)))
    result = scan(path, "--ignore", "file-encoding")
    assert [(one["rule"], one["row"]) for one in result.findings] == [("token-drift", 1)]
    assert result.json["summary"]["rows"] == 3
    assert vllint("fix", path, "--in-place").status == 0
    assert path.read_bytes() == FORMS[form](rows(4))


@pytest.mark.parametrize("position", [0, 1, 2, 3])
@pytest.mark.parametrize(
    "form", ["jsonl", "no last newline", "array", "indented array", "indented objects", "wrapped", "utf-16"]
)
def test_quarantine_keeps_the_form(vllint, scan, tmp_path, form, position):
    good, bad = rows(4)[:2] * 2, [chat("<image>"), chat("<video>")]
    path, aside = tmp_path / "data.json", tmp_path / "bad.json"
    path.write_bytes(FORMS[form](good[:position] + bad + good[position:]))
    assert vllint("fix", path, "--in-place", "--quarantine", aside).status == 0
    assert path.read_bytes() == FORMS[form](good)
    assert [record.value for record in records(aside)] == bad


def records(path):
    return [record for batch in open_file(str(path), 2**20).all_batches() for record in batch.records]


def test_rows_skip_blank_lines_and_lines_do_not(scan, tmp_path):
    path = tmp_path / "data.jsonl"
    path.write_bytes(FORMS["blank lines"](rows(5)))
    assert [(one["row"], one["line"]) for one in scan(path, "--ignore", "file-encoding").findings] == [(1, 4)]
    path.write_bytes(FORMS["array, a row a line"](rows(5)))
    assert [(one["row"], one["line"]) for one in scan(path, "--ignore", "file-encoding").findings] == [(1, 3)]


@pytest.mark.parametrize(
    "line",
    [
        b'{"messages": [{"role": "us',
        b"\xff\xfe\xfd",
        b"[1, 2]",
        b"[log] text",
        b"null",
        b"{}",
        b"{",
        b"[" * 100_000,
        b"9" * 5000,
    ],
    ids=lambda line: repr(line[:12]),
)
@pytest.mark.parametrize("position", [0, 1])
def test_a_bad_line_never_takes_the_next(scan, tmp_path, line, position):
    content = [json.dumps(by_hand(5, grids=GRID)).encode()] * 2
    content.insert(position, line)
    (tmp_path / "data.jsonl").write_bytes(b"\n".join(content))
    assert scan(tmp_path / "data.jsonl").rules == ["token-drift"] * position + ["invalid-row"] + ["token-drift"] * (
        2 - position
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [("[R, R", "cut short"), ("[R, R,]", "comma after"), ("[R R]", "no comma"), ("[R,, R]", "comma with"),
     ("[R, {oops}, R]", "not JSON"), ("[R, R] x", "more text"), ("[R, 3, R]", "a number")],
)  # fmt: skip
def test_a_broken_array_is_an_error_and_its_rows_are_checked(scan, tmp_path, text, words):
    (tmp_path / "data.json").write_text(text.replace("R", json.dumps(by_hand(5, grids=GRID))))
    result = scan(tmp_path / "data.json")
    assert sorted(result.rules) == ["invalid-row", "token-drift", "token-drift"]
    assert words in result.findings[result.rules.index("invalid-row")]["message"]


@pytest.mark.parametrize("form", ["jsonl", "array"])
def test_a_row_past_the_size_limit_is_passed_over(scan, tmp_path, monkeypatch, form):
    monkeypatch.setattr(json_scanner, "CHUNK", 100)
    (tmp_path / "data.json").write_bytes(FORMS[form]([chat("x" * 5000), by_hand(5, grids=GRID)]))
    assert scan(tmp_path / "data.json", "--max-row-bytes", 2000).rules == ["invalid-row", "token-drift"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**40), 2**40) | st.text('ab"\\[]{},\n é', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"}', max_size=2), inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.text('ab"', max_size=2), VALUES, max_size=4)


@pytest.mark.slow
@given(st.lists(OBJECTS, max_size=5), st.sampled_from([None, 1]), st.integers(1, 9))
def test_an_array_reads_as_json_does_at_any_buffer_size(tmp_path, monkeypatch, values, indent, chunk):
    monkeypatch.setattr(json_scanner, "CHUNK", chunk)
    (tmp_path / "data.json").write_text(json.dumps(values, indent=indent))
    assert [(record.value, record.error) for record in records(tmp_path / "data.json")] == [
        (one, None) for one in values
    ]


@given(st.text('[]{}",:\\ \n1a', max_size=40), st.integers(1, 9))
def test_any_text_is_read_to_its_end(tmp_path, monkeypatch, text, chunk):
    monkeypatch.setattr(json_scanner, "CHUNK", chunk)
    (tmp_path / "data.json").write_text(text)
    places = [(record.start, record.stop) for record in records(tmp_path / "data.json") if record.start != base.NOWHERE]
    assert places == sorted(places) and all(0 <= start < stop <= len(text) for start, stop in places)


@given(OBJECTS, VALUES, st.sampled_from([None, 2]))
def test_a_patch_reads_back_as_the_new_value(old, value, indent):
    old = old | {"changed": [1, "two"]}
    new = old | {"changed": value}
    assert json.loads(json_text.patch(json.dumps(old, indent=indent).encode(), old, new)) == new


def test_a_repair_keeps_the_text_of_every_other_value(vllint, tmp_path):
    def line(pads):
        odd = r'{"z": 123456789012345678901234567890 ,"f":1.10e0, "s":"\u00e9 é\/", "z": -0.0, '
        return (odd + json.dumps(by_hand(pads, grids=GRID))[1:] + " \r\n").encode()

    (tmp_path / "data.jsonl").write_bytes(line(5))
    assert vllint("fix", tmp_path / "data.jsonl", "--in-place").status == 0
    assert (tmp_path / "data.jsonl").read_bytes() == line(4)
