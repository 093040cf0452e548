"""How trainers load audio: the number of samples that each library gives, and a video's audio track."""

import math
from array import array
from collections.abc import Callable
from dataclasses import replace

from vllint.data.dialects.sample import MediaRef, Slot, Text
from vllint.measure.trainer.conversation import Reading
from vllint.media.kinds.audio import resampled_by_ffmpeg
from vllint.media.kinds.base import AudioInfo
from vllint.models.families.base import Family, Layout

Loader = Callable[[AudioInfo, int], int]  # gives a clip's samples at this rate
OF_VIDEO = ("of a video", True)  # an item's options: it is the audio track of the video before it
PADDED = ("padded", True)  # the row has a longer clip


def by_torchcodec(sound: AudioInfo, rate: int) -> int:
    return resampled_by_ffmpeg(sound, rate)


def by_torchaudio(sound: AudioInfo, rate: int) -> int:
    """torchaudio rounds the number of samples up, in single precision."""
    return math.ceil(array("f", [sound.from_time_zero * rate / sound.rate])[0])


def by_librosa(sound: AudioInfo, rate: int) -> int:
    samples, own_rate = sound.by_libsndfile or sound[:2]
    return math.ceil(samples * (rate / own_rate))


LOADERS: tuple[Loader, ...] = (by_torchcodec, by_torchaudio, by_librosa)


def loaded(sound: AudioInfo, loader: Loader, rate: int, matters: Callable[[int], int]) -> int:
    """The number of samples at `rate`. FFmpeg's resampler is slow, so an estimate serves if `matters` agrees."""
    if sound.rate in (0, rate) and loader is not by_librosa:
        return sound.from_time_zero
    if loader is by_torchcodec and not sound.delay and not sound.early:
        near = -(-sound.samples * rate // sound.rate)
        if matters(near - 1) == matters(near + 1):
            return near
    return loader(sound, rate) if sound.rate else sound.samples


def add_audio_tracks(reading: Reading) -> None:
    """Add a slot after each video for its audio track."""

    def with_track(part: Text | Slot) -> list[Text | Slot]:
        if isinstance(part, Text) or part.kind != "video" or part.ref is None:
            return [part]
        return [part, replace(part, kind="audio", ref=MediaRef("audio", part.ref.value, part.ref.at), is_merged=True)]

    sample = reading.sample
    if (
        any(slot.kind == "video" for _, slot in sample.slots)
        and not sample.spare
        and len(sample.refs) == len(sample.slots)
    ):
        turns = [turn.with_parts([new for part in turn.parts for new in with_track(part)]) for turn in sample.turns]
        reading.sample = sample.with_turns(turns, [], sample.tools)


def with_merged_audio(reading: Reading, layouts: list[Layout], family: Family) -> list[Layout]:
    """Merge the layout of each audio track into its video's, in order."""
    placed = list(zip((slot for _, slot in reading.sample.slots), layouts, strict=True))
    sounds = iter([layout for slot, layout in placed if slot.is_merged])

    def with_audio(video: Layout) -> Layout:
        return family.with_audio(video, sound) if (sound := next(sounds, None)) and sound.runs else video

    return [with_audio(one) if slot.kind == "video" else one for slot, one in placed if not slot.is_merged]
