"""Tells whether a string that names media is a path, a URL, or the encoded media themselves."""

import os
import re
from typing import Any
from urllib.parse import unquote

LONGEST_PATH = 4096
URL = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# The signatures of JPEG, PNG, GIF, WebP and AVI, mp4, and Matroska, in base64.
_BASE64 = re.compile(r"(/9j/|iVBORw0KGgo|R0lGOD|UklGR|AAAA.GZ0eX|GkXfo)[A-Za-z0-9+/\s]{32,}+={0,2}\s*\Z")


def local_path(value: Any) -> str | None:
    """The path in `value`, or None if it is a URL or holds the media itself."""
    if not isinstance(value, str):
        return None
    if "." in value[-6:] and ":" not in value:
        return value
    if len(value) > LONGEST_PATH:  # so only its start need be looked at
        return value if local_path(value[:LONGEST_PATH]) else None
    if ":" in value:
        if value.startswith("file://"):
            return unquote(value.removeprefix("file://"))
        if value.startswith("data:") or URL.match(value):
            return None
    return None if _BASE64.match(value) else value


def relative_paths(value: Any) -> list[str]:
    if isinstance(value, list):
        return [path for frame in value for path in relative_paths(frame)]
    path = local_path(value)
    return [path] if path and path[0] != os.sep and not (":" in path and os.path.isabs(path)) else []
