"""What a row's sounds depend on besides their own files: the videos that they come from, and each other."""

from vllint.core.findings import Failure
from vllint.measure.row import ChatRow
from vllint.measure.trainer.audio import OF_VIDEO, PADDED
from vllint.media.kinds.audio import NO_TRACK
from vllint.models.families.base import Layout

_SILENCE = Layout(None, (), "")
_WAY_ROUND = "Give it a silent track, or train without the sound of videos."


def note_sounds(row: ChatRow) -> None:
    """Once the items are opened, and before they are laid out."""
    trainer = row.context.trainer
    for video, item in zip(row.items, row.items[1:], strict=False) if trainer.media.uses_audio_in_video else ():
        if item.kind == "audio" and video.kind == "video" and video.ref and item.ref and video.ref.at == item.ref.at:
            item.options += (OF_VIDEO,)
            if video.info is None:  # its own finding says why
                item.info, item.failure, item.layout = None, None, _SILENCE
            elif video.info.fps is None:
                item.failure = Failure("library", "is a list of frames, which has no sound", "Give a video file.")
            elif item.failure is NO_TRACK and trainer.media.accepts_silent_videos:
                item.failure, item.layout = None, _SILENCE
            elif item.failure is NO_TRACK:
                item.failure = Failure(
                    "library", f"is not there: the file {NO_TRACK.reason}, which {trainer.title} needs", _WAY_ROUND
                )
    audio_encoder = trainer.media.processor.audio_encoder
    if audio_encoder is not None and audio_encoder.pads_to_longest:
        heard = [(item, item.info.sound) for item in row.items if item.info and item.info.sound]
        for (item, _), is_padded in zip(heard, trainer.media.padded_audio([sound for _, sound in heard]), strict=True):
            item.options += (PADDED,) * is_padded
