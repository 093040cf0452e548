"""Counts an audio clip's samples as FFmpeg would: from the header if that is sure to be right, else by decoding.

Headers mislead for AAC, for Matroska, and for MP3 without a count of its frames.
"""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO

from vllint.core.findings import Failure
from vllint.media.kinds.audio_outline import is_whole, last_granule
from vllint.media.kinds.base import IN_MEMORY, AudioInfo, DamageError, MediaFile, MediaInfo, Modality
from vllint.media.kinds.ffmpeg import Nameless, demuxed
from vllint.media.kinds.video_outline import outline

if TYPE_CHECKING:
    from av.container import InputContainer

NO_TRACK = Failure("unreadable", "has no sound track")
_EXACT = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW", "VORBIS", "OPUS", "MPEG_LAYER_III")  # in libsndfile's words
_UNKNOWN_LENGTH = 2**62
_OPUS_RATE = 48_000  # FFmpeg's, whatever the file was made from
_HIGHEST_RATE = 2**20
_SETTLED = 4096  # samples, after which a resampler's filter is full


def read_audio(media: MediaFile, decode: bool) -> MediaInfo:
    is_stated = is_whole(media)
    with media.stream() as file:
        form, subtype, stated, has_end = _by_header(file)
        audio = None
        if stated and is_stated and has_end and subtype.startswith(_EXACT):
            audio = _of_opus(media, stated) if subtype == "OPUS" else stated
        if audio is None or decode:
            if outline(file, media.head, media.size)[0]:
                raise DamageError("is cut short")
            try:
                with demuxed(file, "audio") as container:
                    form = form or container.format.name.partition(",")[0].upper()
                    audio = _decoded(container)
            except DamageError:
                if has_end:
                    raise
                raise DamageError("is cut short") from None
    if not audio.samples:
        raise DamageError("holds no sound")
    if not 0 < audio.rate <= _HIGHEST_RATE:
        raise DamageError(f"states {audio.rate:,} samples a second")
    # libsndfile stops at the length that it expects, or where the audio ends.
    plain = stated and (min(stated.samples, math.ceil(audio.samples * stated.rate / audio.rate)), stated.rate)
    return MediaInfo(0, 0, form, seconds=audio.samples / audio.rate, audio=audio._replace(by_libsndfile=plain))


def read_waveform(value: Any) -> MediaInfo | None:
    """Describe samples that a program hands over: an array, or `datasets`' dict of an array and its rate."""
    array, rate = (value.get("array"), value.get("sampling_rate")) if isinstance(value, dict) else (value, 0)
    shape: Any = (len(array),) if isinstance(array, list) else getattr(array, "shape", ())
    if len(shape) != 1 or not isinstance(rate, int | float) or not 0 <= rate <= _HIGHEST_RATE:
        return None
    audio = AudioInfo(shape[0], int(rate))
    return MediaInfo(0, 0, IN_MEMORY, seconds=audio.samples / (audio.rate or 16_000), audio=audio)


def _by_header(file: BinaryIO) -> tuple[str, str, AudioInfo | None, bool]:
    """Read the format, the codec and the stated length. The last value is False for FLAC that ends early."""
    import soundfile

    head = file.read(12)
    # libsndfile hands an MP3 to a library that prints its complaints, and takes much else for one.
    if head[4:8] == b"ftyp" or not head.startswith((b"RIFF", b"RF64", b"FORM", b"OggS", b"fLaC", b"ID3", b"\xff")):
        return "", "", None, True
    file.seek(0)
    try:
        opened = soundfile.SoundFile(Nameless(file))
    except soundfile.SoundFileError:
        return "", "", None, True
    with opened:
        if not 0 < opened.frames < _UNKNOWN_LENGTH:
            return opened.format, "", None, True
        stated = opened.format, opened.subtype, AudioInfo(opened.frames, opened.samplerate)
        if opened.format == "FLAC":
            try:
                opened.seek(opened.frames - 1)
            except soundfile.SoundFileError:
                return (*stated, False)
        return (*stated, True)


def _of_opus(media: MediaFile, stated: AudioInfo) -> AudioInfo | None:
    """Count Opus samples at 48 kHz. libsndfile decodes at the source's rate, and so rounds the count."""
    place = media.head.find(b"OpusHead") + 10
    samples = last_granule(media) - int.from_bytes(media.head[place : place + 2], "little")
    return AudioInfo(samples, _OPUS_RATE) if samples * stated.rate // _OPUS_RATE == stated.samples else None


def _decoded(container: "InputContainer") -> AudioInfo:
    import av

    stream = container.streams.best("audio")
    if not isinstance(stream, av.AudioStream):
        raise DamageError(NO_TRACK)
    if stream.codec_context is None:
        raise DamageError("uses a codec that FFmpeg has no decoder for")
    samples = rate = delay = early = 0
    for frame in container.decode(stream):
        if not rate and frame.pts is not None and stream.time_base:
            delay = max(round((frame.pts - (stream.start_time or 0)) * stream.time_base * frame.sample_rate), 0)
            early = max(round(-frame.pts * stream.time_base * frame.sample_rate), 0)
        if rate and frame.sample_rate != rate:
            raise DamageError(f"changes from {rate:,} to {frame.sample_rate:,} samples a second")
        samples, rate = samples + frame.samples, frame.sample_rate
    return AudioInfo(samples, rate, delay=delay, early=early)


def resampled_by_ffmpeg(audio: AudioInfo, rate: int) -> int:
    """Count the samples after FFmpeg resamples. Its rounding is periodic, so a short silence stands in."""
    period = audio.rate // math.gcd(audio.rate, rate)
    samples = max(audio.samples - -audio.delay % period, 1)  # torchcodec starts where the two rates' samples meet
    skipped = max(samples - _SETTLED, 0) // period * period
    made = skipped * rate // audio.rate + _of_silence(samples - skipped, audio.rate, rate)
    return max(made - round(audio.early * rate / audio.rate), 0)


@lru_cache(maxsize=4096)
def _of_silence(samples: int, source: int, target: int) -> int:
    import av

    silence = av.AudioFrame("fltp", "mono", samples)
    silence.sample_rate = source
    silence.planes[0].update(bytes(silence.planes[0].buffer_size))
    resampler = av.AudioResampler("fltp", "mono", target)
    return sum(frame.samples for given in (silence, None) for frame in resampler.resample(given))


MODALITY = Modality(
    marker="<audio>",
    noun="audio",
    columns=("audios", "audio", "audio_paths", "audio_path"),
    part_types=("audio", "audio_url", "input_audio"),
    suffixes=("wav", "mp3", "flac", "ogg", "opus", "m4a", "aac"),
    read=read_audio,
    read_object=read_waveform,
    near_names=r"audios?|sounds?|wavs?|speech",
    block=2**16,
    is_optional=True,
    pixel_key="input_features",
    length_keys=("audio_feature_lengths", "feature_attention_mask", "input_features_mask"),
    token_type=3,
)
