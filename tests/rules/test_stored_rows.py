import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.media import exif, image_bytes, write_image, write_video
from support.processors import load
from support.rows import END, IMAGE, START, VIDEO, by_hand, chat, drifted, run_starts, tokenized

GRID = [1, 16, 16]  # a 256x256 image under qwen3-vl


def replaced(row, key, at, value):
    return row | {key: [*row[key][:at], value, *row[key][at + 1 :]]}


def test_the_finding_names_the_run(scan):
    (finding,) = scan([by_hand(225, grids=[[1, 28, 32]])]).findings
    assert (finding["field"], finding["expected"], finding["actual"]) == ("input_ids[4:229]", 224, 225)
    assert finding["message"].startswith("image 0 has 225 placeholder tokens, but its grid 1x28x32 gives 224")


@pytest.mark.parametrize(
    ("ids", "rules"),
    [
        ([START, IMAGE, IMAGE], ["broken-span"]),
        ([1, START], ["broken-span"]),
        ([START, *[IMAGE] * 4, 7], ["broken-span"]),
        ([*[IMAGE] * 4, END], ["broken-span"]),
        ([7, *[IMAGE] * 4, 7], ["broken-span"]),
        ([START, IMAGE, IMAGE, 7, IMAGE, IMAGE, END], ["broken-span"]),
        ([START, IMAGE, IMAGE, VIDEO, IMAGE, END], ["broken-span"]),
        ([START, *[IMAGE] * 4, END, 7, IMAGE], ["broken-span"]),
        ([START, *[IMAGE] * 4, END, END], ["broken-span"]),
        ([START, *[IMAGE] * 3, END, 7, IMAGE], ["token-drift", "broken-span"]),
        ([START, END], ["token-drift"]),
        ([START, IMAGE, END], ["token-drift"]),
        ([7, 8], ["invalid-grid"]),
        ([START, *[IMAGE] * 4, END] * 2, ["invalid-grid"]),
        ([[START, *[IMAGE] * 4, END]], []),
    ],
)
def test_span_shapes(scan, ids, rules):
    assert scan([{"input_ids": ids, "image_grid_thw": [[1, 4, 4]]}]).errors == rules


@pytest.mark.parametrize(
    "grids", [[[1, 3, 4]], [[1, 0, 4]], [[2, 4, 2]], [[1, 4]], "1x4x4", [[1.0, 4.0, 4.0]], [[1, -4, -4]]]
)
def test_impossible_grids(scan, grids):
    assert scan([by_hand(4, grids=grids)]).errors == ["invalid-grid"]


@pytest.mark.parametrize("grids", [[1, 4, 4], [[1, 4, 4]], [[[1, 4, 4]]]])
def test_grid_shapes(scan, grids):
    assert scan([by_hand(4, grids=grids, video_grid_thw=None, videos=[])]).findings == []


def test_a_stale_grid_is_a_warning_when_the_pixels_are_stored(scan, tmp_path):
    row = by_hand(4, grids=[[1, 4, 4]], images=[write_image(tmp_path, "256x256.png")])
    assert scan([row]).errors == ["stale-grid"]
    with_pixels = scan([row | {"pixel_values": [[0.5]] * 16}])
    assert (with_pixels.status, with_pixels.rules) == (0, ["stale-grid"])
    assert "invalid-grid" in scan([row | {"pixel_values": [[0.5]] * 12}]).errors


