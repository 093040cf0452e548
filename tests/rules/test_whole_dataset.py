import datasets
import pytest

from support.media import write_image
from support.processors import load
from support.rows import by_hand, chat, drifted, tokenized, write_jsonl

SIZES = ["640x480.png", "800x600.png", "500x900.png", "700x700.png", "1024x400.png", "640x360.png", "90x90.png"]


@pytest.fixture
def cache(tmp_path, tiny):
    def made_with(family="qwen3-vl", least=4096, most=100_352):
        size = {"shortest_edge": least, "longest_edge": most}
        rows = (chat("<image>", images=[write_image(tmp_path, name)]) for name in SIZES)
        return [tokenized(load(tiny(family)), row, tmp_path, size=size) for row in rows]

    return made_with


@pytest.mark.parametrize("most", [100_352, 77_777, 2_000_000])
@pytest.mark.parametrize("with_grids", [True, False])
def test_a_pixel_limit_replaces_the_row_findings(scan, fix, tiny, cache, with_grids, most):
    rows = [{key: row[key] for key in row if with_grids or "grid" not in key} for row in cache(most=most)]
    flags = ["--max-pixels", 200_000]
    (finding,) = scan(rows, *flags, model=tiny("qwen3-vl")).findings
    assert (finding["rule"], finding["row"], finding["field"]) == ("setting-mismatch", None, "--max-pixels")
    assert scan(rows, "--max-pixels", finding["actual"], model=tiny("qwen3-vl")).findings == []
    assert fix(rows, *flags, "--unsafe", model=tiny("qwen3-vl"))[0] == rows


def test_another_model(scan, tiny, cache):
    (finding,) = scan(cache("qwen2.5-vl", 3136, 12_845_056), model=tiny("qwen3-vl")).findings
    assert (finding["rule"], finding["actual"]) == ("setting-mismatch", "qwen2.5-vl")


def test_too_few_rows_or_a_contradiction_leave_the_row_findings(scan, tiny, cache):
    assert scan(cache()[:4], model=tiny("qwen3-vl")).rules == ["stale-grid"] * 4
    assert scan(cache() + cache(most=512 * 1024)[:1], model=tiny("qwen3-vl")).rules == ["stale-grid"] * 6


def test_drift_from_a_rows_own_grid_is_still_reported(scan, tiny, cache):
    rows = cache()
    result = scan([drifted(rows[0], {0: 1}), *rows[1:]], model=tiny("qwen3-vl"))
    assert result.rules == ["setting-mismatch", "token-drift"] and result.json["summary"]["errors"] == 2


def test_a_guess_never_makes_it_an_error(scan, tmp_path):
    rows = [by_hand(4, grids=[[1, 4, 4]], images=[write_image(tmp_path, "640x640.png")])] * 6
    result = scan(rows, model=None)
    assert (result.status, result.rules) == (0, ["stale-grid"] * 6)


def test_a_media_root(scan, fix, tmp_path):
    (tmp_path / "pictures").mkdir()
    rows = [chat("<image>", images=[write_image(tmp_path / "pictures", name)]) for name in SIZES]
    rows.append(chat("<image>", images=["nowhere.png"]))
    result = scan(rows)
    assert result.rules == ["setting-mismatch", "missing-media"]
    assert result.findings[0]["actual"] == str(tmp_path / "pictures")
    assert fix(rows)[0] == rows


FILLER = [chat("x" * 2000, images=[])] * 5500
TYPED = [{"type": "text", "text": "Hi"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows",
    [
        [chat(TYPED, "123")],
        [chat("Hi", id="1"), chat("Hi", id=2)],
        [*FILLER, chat("Hi", images=[], source="web")],
        [*FILLER, chat("<image>", images=["a.png"])],
        [chat("<image>", images=["a.png"], source="web"), *FILLER],
        [chat("Hi", score=1), chat("Hi", score=1.5), chat("Hi", score=None)],
    ],
    ids=["content", "id", "late column", "late list", "early", "numbers"],
)
def test_mixed_schema_is_what_datasets_chokes_on(scan, tmp_path, rows):
    path = write_jsonl(tmp_path / "data.jsonl", rows)
    try:
        loaded = datasets.Dataset.from_json(str(path), cache_dir=str(tmp_path / "cache"))
        intact = all(loaded[index][key] == value for index in (0, -1) for key, value in rows[index].items())
    except datasets.exceptions.DatasetGenerationError:
        intact = False
    assert scan(path, "--no-media").rules == ([] if intact else ["mixed-schema"])
