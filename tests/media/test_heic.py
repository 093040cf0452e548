"""HEIC and AVIF. Sizes and outcomes are those of pillow-heif 1.9, torchcodec 1.0 and transformers 5.19 and 5.27."""

import base64
import random
import zlib

import pytest
from PIL import Image

from support.media import write_image
from support.rows import chat
from vllint.media.kinds.base import DamageError, MediaFile
from vllint.media.kinds.heif import read_heif

# Red, stored as 320x200 and turned a quarter.
TURNED = (
    "eNpjYGCQSSupLMhIzUxmAILczDRDEDs3MzGNgYFxYW5qSSIDBChmpOQUQdkMBZnJJQxowCQzJx9siIsDAxMDI4jFeBRCA0EeUAwImIzhIipAbJGZ"
    "mZcG5oFkRYGcVLAyoJqMsmRDBiRBRpAS14pMsHK+gsySXAaoSoYHmQVFBUD6QGZBcj6QrgDqdWZkBglNACuy+cDw5++PHwwM/MwJQB0SDow8jP//"
    "gxQwg1Qwg5DNLiaHRKCkthMjI5rMAi4OnmnRK1WW7dzBkWGgABRjBhEMiklA9ewujAeLNiQ5AK0RTs7PKcpLzqkACvMysDUAhUQyiwtSIf5lBCk5"
    "AcQCBZkVmSARZg4ODiDFmVmUXwK0iUEisyAXFtyMDIysjUzMLK1AtlRmUWoaVJwvOaU4GRy+IJ/Pyk1JBEVElgbjemHFRTY/nq0ouPz/n9qU+r9W"
    "z9tfPr10qXLvhHfZm7cluOouZWDguMAgFbCYSTNXg4HBrYFhCgNrAOP8yQwMxxnYDaCerThwivMAlI0F8awA2sYGiQZfXwYtII+DgZFRCCQHdBEb"
    "xJEAa3FuJA=="
)
# Coded larger, and cropped to 333x201.
ODD = (
    "eNpjYGCQSCupLMhIzUxmAILczDRDCJuxMTe1JJEBAhQzUnKKoGyGgszkEgY0oJSZkw82wMWBgREIgYBxIYQGgiQgVs7MzEsD80CiokBOKhOUl1GW"
    "bAhi8hVkluTClDAyZhYUFQDZDzMLkvOBdBVQmTMjM0hoAliRzQeGP39//GBg4GdOAOqQcGDkYfz/H6SAGaSCGYRsdjE5JAIldZ0YGdFkFnB18Mp6"
    "Tnvlqbkuj0mKhwMkeAJEcDgkAXWwuzAeLNqQ5AC0SDg5P6coLzmnAijMy8DWABQSySwuSIV4jtEPSJwCYo3knESgFYy+UD+eBNH/gQBIM8FoIBYo"
    "yKzIBOlk5uAA2sogkVmQCwtoYNixNjIxs7YA2Vm5KYmggI7TYFwvrFht6fDsREbw//+7Hi+fkrigaKLPX/ubKwyBCrIZGK4ysD1ZLPla7AUDwzcG"
    "pjMM0gdAHtnSMJmBUZCB2wHqZSDyONCO4IAQqw0A0/NmTw=="
)
# 320x200, with a thumbnail.
THUMBNAIL = (
    "eNpjYGCQSSupLMhIzUxmAILczDRDEDs3MzGNgYEpIDe1JJEBAhQzUnKKoGyGgszkEgY0YJKZkw82xMWBgYmBEcRiKoHQQJAHFAOJPIKLyAGxRWZm"
    "XhqYB5IVBXJSwcqAajLKkg0ZUASZEIJ8BZkluQxQlYz9mQVFBUA6M7MgOR8oVgFU5szIDBRimABWZPOB4c/fHz8YGPiZE4A6JBwYeRj//wcpYAap"
    "YAYhm11MDolASW0nRkY0mQVcHDzToleqLNu5gyPDQAEoxgwiGBSTgOrZXRgPFm1IcgBaI5ycn1OUl5xTARTmZWBrAAqJZBYXpEL8ywhScgKIBQoy"
    "KzJBIswcHBxAqgzduXJEOFcO6lwtDOfKLVBoZJ326glW17IBXVt8oBPVZQwOUKyRnJNYAGWDokkDSoND/////y+gESWXWZALSxfAqGZpZGJmYWBi"
    "aWVjaQeKSGUWpaZBZflKMnKTwMkBZM6U3JREULrJ0mBcL6y4yObHsxUFl///U5tS/9fqefvLp5cuVe6d8C5787YEV92lDAwcFxikAhYzaeYC3eHW"
    "wDCFgTWAcf5kBobjDOwGUM9WHDjFeQDKxoJ4VoDcA7Kt4YfAw+X///hq/P9Vep7/8pnqz4smnG8AAK9Xmmw="
)
# Two pictures of 320x200.
TWO = (
    "eNpjYGCQSSupLMhIzUxmAILczDRDEDs3MzGNgYGxJTe1JJEBAhQzUnKKoGyGgszkEgY0YJKZkw82xMWBgYmBEcRiXAGhgSAPKAYETGJIIgwMFpmZ"
    "eWlgHkhWFMhJBSsDqskoSzZkQBFkQgjyFWSW5DJAVTLczSwoKgDS2zMLkvOBdAVQmTMjM0hoAliRzQeGP39//GBg4GdOAOqQcGDkYfz/H6SAGaSC"
    "GYRsdjE5JAIltZ0YGdFkFnBx8EyLXqmybOcOjgwDBaAYM4hgUEwCqmd3YTxYtCHJAWiNcHJ+TlFeck4FUJiXga0BKCSSWVyQCvEvI0jJCSAWKMis"
    "yASJMHNwcAApucyCXFgoAwOOpZGJmYWBCUIxMDzJTUkEhXWWBuN6YcVFNj+erSi4/P+f2pT6v1bP218+vXSpcu+Ed9mbtyW46i5lYOC4wCAVsJhJ"
    "M1eDgcGtgWEKA2sA4/zJDAzHGdgNoP6pOHCK8wCUjQXxrKCvbQBdIIYh"
)
ROW = chat("<image>What is it?", images=["a.heic"])


