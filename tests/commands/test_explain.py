import io

import pytest

from support.media import write_image
from support.processors import load, random_model
from support.rows import by_hand, chat, drifted, tokenized, write_jsonl
from support.training import chat_batch, step, stored_batch, truncated
from vllint.commands.explain.known import KNOWN
from vllint.rules import RULES

MISMATCH = "ValueError: Image features and image tokens do not match: tokens: {}, features {}"


@pytest.mark.parametrize(
    ("text", "numbers", "cause"),
    [
        (MISMATCH.format(1035, 1152), (1035, 1152), "truncation"),
        (MISMATCH.format(0, 391), (0, 391), "no-marker"),
        (MISMATCH.format(108, 54), (108, 54), "repeated-marker"),
        (MISMATCH.format(575, 576), (575, 576), "config"),
        (MISMATCH.format(575, 576 * 4096), (575, 576), "config"),
        (MISMATCH.format(1247, 748), (1247, 748), "setting"),
        ("Video features and video tokens do not match, tokens: 180, features: 225", (180, 225), "frame-counts"),
        ("Videos features and video tokens do not match: tokens:\n  tensor(226), features 224", (226, 224), "drift"),
        ("Function IndexPutBackward0 returned an invalid gradient at index 1 - got [225, 2560] but expected shape "
         "compatible with [224, 2560]", (225, 224), "drift"),
        ("got [225, 2560] but expected [224, 2560]", (225, 224), "drift"),
        ("shape mismatch: value tensor of shape [1152, 3584] cannot be broadcast to indexing result of shape "
         "[1035, 3584]", (1035, 1152), "truncation"),
        ("shape mismatch: value tensor of shape [3, 641] cannot be broadcast to indexing result of shape [3, 512]",
         (512, 641), "truncation"),
        ("Mismatch in `image` token count between text and `input_ids`. Got ids=[9, 1009] and text=[9, 3577]",
         (1009, 3577), "truncation"),
        ("The shape of the mask [7387] at index 0 does not match the shape of the indexed tensor [1] at index 0",
         (7387, 1), "generation-cache"),
        ("The shape of the mask [301] at index 0 does not match the shape of the indexed tensor [300] at index 0",
         (301, 300), "misaligned-columns"),
        ("OSError: image file is truncated (12 bytes not processed)", (None, None), "unreadable-media"),
    ],
)  # fmt: skip
def test_wordings(vllint, text, numbers, cause):
    report = vllint("explain", f"Traceback (most recent call last):\n[rank3]: {text}\n", "--format", "json").json
    assert ((report["tokens"], report["features"]), report["causes"][0]["name"]) == (numbers, cause)


PROCESSORS = [
    ("Prompt contained 2 image tokens but received 1 images.", (2, 1)),
    ("The number of images in the text [1, 2] and images  [1, 1] should be the same.", (2, 1)),
    ("passed. Found [0] <image> tokens and [1] images per sample.", (0, 1)),
    ("should be the same as the number of images passed. Found 3 <image> tokens and 2 images.", (3, 2)),
    ("passed. Found total 2 <|audio|> tokens and 1 audio inputs.", (2, 1)),
    ("We detected 1 tokens in the text but no images/videos were passed", (1, 0)),
    ("Found 2 placeholders across the batch, but have 1 flattened images.", (2, 1)),
    ("The number of image tokens in each text ([2]) should be the same as the number of provided images per batch "
     "([1]).", (2, 1)),
    ("the number of `video` inputs: found 2 placeholder(s) in `text` but received 1 input(s).", (2, 1)),
    ("Number of <|img|> tokens in text (2) does not match the number of images (1).", (2, 1)),
    ("The number of audio tokens is 2 while the number of audio given to the model is 1.", (2, 1)),
    ("Number of image placeholders in the prompt does not match the number of images.", (None, None)),
]  # fmt: skip


@pytest.mark.parametrize(("text", "numbers"), PROCESSORS)
def test_the_count_errors_of_the_processors(vllint, text, numbers):
    """As transformers 5.6 to 5.27 word them."""
    report = vllint("explain", f"ValueError: {text}", "--format", "json").json
    assert (report["tokens"], report["features"]) == numbers and "marker-count" in report["causes"][0]["rules"]


