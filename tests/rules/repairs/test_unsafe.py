import pytest

from released.models import write_model
from support.media import write_image
from support.rows import by_hand, chat

A, B = "64x64.png", "96x64.png"
SPAN = "<|vision_start|><|image_pad|><|vision_end|>"
TEXT, PART = {"type": "text", "text": "Hm?"}, {"type": "image", "image": A}
LABELLED = by_hand(4, grids=[[1, 4, 4]])

CASES = {
    "no marker": (chat("Hm?", images=[A, B]), chat("<image><image>Hm?", images=[A, B])),
    "one marker short": (chat("See <image>.", images=[A, B]), chat("See <image><image>.", images=[A, B])),
    "marked twice": (chat("<image>Hm?<image>", images=[A]), chat("<image>Hm?", images=[A])),
    "marker in an answer": (chat("<image>", "It says <image>.", images=[A]), chat("<image>", "It says .", images=[A])),
    "media in an answer": (chat("Hm?", "<image>A cat.", images=[A]), chat("Hm?<image>", images=[A])),
    "media in the system prompt": (
        chat("Hm?", system="<image>Hi", images=[A]),
        chat("<image>Hm?", system="Hi", images=[A]),
    ),
    "typed part in an answer": (chat([TEXT], [PART, TEXT]), chat([TEXT, PART], [TEXT])),
    "typed part missing": (chat([TEXT], [TEXT], images=[A]), chat([{"type": "image"}, TEXT], [TEXT], images=[A])),
    "literal pad": (chat("<image>", "A <|image_<|image_pad|>pad|>cat.", images=[A]), chat("<image>", images=[A])),
    "span written by hand": (chat(f"See {SPAN}.", images=[A]), chat("See <image>.", images=[A])),
    "labelled pads": (
        LABELLED | {"labels": [-100] * 4 + LABELLED["input_ids"][4:8] + LABELLED["labels"][8:]},
        LABELLED,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_with_unsafe_and_only_once(scan, fix, tmp_path, name):
    for image in (A, B):
        write_image(tmp_path, image)
    damaged, clean = CASES[name]
    assert {finding["fix"] for finding in scan([damaged]).findings} == {"unsafe"}
    assert fix([damaged])[0] == [damaged]
    written, result = fix([damaged], "--unsafe")
    assert (written, result.findings) == ([clean], [])
    assert fix(written, "--unsafe")[1].json["summary"]["fixed_rows"] == 0


def test_media_that_the_template_drops_from_a_user_turn_stay_where_they_are(scan, tmp_path):
    write_model("bare-pads", tmp_path / "model")
    result = scan([chat("<video>Hm?", videos=[[A, A]])], "--select", "misplaced-marker", model=tmp_path / "model")
    assert [(finding["rule"], finding["fix"]) for finding in result.findings] == [("misplaced-marker", None)]
