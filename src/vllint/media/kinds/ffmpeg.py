"""Opens a video or an audio file with PyAV, so that only the file itself is ever read."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

from vllint.core.retries import MachineError
from vllint.media.kinds.base import DamageError

if TYPE_CHECKING:
    from av.container import InputContainer

# Playlists and concat scripts are left out: FFmpeg would open the files and URLs that they name.
_CONTAINERS = (
    "mov,matroska,avi,flv,mpeg,mpegts,mpegvideo,m4v,ogg,asf,gif,apng,ivf,nut,mxf,dv,rm,yuv4mpegpipe,"
    "h264,hevc,jpeg_pipe,png_pipe,webp_pipe,"
    "wav,w64,aiff,au,caf,nistsphere,flac,mp3,aac,ac3,eac3,amr,wv,ape"
)
_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_AMPLE_MEMORY = 2**29


class Nameless:
    """A file without its name, so that a decoder goes by the content and sees no pattern in the path."""

    def __init__(self, file: BinaryIO) -> None:
        self._read, self.tell, self._seek = file.read, file.tell, file.seek

    def read(self, size: int) -> bytes:
        try:
            return self._read(size)
        except (OSError, MachineError):
            return b""  # the file raises it when it is closed

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1  # a damaged index points anywhere; the decoder would print the exception


def open_container(file: BinaryIO) -> "InputContainer":
    import av

    # Before version 19, a title that is not UTF-8 raises without this option. From then on, the option does.
    leniency: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    container: InputContainer = av.open(Nameless(file), "r", container_options=_OPTIONS, **leniency)
    return container


@contextmanager
def demuxed(file: BinaryIO, noun: str) -> Iterator["InputContainer"]:
    """Open a container. What FFmpeg raises during its use becomes a DamageError, unless the machine is at fault."""
    import av

    file.seek(0)
    try:
        with open_container(file) as container:
            yield container
    except av.FFmpegError as error:
        if error.errno == errno.EAGAIN:  # it could not start its threads
            raise
        if error.errno == errno.ENOMEM:  # a damaged header also asks for too much; this raises if memory is short
            bytes(_AMPLE_MEMORY)
        raise DamageError(f"is not {noun} that FFmpeg reads: {error.strerror}") from error
