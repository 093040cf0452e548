"""Counts a video's frames and rate by demuxing it, since headers give 0 frames for mkv and too many after a trim.

The packets are counted as torchcodec counts them, since that is what the processor decodes with.
"""

from typing import TYPE_CHECKING

from vllint.media.kinds.base import MAX_PIXELS, DamageError, Flaw, MediaFile, MediaInfo, Modality, oversized
from vllint.media.kinds.ffmpeg import demuxed
from vllint.media.kinds.video_outline import outline

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

# As PyAV names their decoders.
_NEW_CODECS = ("av1", "libdav1d", "libaom-av1", "vvc", "evc", "libxevd", "apv")


def read_video(media: MediaFile, decode: bool) -> MediaInfo:
    with media.stream() as file:
        cut, rotated = outline(file, media.head, media.size)
        if cut:
            raise DamageError("is cut short")
        with demuxed(file, "a video") as container:
            return _demux(container, rotated, decode)


def _demux(container: "InputContainer", rotated: bool, decode: bool) -> MediaInfo:
    import av

    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream):
        raise DamageError("has no video stream")
    if stream.codec_context is None:
        raise DamageError("uses a codec that FFmpeg has no decoder for")
    width, height, time_base = stream.codec_context.width, stream.codec_context.height, stream.time_base
    if width * height > MAX_PIXELS:
        raise oversized(f"is {width}x{height}")
    seconds = float(stream.duration * time_base) if stream.duration is not None and time_base else None
    stated = (stream.frames, seconds, float(stream.average_rate) if stream.average_rate else None)
    frames, hidden, begin, end, key_frames = 0, 0, 0, 0, list[int]()
    checks_seeking = decode and container.format.name == "mpegts"
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise DamageError("is cut short or damaged")
        if decode and any(frame.is_corrupt for frame in packet.decode()):
            raise DamageError(f"is damaged near frame {frames}")
        if packet.size and packet.is_discard:
            hidden += 1
        elif packet.size:
            shown = packet.pts if packet.pts is not None else packet.dts
            if shown is None:
                raise DamageError("has frames without timestamps; put the stream in a container such as mp4")
            until = shown + (packet.duration or 0)
            begin, end = (min(begin, shown), max(end, until)) if frames else (shown, until)
            frames += 1
            if checks_seeking and packet.is_keyframe:
                key_frames.append(shown)
    if not (frames and width and height and time_base):
        raise DamageError("has no frames")
    # Keep this order of operations: a last-digit difference in fps can change the frames sampled.
    first, last = (float(ticks) * time_base.numerator / time_base.denominator for ticks in (begin, end))
    fps = frames / (last - first) if last > first else float(stream.base_rate or 24)
    if rotated:
        width, height = height, width
    info = MediaInfo(width, height, stream.codec_context.name, frames, fps, rotated, False, *stated)
    seconds = last - first if last > first else frames / fps
    return info._replace(seconds=seconds, hidden_frames=hidden, flaw=_flaw(container, stream, key_frames))


def _flaw(container: "InputContainer", stream: "VideoStream", key_frames: list[int]) -> Flaw:
    if any(_is_missed(container, stream, one) for one in key_frames):
        return "seeking"
    if stream.codec_context.name in _NEW_CODECS:
        return "new codec"
    has_length = stream.frames or (container.duration and stream.average_rate)
    return "" if has_length and container.format.name != "gif" else "no length"  # FFmpeg 4.1 does not measure a GIF


def _is_missed(container: "InputContainer", stream: "VideoStream", key_frame: int) -> bool:
    """Whether a seek misses a key frame. MPEG-TS has no index, and with reordered frames torchcodec lands late."""
    container.seek(key_frame, stream=stream)
    first = next((packet for packet in container.demux(stream) if packet.is_keyframe), None)
    return first is None or first.pts is None or first.pts > key_frame


MODALITY = Modality(
    marker="<video>",
    noun="a video",
    columns=("videos", "video", "video_paths", "video_path"),
    part_types=("video", "video_url"),
    suffixes=("mp4", "mkv", "webm", "avi", "mov"),
    read=read_video,
    near_names=r"vid(eo)?s?|clips?",
    frames="image",
    grid_key="video_grid_thw",
    pixel_key="pixel_values_videos",
    token_type=2,
    pixel_setting="video_max_pixels",
)