@pytest.mark.parametrize(
    ("text", "cause", "is_sure"),
    [
        ("image must be dict or PIL.Image, unsupported image type: <class 'str'>", "bare-path", True),
        ("ZeroDivisionError: Unsloth: All labels in your dataset are -100.", "no-labels", True),
        ("Dataset filtered, origin length: 2, filtered dataset length: 1", "deleted-rows", True),
        ("Dataset filtered, origin length: 2\nOSError: broken data stream", "damaged-media", True),
        ("Unable to handle EOF because it takes too long", "video-end", True),
        ("Watchdog caught collective operation timeout", "waiting-ranks", False),
        ("the model repeats itself and never stops", "endless-answers", False),
        ("TypeError: unhashable type: 'list'", "wrong-form", False),
        ("TypeError: cannot unpack non-iterable NoneType object", "wrong-form", False),
        ("TypeError: list indices must be integers or slices, not str", "wrong-form", False),
        ("ValueError: malformed node or string on line 1: <ast.Name object>", "wrong-form", False),
        ("KeyError: 0", "missing-column", False),
    ],
)
def test_it_is_as_sure_as_the_wording_allows(vllint, text, cause, is_sure):
    first, *others = vllint("explain", text, "--format", "json").json["causes"]
    assert first["name"] == cause and [one["in_data"] for one in others] == ([] if is_sure else [False])


def test_every_rule_that_it_names_exists():
    assert {rule for known in KNOWN for rule in known.rules} <= RULES.keys()


def test_a_general_error_leads_to_a_candidate(vllint, here):
    data = write_jsonl(here / "a.jsonl", [chat("Why?"), chat(None), chat("How?")])
    result = vllint("explain", "AttributeError: 'NoneType' object has no attribute 'count'", data, "--format", "json")
    assert result.status == 1 and [(row["row"], row["fit"]) for row in result.json["rows"]] == [(1, "candidate")]


def test_it_says_when_the_data_is_not_the_cause(vllint):
    assert "The data is not the cause" in vllint("explain", "The shape of the mask [7387] … [1]").out
    assert "not in the data" in " ".join(vllint("explain", MISMATCH.format(225, 224)).out.split())
    assert vllint("explain", "CUDA is not available").status == 2


@pytest.mark.parametrize("arguments", [["-", "data.jsonl"], ["data.jsonl"]])
def test_from_stdin_and_from_a_larger_batch(vllint, here, monkeypatch, arguments):
    write_jsonl(here / "data.jsonl", [by_hand(pads, grids=[[1, 4, 4]]) for pads in (4, 3, 5)])
    monkeypatch.setattr("sys.stdin", io.StringIO(MISMATCH.format(801, 800)))
    result = vllint("explain", *arguments)
    assert result.status == 1 and "data.jsonl:3" in result.out and result.out.count("data.jsonl:") == 1


@pytest.mark.parametrize("family", ["qwen2.5-vl", "qwen3-vl"])
def test_a_real_error_leads_to_its_row(vllint, tmp_path, tiny, family):
    folder, processor = tiny(family), load(tiny(family))
    small, middle, large = (
        chat("<image>", images=[write_image(tmp_path, f"{side}x{side}.png")]) for side in (64, 160, 448)
    )
    stored = tokenized(processor, middle, tmp_path)
    rows = [small, stored, drifted(stored, {0: 2}), large, chat("<image><|image_pad|>", images=small["images"])]
    data = write_jsonl(tmp_path / "data.jsonl", rows)
    for index in (2, 3, 4):
        with pytest.raises((ValueError, RuntimeError)) as raised:
            batch = (stored_batch if index == 2 else chat_batch)(processor, rows[index], tmp_path)
            step(random_model(folder), truncated(batch, 120))
        found = vllint("explain", raised.value, data, "--model", folder, "--max-length", 120, "--format", "json").json
        assert [(one["row"], one["fit"]) for one in found["rows"]] == [(index, "exact")]
        if index == 3:
            assert "a length limit of 120 would" in vllint("explain", raised.value, data, "--model", folder).out


@pytest.mark.parametrize(
    ("error", "rows"),
    [
        ("PIL.UnidentifiedImageError: cannot identify image file '/mnt/data/b-32x32.png'", [2]),
        ("ValueError: The number of images does not match the number of <image> tokens in "
         "[{'role': 'user', 'content': \"It's a <image><image> pair\"}].", [1]),
        ("pyarrow.lib.ArrowInvalid: JSON parse error: Column(/id) changed from number to string in row 3", [3]),
        ("torch.OutOfMemoryError: CUDA out of memory.", [3, 2, 0]),
    ],
    ids=["a file", "a row", "a type", "memory"],
)  # fmt: skip
def test_it_names_the_row_that_the_error_points_to(vllint, here, error, rows):
    images = [write_image(here, name) for name in ("a-32x32.png", "b-32x32.png", "640x480.png")]
    texts = ("<image>Hi", "It's a <image><image> pair", "<image>What is in it?", "<image>Hi", "<image><image>Two")
    data = [chat(text, images=[images[at]], id=1) for text, at in zip(texts, (0, 0, 1, 2, 0), strict=True)]
    data[3]["id"] = "a"
    result = vllint("explain", error, write_jsonl(here / "a.jsonl", data), "-m", "qwen3-vl", "--format", "json")
    assert [row["row"] for row in result.json["rows"]] == rows
