"""A row that is too long is offered a pixel limit only where pixels decide its tokens."""

import pytest

from record_pairs import folders
from support.media import write_image
from support.rows import chat, write_jsonl


@pytest.mark.parametrize(("family", "is_offered"), [("gemma4", False), ("pixtral", True)])
def test_no_thumbnail_is_offered_for_a_few_tokens(vllint, scan, here, reference_data, family, is_offered):
    # Gemma 4 scales this picture and its thumbnail to the same budget, but their rounded shapes give other counts.
    model, flags = folders.build(family, reference_data / "checkpoints", here), ("--trainer", "llamafactory")
    data = write_jsonl(here / "rows.jsonl", [chat("<image>q", "a cat", images=[write_image(here, "660x400.png")])])
    [line] = vllint("count", data, "--model", model, *flags).lines
    [finding] = scan(data, *flags, "--max-length", line["length"] - 1, model=model).findings
    assert ("--max-pixels" in finding["message"]) is is_offered


def test_a_first_picture_with_a_size_of_its_own(scan, here, tiny):
    free = {"type": "image", "image": write_image(here, "448x512.png")}
    parts = [free | {"resized_height": 64, "resized_width": 64}, free, {"type": "text", "text": "Hm?"}]
    row = {"messages": [{"role": "user", "content": parts}, {"role": "assistant", "content": "A cat."}]}
    found = scan([row], "--trainer", "qwen-vl-utils", "--max-length", 200, model=tiny("qwen3-vl")).findings
    [finding] = [one for one in found if one["rule"] == "truncated-media"]
    assert "--max-pixels" in finding["message"]
