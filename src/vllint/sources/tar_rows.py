"""The files of one WebDataset sample as a row, and a repaired row as those files again."""

import io
import os
from typing import Any

from vllint.sources import json_text
from vllint.sources.base import UnstorableError
from vllint.wording import first_line, quoted

IMAGE_SUFFIXES = ("jpg", "jpeg", "png", "webp", "gif", "bmp", "tif", "tiff", "avif")
VIDEO_SUFFIXES = ("mp4", "mkv", "webm", "avi", "mov")
READ_SUFFIXES = frozenset((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, "json", "txt", "text", "npy"))
_MEDIA = {"image": IMAGE_SUFFIXES, "video": VIDEO_SUFFIXES}


def suffix_of(name: str) -> str:
    return name.rpartition(".")[2].lower()


def _column(name: str) -> str:
    """000.json has none; 000.input_ids.npy has input_ids; 000.txt has txt."""
    parts = os.path.basename(name).split(".")[1:]
    return ".".join(parts[:-1]) or ("" if suffix_of(name) == "json" else suffix_of(name))


def row_of(key: str, files: dict[str, bytes]) -> tuple[Any, str | None]:
    row: dict[str, Any] = {}
    for name, data in files.items():
        if not any(suffix_of(name) in suffixes for suffixes in _MEDIA.values()):
            value, error = _decoded(name, data)
            if error is not None:
                return None, f"{quoted(name)}: {error}"
            row |= (
                {_column(name): value} if _column(name) else value if isinstance(value, dict) else {"messages": value}
            )
    for kind, suffixes in _MEDIA.items():
        media = {name: data for name, data in files.items() if suffix_of(name) in suffixes}
        if media:
            row = _with_media(row, kind, media)
    return row, None


def _decoded(name: str, data: bytes) -> tuple[Any, str | None]:
    if suffix_of(name) == "json":
        return json_text.parse(data.removeprefix(b"\xef\xbb\xbf"))
    try:
        if suffix_of(name) != "npy":
            return data.decode(), None
        import numpy as np

        array = np.load(io.BytesIO(data), allow_pickle=False)
        return array if _column(name).startswith("pixel_values") else array.tolist(), None
    except Exception as error:  # NumPy's header parser raises many types
        return None, first_line(error)


def _with_media(row: dict[str, Any], kind: str, media: dict[str, bytes]) -> dict[str, Any]:
    """The row names its files by their whole name, their own name or their ending; or else takes them in order."""
    by_name: dict[str, bytes] = {}
    for name, data in media.items():
        base = os.path.basename(name)
        by_name |= dict.fromkeys((name, base, base.partition(".")[2]), data)
    columns = [key for key in (f"{kind}s", kind) if row.get(key)]
    embedded: dict[str, Any] = _embedded(row, by_name, kind, False, 8)
    if embedded is not row:
        return embedded
    return row | {columns[0] if columns else f"{kind}s": list(media.values())}


def _embedded(value: Any, files: dict[str, bytes], kind: str, is_media: bool, depth: int) -> Any:
    if isinstance(value, str):
        return files.get(value, value) if is_media else value
    if isinstance(value, dict) and depth:
        names_media = is_media or str(value.get("type")).startswith(kind)
        inner = {
            key: _embedded(item, files, kind, (names_media and key != "type") or key.startswith(kind), depth - 1)
            for key, item in value.items()
        }
        return inner if any(inner[key] is not value[key] for key in value) else value
    if isinstance(value, list) and depth and value and not isinstance(value[0], int | float):
        items = [_embedded(item, files, kind, is_media, depth - 1) for item in value]
        return items if any(new is not old for new, old in zip(items, value, strict=True)) else value
    return value


def stored_changes(files: dict[str, bytes], seen: dict[str, Any], repaired: dict[str, Any]) -> dict[str, bytes]:
    """The new content of each file that a repair touched."""
    changed = {}
    for name, data in files.items():
        old, _ = _decoded(name, data)
        if not _column(name) and isinstance(old, dict):
            new = {key: _restored(value, seen[key], repaired[key]) for key, value in old.items()}
            is_changed = any(new[key] is not old[key] for key in old)
        else:
            column = _column(name) or "messages"
            new = _restored(old, seen[column], repaired[column])
            is_changed = new is not old
        if is_changed:
            changed[name] = _encoded(name, data, old, new)
    return changed


def _restored(stored: Any, seen: Any, repaired: Any) -> Any:
    """The repair's changes, applied to the value as it is stored: with names where `seen` has the media."""
    if repaired is seen:
        return stored
    if all(isinstance(value, dict) for value in (stored, seen, repaired)) and stored.keys() == repaired.keys():
        return {key: _restored(stored[key], seen[key], repaired[key]) for key in stored}
    if all(isinstance(value, list) for value in (stored, seen, repaired)) and len(stored) == len(seen) == len(repaired):
        return [_restored(*values) for values in zip(stored, seen, repaired, strict=True)]
    return repaired


def _encoded(name: str, data: bytes, old: Any, new: Any) -> bytes:
    if suffix_of(name) == "npy":
        import numpy as np

        output = io.BytesIO()
        np.save(output, np.array(new, dtype=np.load(io.BytesIO(data), allow_pickle=False).dtype))
        return output.getvalue()
    try:
        return (
            json_text.patch(data.removeprefix(b"\xef\xbb\xbf"), old, new)
            if suffix_of(name) == "json"
            else str(new).encode()
        )
    except TypeError as error:
        raise UnstorableError("the repair would move a file's content into the JSON") from error
