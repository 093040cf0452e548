"""What a row's audio depends on besides its own files: the videos that it comes from, and the row's other clips."""

from itertools import compress, pairwise

from vllint.core.findings import Failure
from vllint.measure.row import ChatRow, Item
from vllint.measure.trainer.audio import OF_VIDEO, PADDED
from vllint.measure.trainer.base import Trainer
from vllint.media.kinds.audio import NO_TRACK
from vllint.models.families.base import Layout

_SILENCE = Layout(None, (), "")
_WAY_ROUND = "Give it a silent track, or train without the sound of videos."


def note_audio(row: ChatRow) -> None:
    """Set the options of a row's audio items, after they are opened and before they are laid out."""
    media = row.context.trainer.media
    if media.uses_audio_in_video:
        for video, item in pairwise(row.items):
            if (video.kind, item.kind) == ("video", "audio") and video.ref and item.ref and video.ref.at == item.ref.at:
                _note_track(item, video, row.context.trainer)
    if media.processor.audio_encoder is not None and media.processor.audio_encoder.pads_to_longest:
        clips = [(item, item.info.audio) for item in row.items if item.info and item.info.audio]
        for item, _ in compress(clips, media.padded_audio([audio for _, audio in clips])):
            item.options += (PADDED,)


def _note_track(item: Item, video: Item, trainer: Trainer) -> None:
    item.options += (OF_VIDEO,)
    if video.info is None:  # its own finding says why
        item.info, item.failure, item.layout = None, None, _SILENCE
    elif video.info.fps is None:
        item.failure = Failure("library", "is a list of frames, which has no sound", "Give a video file.")
    elif item.failure is NO_TRACK and trainer.media.accepts_silent_videos:
        item.failure, item.layout = None, _SILENCE
    elif item.failure is NO_TRACK:
        reason = f"is not there: the file {NO_TRACK.reason}, which {trainer.title} needs"
        item.failure = Failure("library", reason, _WAY_ROUND)
