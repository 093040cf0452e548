"""A scan stops counting once a row surely fits. It must find the same rows over the limit as a whole count does."""

import pytest

from record_pairs import folders
from support.marks import crossed
from support.media import write_image
from support.rows import chat, write_jsonl

MODELS = ("qwen3-vl", "gemma3n", "llava", "pixtral", "internvl")
TRAINERS = ("hf", "llamafactory", "swift")


@pytest.mark.parametrize(("family", "trainer"), crossed(MODELS, TRAINERS))
def test_rows_just_over_the_limit(vllint, scan, tiny, here, family, trainer):
    model = tiny(family) if family.startswith("qwen") else folders.build(family, None, here)
    images = [write_image(here, "64x64.png")]
    # In these vocabularies each byte of "q z" is a token, which leaves a bound from the bytes no slack.
    rows = [
        chat(f"<image>q{' z' * 9}", "q" + " the cat" * words + " z" * 40 + "q" * letters, images=images)
        for words in (0, 3, 12)
        for letters in range(60)
    ]
    data, flags = write_jsonl(here / "rows.jsonl", rows), ("--trainer", trainer, "-j1")
    lengths = [line["length"] for line in vllint("count", data, "--model", model, *flags).lines]
    limit = lengths[40]
    over = [row for row, length in enumerate(lengths) if length > limit]
    assert all(limit + 1 in lengths[start : start + 60] for start in (0, 60, 120))
    found = scan(data, *flags, "--max-length", limit, model=model).findings
    assert sorted({one["row"] for one in found if one["expected"] == limit}) == over
