from vllint.measure.row import AnyRow, Item
from vllint.rules.base import Example, Results, Rule, chat_row
from vllint.rules.media import about


def check(item: Item, row: AnyRow) -> Results:
    info = item.info
    if info is None or not info.fps or item.failure:
        return ()
    trainer = row.context.trainer
    if (reached := trainer.media.frames_reached(info)) >= info.frames:
        return ()
    header = f"only {info.stated_frames:,} of its {info.frames:,} frames" if info.stated_frames else "no frame count"
    reason = (
        f"has a header that states {header}, so {trainer.title} sees only the first {reached:,} frames: "
        f"{reached / info.fps:.1f} of {info.frames / info.fps:.1f} seconds"
    )
    return [about(row, item, reason)._replace(expected=info.frames, actual=reached)]


_GIVEN = "the clip has 200 frames"

RULE = Rule(
    name="partial-media",
    severity="warning",
    summary="The trainer samples only the start of a clip",
    doc="""
    The answer is about the whole clip, and the model never sees the rest. LLaMA-Factory 0.9.5 samples by the frame
    count in a video's header. WebM, MKV, MPEG-TS and fragmented MP4 state none, and it then takes the first
    `video_maxlen` frames (128), whatever `video_fps` says. A header that states too few frames ends the clip early too.
    Audio that is longer than the model takes is an `unread-data` warning.
    """,
    remedy="Save it as a plain MP4, whose header counts the frames: ffmpeg -i IN OUT.mp4",
    failing=Example(chat_row("<video>What happens?", images=[], videos=["clip.mkv"]), "--trainer llamafactory", _GIVEN),
    passing=Example(chat_row("<video>What happens?", images=[], videos=["clip.mp4"]), "--trainer llamafactory", _GIVEN),
    media=check,
)