def test_a_grid_made_without_the_exif_turn_is_a_warning(scan, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(image_bytes(512, 256, "JPEG", exif=exif(6)))
    assert scan([by_hand(128, grids=[[1, 32, 16]], images=["photo.jpg"])]).findings == []
    result = scan([by_hand(128, grids=[[1, 16, 32]], images=["photo.jpg"])])
    assert (result.status, result.rules) == (0, ["stale-grid"])


def test_columns_that_do_not_line_up(scan):
    row = by_hand(4, grids=[[1, 4, 4]])
    damaged = [
        row | {"labels": row["labels"][1:]},
        row | {"labels": [*row["labels"][1:], -100]},
        row | {"position_ids": [list(range(5))] * 3},
        replaced(row, "attention_mask", 5, 0),
        replaced(row, "mm_token_type_ids", 5, 0),
        replaced(row, "mm_token_type_ids", 0, 1),
        replaced(row, "labels", 0, None),
    ]
    assert scan(damaged).errors == ["misaligned-columns"] * len(damaged)


def test_what_can_not_be_compared_is_not_passed(scan, tmp_path):
    assert "token-drift" in scan([by_hand(5)]).unchecked
    row = by_hand(65, grids=[GRID], images=["absent.png"])
    closed = scan([row], "--no-media")
    assert closed.rules == ["token-drift"]
    assert {"stale-grid", "missing-media", "unreadable-media", "media-geometry"} <= set(closed.unchecked)


def test_a_guessed_model(scan, tmp_path):
    image = write_image(tmp_path, "640x480.png")
    as_qwen2 = scan([by_hand(391, grids=[[1, 34, 46]], images=[image])], model=None)
    assert as_qwen2.findings == [] and "qwen2.5-vl" in as_qwen2.err
    for row in (by_hand(20, grids=[[1, 8, 10]], images=[image]), by_hand(20, images=[image])):
        result = scan([row], model=None)
        assert result.status == 0 and len(result.findings) == 1 and "qwen3-vl" in result.err
    drift = scan([by_hand(21, grids=[[1, 8, 10]], images=[image])], model=None).findings[0]
    assert (drift["rule"], drift["severity"], drift["fix"]) == ("token-drift", "error", "safe")
    other_ids = scan([{"input_ids": [5, 9, 9, 9, 9, 6], "image_grid_thw": [[1, 4, 4]]}], model=None)
    assert other_ids.status == 0 and "token-drift" in other_ids.unchecked


@pytest.mark.parametrize("per_frame", [True, False])
def test_a_guess_takes_either_video_layout(scan, per_frame):
    spans = [7, START, *[VIDEO] * 4, END] * 3 if per_frame else [START, *[VIDEO] * 12, END]
    row = {"input_ids": spans, "video_grid_thw": [[3, 4, 4]]}
    assert scan([row], model=None).errors == []
    assert scan([row], model="qwen2.5-vl" if per_frame else "qwen3-vl").status == 1


def test_a_rollout_with_a_sampled_pad(scan):
    prompt = by_hand(4)["input_ids"]
    assert scan([{"prompt_ids": prompt, "response_ids": [7, IMAGE]}]).errors == ["broken-span"]
    text = "<|vision_start|><|image_pad|><|vision_end|>"
    assert scan([{"prompt": text, "response": "a <|image_pad|>"}]).errors == ["broken-span"]


def test_rendered_text(scan, fix, tmp_path):
    def row(pads):
        return {"text": f"é<|vision_start|>{'<|image_pad|>' * pads}<|vision_end|>Hi", "images": ["256x256.png"]}

    write_image(tmp_path, "256x256.png")
    assert scan([row(64), row(1)]).findings == []
    assert fix([row(65), row(63)])[0] == [row(64)] * 2


@pytest.fixture
def two_videos(tmp_path, tiny, needs_ffmpeg):
    videos = [write_video(tmp_path / "a.mp4", 30), write_video(tmp_path / "b.mp4", 20)]
    return tokenized(load(tiny("qwen3-vl")), chat("<video><video>Hm?", videos=videos), tmp_path)


@pytest.mark.parametrize("with_grids", [True, False])
def test_qwen3_video_frame_by_frame(scan, fix, tiny, two_videos, with_grids):
    assert [grid[0] for grid in two_videos["video_grid_thw"]] == [3, 2]
    clean = {key: value for key, value in two_videos.items() if with_grids or key != "video_grid_thw"}
    damaged = drifted(clean, {1: 1, 4: -1})
    messages = [finding["message"][:16] for finding in scan([clean, damaged], model=tiny("qwen3-vl")).findings]
    assert messages == ["run 1 of video 0", "run 1 of video 1"]
    assert fix([damaged], model=tiny("qwen3-vl"))[0] == [clean]


def test_qwen3_videos_with_each_others_frame_counts(scan, tiny, two_videos):
    swapped = two_videos | {"video_grid_thw": two_videos["video_grid_thw"][::-1]}
    assert scan([swapped], "--no-media", model=tiny("qwen3-vl")).errors == ["broken-span"]


def test_qwen3_video_cut_between_frames(scan, tiny, two_videos):
    cut = {"input_ids": two_videos["input_ids"][: run_starts(two_videos)[-1] - 1]}
    result = scan([cut | {"video_grid_thw": two_videos["video_grid_thw"]}], model=tiny("qwen3-vl"))
    assert result.errors == ["broken-span"] and result.findings[0]["fix"] is None


@pytest.mark.parametrize("as_text", [True, False])
def test_qwen3_video_with_the_outer_pair_of_some_versions(scan, tiny, as_text):
    frames = "".join(f"<{second}.0 seconds><|vision_start|>{'<|video_pad|>' * 4}<|vision_end|>" for second in range(3))
    text = f"Hi<|vision_start|>{frames}<|vision_end|>" * 2
    row = {"text": text} if as_text else {"input_ids": load(tiny("qwen3-vl")).tokenizer.encode(text)}
    result = scan([row | {"video_grid_thw": [[3, 4, 4]] * 2}], model=tiny("qwen3-vl"))
    assert result.errors == [] and "token-drift" not in result.unchecked


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.sampled_from([0, 1, 4, -100, 2**70, 1.5, START, END, IMAGE, VIDEO, "", "<image>", "a.png", "user"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["role", "content", "type", "text", "image", "path", "width"]), inner, max_size=3
        )
    ),
    max_leaves=8,
)
KEYS = (
    "input_ids labels attention_mask mm_token_type_ids position_ids image_grid_thw video_grid_thw pixel_values images "
    "videos messages text tools system length prompt_lens cu_seqlens seq_lens loss_mask width height second_per_grid_ts"
)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(st.booleans(), st.dictionaries(st.sampled_from(KEYS.split()), JUNK, max_size=3)),
        min_size=8,
        max_size=8,
    ),
    st.lists(st.sampled_from([START, END, IMAGE, IMAGE, VIDEO, 7]), min_size=1, max_size=14),
    st.sampled_from([None, "qwen3-vl", "qwen2-vl"]),
)
def test_no_row_crashes_a_scan_or_a_fix(fix, changes, ids, model):
    rows = [
        (by_hand(5, grids=[[1, 4, 4]]) if stored else chat("<image>", "<video>")) | junk for stored, junk in changes
    ]
    rows.append({"input_ids": ids, "image_grid_thw": [[1, 2, 2]], "video_grid_thw": [[2, 2, 2]]})
    written, result = fix(rows, "--unsafe", "--max-length", 14, model=model)
    assert len(written) == len(rows)
    failing = {finding["row"] for finding in result.findings if finding["severity"] == "error"} - {None}
    assert all(written[index] == rows[index] for index in failing)
