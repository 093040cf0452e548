"""A small JPEG of an image, or of a video's first frame, for the HTML report."""

import io
import warnings
from typing import Any, BinaryIO

from vllint.dialects.paths import local_path
from vllint.media.library import MediaLibrary
from vllint.modalities.base import Kind
from vllint.modalities.video import open_video
from vllint.storage import open_bytes

_SIDE = 112
_MOST_PIXELS = 2**25  # decoding more than this is not worth a thumbnail


def thumbnail(library: MediaLibrary, kind: Kind, value: Any) -> bytes | None:
    """Only for media that `library` has already found sound."""
    if isinstance(value, list):
        return thumbnail(library, "image", value[0])
    path = local_path(value)
    try:
        with open_bytes(library.locate(path) or path, 2**20) if path else io.BytesIO(library.content(value)) as file:
            return _small(kind, file)
    except Exception:  # the pixels may be damaged in any way, and the report does not depend on them
        return None


def _small(kind: Kind, file: BinaryIO) -> bytes | None:
    from PIL import Image, ImageOps

    with warnings.catch_warnings(action="ignore"):
        if kind == "video":
            with open_video(file) as container:
                picture: Any = next(container.decode(video=0)).to_image()  # type: ignore[no-untyped-call]
        else:
            picture = Image.open(file)
            picture.draft("RGB", (_SIDE, _SIDE))
        if picture.width * picture.height > _MOST_PIXELS:
            return None
        picture = ImageOps.exif_transpose(picture).convert("RGB")
    picture.thumbnail((_SIDE, _SIDE))
    output = io.BytesIO()
    picture.save(output, "JPEG", quality=70)
    return output.getvalue()