def unpacked(text):
    return zlib.decompress(base64.b64decode(text))


def read(data):
    return read_heif(MediaFile(data, len(data), lambda length, at: data[at : at + length]))


@pytest.fixture(autouse=True)
def picture(here):
    (here / "a.heic").write_bytes(unpacked(TURNED))


@pytest.mark.parametrize(
    ("text", "size", "is_many"),
    [(TURNED, (200, 320), False), (ODD, (333, 201), False), (THUMBNAIL, (320, 200), False), (TWO, (320, 200), True)],
    ids=["turned", "cropped", "thumbnail", "two"],
)
def test_sizes(text, size, is_many):
    info = read(unpacked(text))
    assert (info[:2], info.animated) == (size, is_many)


def test_damage_is_never_a_crash():
    data, rng, damaged = unpacked(THUMBNAIL), random.Random(0), 0
    for end in range(12, len(data), 7):
        with pytest.raises(DamageError, match="cut short"):
            read(data[:end])
    for _ in range(2000):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice((0, 1, 255))
        try:
            assert min(read(bytes(changed))[:2]) > 0
        except DamageError:
            damaged += 1
    assert damaged


@pytest.mark.parametrize(
    ("flags", "errors"),
    [
        ("", []), ("--trainer trl", []), ("--transformers 5.20", []), ("--transformers 5.19", ["trainer-crash"]),
        ("--transformers 4.57", ["unreadable-media"]), ("--trainer swift", ["unreadable-media"]),
        ("--trainer llamafactory", ["unreadable-media"]), ("--trainer qwen-vl-utils", ["unreadable-media"]),
    ],
)  # fmt: skip
def test_who_loads_it(scan, flags, errors):
    result = scan([ROW], *flags.split())
    assert result.errors == errors
    assert ("libheif" in result.unchecked.get("trainer-crash", "")) == (not errors)


def test_frames_and_files_of_several_pictures(scan, here):
    frames = chat("<video>What is it?", videos=[["a.heic", "a.heic"]])
    assert scan([frames], model="qwen2.5-vl").errors == []
    assert scan([frames], "--trainer", "swift").errors == ["unreadable-media"]
    (here / "a.heic").write_bytes(unpacked(TWO))
    assert scan([ROW]).errors == ["trainer-crash"]


def test_an_image_column_is_opened_by_pillow(scan, here):
    import datasets

    write_image(here, "64x64.bmp")
    images = [[{"bytes": (here / name).read_bytes(), "path": None}] for name in ("a.heic", "64x64.bmp")]
    rows = datasets.Dataset.from_list([chat("What is it?", images=one) for one in images])
    rows.cast_column("images", datasets.Sequence(datasets.Image())).to_parquet(here / "rows.parquet")
    found = scan(here / "rows.parquet", "--trainer", "trl").findings
    assert [(one["rule"], one["row"]) for one in found] == [("unreadable-media", 0)]


def test_a_plugin_beside_vllint_changes_nothing(scan, monkeypatch):
    flags = ("--trainer", "swift", "--decode", "--select", "unreadable-media,blank-image")
    before = scan([ROW], *flags).findings
    Image.init()
    monkeypatch.setattr(Image, "ID", ["HEIF", *Image.ID])
    monkeypatch.setitem(Image.OPEN, "HEIF", (lambda *_: Image.new("RGB", (64, 64)), None))
    assert scan([ROW], *flags).findings == before != []


@pytest.mark.slow  # the quick tests also run with the oldest Pillow
@pytest.mark.skipif(".avif" not in Image.registered_extensions(), reason="this Pillow can't write AVIF")
def test_torchvision_loads_no_avif(scan, here):
    rows = [chat("<image>What is it?", images=[write_image(here, "64x64.avif")])]
    found = [scan(rows, "--transformers", version).errors for version in ("4.57", "5.19", "5.27")]
    assert found == [[], ["trainer-crash"], []]
