"""Reads the size of a HEIC or HEIF image from its boxes. Neither Pillow nor every FFmpeg reads the format."""

import io
import struct
from collections.abc import Iterator

from vllint.media.kinds.base import DamageError, MediaFile, MediaInfo
from vllint.media.kinds.video_outline import boxes

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_IMAGE_TYPES = (b"hvc1", b"av01", b"jpeg", b"grid", b"iovl", b"iden")
_AIDS = (b"thmb", b"auxl")  # references that make an item a thumbnail, or a plane of alpha or depth
_LARGEST_META = 2**24
_Box = tuple[bytes | int, bytes]  # its name and its content


def brands_of(head: bytes) -> bytes:
    return head[8 : int.from_bytes(head[:4])] if head[4:8] == b"ftyp" else b""


def is_heif(head: bytes) -> bool:
    return any(brand in brands_of(head) for brand in _BRANDS)


def read_heif(file: MediaFile) -> MediaInfo:
    with file.stream() as stream:
        top = {box.name: box for box in boxes(stream, 0, file.size) if box.name in (b"meta", b"mdat")}
    if b"mdat" not in top or any(box.stop > file.size for box in top.values()):
        raise DamageError("is cut short")
    try:
        _, start, stop = top[b"meta"]
        meta = dict(_children(file.read(min(stop - start, _LARGEST_META), start)[4:]))
        images = _images(meta)
        width, height = _shown_size(_properties(meta[b"iprp"], min(images)))
    except (LookupError, ValueError, ZeroDivisionError, struct.error) as error:
        raise DamageError("is HEIC with a damaged header") from error
    return MediaInfo(width, height, "HEIC", animated=len(images) > 1, flaw="heif")


def _children(data: bytes) -> Iterator[_Box]:
    return ((name, data[start:stop]) for name, start, stop in boxes(io.BytesIO(data), 0, len(data)))


def _images(meta: dict[bytes | int, bytes]) -> set[int]:
    """The ids of the items that stand by themselves. A box's first byte is its version, which widens its numbers."""
    items, listing = set(), meta[b"iinf"]
    for _, info in _children(listing[8 if listing[0] else 6 :]):
        number, _, kind = struct.unpack_from(">IH4s" if info[0] > 2 else ">HH4s", info, 4)
        is_hidden = info[3] & 1
        if kind in _IMAGE_TYPES and not is_hidden:
            items.add(number)
    references = meta.get(b"iref", bytes(4))
    code = "I" if references[0] else "H"
    for name, reference in _children(references[4:]):
        source, count = struct.unpack_from(f">{code}H", reference)
        if name in _AIDS:
            items.discard(source)
        elif name == b"dimg":  # the tiles of a grid
            items.difference_update(struct.unpack_from(f">{code}H{count}{code}", reference)[2:])
    return items


def _properties(described: bytes, item: int) -> list[_Box]:
    parts = dict(_children(described))
    listed, table = list(_children(parts[b"ipco"])), parts[b"ipma"]
    header = struct.Struct(">IB" if table[0] else ">HB")
    code, mask = ("H", 0x7FFF) if table[3] & 1 else ("B", 0x7F)
    position = 8
    while True:
        number, count = header.unpack_from(table, position)
        places = struct.Struct(f">{count}{code}")
        if number == item:
            indices = (place & mask for place in places.unpack_from(table, position + header.size))
            return [listed[place - 1] for place in indices if place]
        position += header.size + places.size


def _shown_size(properties: list[_Box]) -> tuple[int, int]:
    """The size after cropping and rotation, which every decoder applies in the order that the file lists."""
    width, height = struct.unpack_from(">II", dict(properties)[b"ispe"], 4)
    for name, content in properties:
        if name == b"clap":
            across, across_by, down, down_by = struct.unpack_from(">4I", content)
            width, height = round(across / across_by), round(down / down_by)
        elif name == b"irot" and content[0] & 1:
            width, height = height, width
    if not width or not height:
        raise ValueError
    return width, height
