"""ms-swift's grounding `objects`. The expected lengths and outcomes are those of ms-swift 4.6.0."""

import json
from pathlib import Path

import pytest

from support.grounding import IMAGES, grounded_rows, outcomes, real_outcomes
from support.media import write_image
from support.projects import write
from support.rows import chat, write_jsonl

SWIFT = ("--trainer", "swift")
OBJECTS = {"ref": ["the hill"], "bbox": [[10, 20, 200, 300]]}


@pytest.fixture(autouse=True)
def media(here):
    for name in IMAGES:
        write_image(here, name)


def row(objects=OBJECTS, answer="<bbox>", question="<image>Find <ref-object>", images=IMAGES[:1], **more):
    return chat(question, answer, images=list(images), objects=objects, **more)


def told(result):
    return [(one["rule"], one["severity"], one["row"]) for one in result.findings if one["rule"] != "box-range"]


@pytest.mark.parametrize(
    "objects",
    [
        json.dumps([{"caption": "the hill", "bbox": [[10, 20, 200, 300]]}]), json.dumps(OBJECTS), [OBJECTS], [], {}, "",
        {"ref": ["the hill"]}, {"bbox": None}, {"bbox": [1, 2, 3, 4]}, {"bbox": [[1, 2, 3]]},
        {"bbox": [[1, None, 3, 4]]},
    ],
)  # fmt: skip
def test_forms_that_the_loader_deletes(scan, objects):
    result = scan([row(objects)] * 3, *SWIFT)
    assert [one["row"] for one in result.findings if one["rule"] == "dropped-row"] == [0, 1, 2]
    assert result.status == 1


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"image_id": [1]}, "image_id"), ({"image_id": [-2]}, "image_id"), ({"image_id": 1}, "image_id"),
        ({"bbox": [["1", "2", "3", "4"]]}, "bbox"), ({"bbox": [[1, None]]}, "bbox"), ({"ref": 7}, "ref"),
    ],
)  # fmt: skip
def test_forms_that_the_template_raises_on(scan, changes, key):
    found = [one for one in scan([row(OBJECTS | changes)], *SWIFT).findings if one["rule"] == "trainer-crash"]
    assert [(one["severity"], one["field"]) for one in found] == [("error", f"objects.{key}")]


def test_an_image_id_is_not_looked_at_where_no_size_is_needed(scan):
    rows = [row({"ref": ["a"], "bbox": [[0.1, 0.2, 0.5, 0.9]], "bbox_type": "norm1", "image_id": [4]})]
    assert scan(rows, *SWIFT).errors == []
    assert "trainer-crash" in scan(rows, *SWIFT, model="qwen2.5-vl").errors


def test_tags_and_objects_that_do_not_pair_up(scan, fix):
    sound = [row(), row(None, "<bbox>1, 2, 30, 40</bbox>", "<image>Where?"), row(OBJECTS, "A hill.", "<image>What?")]
    spare = [row(answer="<bbox><bbox>"), row(answer="<ref-object><bbox>"), row(None, question="<image>Where?")]
    unused = row(OBJECTS | {"bbox": [[10, 20, 200, 300]] * 2})
    rows = [*sound, *spare, unused] * 3  # from the second time on, each shares its structure
    rules = ("marker-count",) * 3 + ("unread-data",)
    expected = [(rule, "warning", start + at) for start in (3, 10, 17) for at, rule in enumerate(rules)]
    assert told(scan(rows, *SWIFT)) == expected
    assert fix(rows, *SWIFT, "--unsafe")[0] == rows


def test_only_rejected_response_inherits_the_objects(scan):
    assert told(scan([row(rejected_response="Not <bbox>")], *SWIFT)) == []
    other = chat("<image>Find it", "Not <bbox>")["messages"]
    rows = [row(rejected_messages=other, rejected_images=IMAGES[:1])]
    assert told(scan(rows, *SWIFT)) == [("marker-count", "warning", 0)]
    assert told(scan([rows[0] | {"rejected_objects": OBJECTS}], *SWIFT)) == []


def test_boxes_that_take_a_row_past_its_limit(scan, tiny):
    rows = [row(), row(OBJECTS | {"bbox": OBJECTS["bbox"] * 50}, "<bbox>" * 50)]
    result = scan(rows, *SWIFT, "--max-length", "1000", model=tiny("qwen3-vl"))
    assert (told(result), result.unchecked) == ([("dropped-row", "warning", 1)], {})


def counted_rows():
    two = {"ref": ["a", "b"], "bbox": [[600, 9, 5, 300], [1200, 40]], "image_id": [0, 1]}
    return [
        row(),
        row(answer="<bbox><bbox>"),
        row(two, "<bbox> and <bbox>", "<image><image><ref-object>, <ref-object>", IMAGES[:2]),
        row(question="Find <ref-object>", images=()),
    ]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.parquet"])
@pytest.mark.parametrize(
    ("family", "lengths"), [("qwen2.5-vl", [437, 440, 936, 44]), ("qwen3-vl", [335, 338, 741, 33])]
)
def test_lengths(vllint, reference_data, name, family, lengths):
    write(name, counted_rows())
    assert outcomes(vllint, name, *SWIFT, "--model", reference_data / "processors" / family) == lengths


def test_an_export_holds_the_objects_as_the_loader_leaves_them(vllint, tiny):
    import datasets

    write("a.jsonl", [row({"category": [3], "bbox": [[200, 300, 10, 20], [5, 6]], "ref": ["a"]}, "<bbox><bbox>")])
    Path("train.yaml").write_text(f"model: {tiny('qwen3-vl')}\ndataset: a.jsonl\n")
    assert vllint("export", "--train-config", "train.yaml", "-o", "cache").status == 0
    (saved,) = datasets.load_from_disk("cache/train")
    assert saved["objects"] == {"ref": ["a"], "bbox": [[10, 20, 200, 300], [5, 6]]}


@pytest.mark.slow
def test_seeded_rows_against_the_real_one(vllint, python_of, reference_data):
    runs = []
    variants = [("qwen2.5-vl", "legacy", {}), ("qwen3-vl", "legacy", {}), ("qwen2-vl", "new", {"norm_bbox": "none"})]
    variants += [("qwen2.5-vl", "new", {"norm_bbox": "norm1000"}), ("qwen2.5-vl", "legacy", {"max_pixels": 50000})]
    for seed, (family, form, options) in enumerate(variants * 2):
        path = write_jsonl(Path(f"{seed}.jsonl"), grounded_rows(seed, 120, is_wild=seed < len(variants)))
        name = family.replace(".", "_").replace("-", "_")
        run = {"model": str(reference_data / "processors" / family), "type": name, "template": name}
        runs.append(run | {"path": str(path), "format": form, "options": options})
    for run, real in zip(runs, real_outcomes(python_of("swift"), runs), strict=True):
        config = {"model": run["model"], "model_type": run["type"], "template": run["template"], **run["options"]}
        config |= {"dataset": [run["path"]], "ENV": {"QWENVL_BBOX_FORMAT": run["format"]}}
        Path("train.yaml").write_text(json.dumps(config))
        ours = outcomes(vllint, "--train-config", "train.yaml")
        assert ours == [None if own is None and type(one) is int else one for own, one in zip(ours, real, strict=True)]
        assert ours.count(None) < len(ours) / 6 and {"deleted", "raises"} < set(real)
