"""Find the copies within a crowd: images whose perceptual hashes are near.

A crowd may be ten thousand forms of one layout, so each image is compared only with its nearest few.
"""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from vllint.media import pixels
from vllint.media.analysis import digest, read_whole
from vllint.rules.duplicates.likeness import LONGEST_SIDE, is_copy

Map = Callable[[Callable[[Any], Any], list[Any]], Iterator[Any]]

_FEW = 3  # so many are all compared with each other
_SIDE, _DIMENSIONS, _SAMPLE = 64, 24, 256
_FAR = 18  # levels of 255 in a thumbnail, by which no copy differs
_COMMON_SIZES, _AT_ONCE = 3, 1024


class Crowd:
    """The images of one crowd. `each` is a `map`, which may use threads."""

    def __init__(self, paths: list[str], each: Map, folder: str) -> None:
        self._each, self._folder = each, folder
        self._decoded = lru_cache(maxsize=8)(self._decode)
        self.digests = list(self._mapped(lambda path: digest(read_whole(path)), paths))
        self._paths = dict(zip(self.digests, paths, strict=True))

    def originals(self) -> dict[int, int]:
        """Map the digest of each image that has copies to that of the largest among them."""
        names = list(self._paths)
        if len(names) < 2:
            return {}
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                joined = self._join(names, file)
        except pixels.UndecodableError:  # it was decoded before, so it has changed since
            raise OSError(0, "a picture changed while it was being read") from None
        for name in joined:
            while joined[name] in joined:
                joined[name] = joined[joined[name]]
        return joined | {original: original for original in joined.values()}

    def _join(self, names: list[int], file: Any) -> dict[int, int]:
        """Pair each copy with one larger image at most, so that a blurred copy can't tie two pages together."""
        sizes: list[tuple[int, int]] = []
        thumbnails = points = None
        if len(names) > _FEW:
            thumbnails = np.memmap(file, np.float16, "w+", shape=(len(names), _SIDE**2))
            for index, (size, thumbnail) in enumerate(self._mapped(self._thumbnail, names)):
                sizes.append(size)
                thumbnails[index] = thumbnail
            points = _projected(thumbnails)
        else:
            sizes = [self._decoded(name).size for name in names]
        left = sorted(range(len(names)), key=lambda index: (-sizes[index][0] * sizes[index][1], names[index]))
        joined: dict[int, int] = {}
        tried: set[tuple[int, int]] = set()

        def original_of(search: tuple[int, list[int]]) -> int | None:
            index, others = search
            if thumbnails is not None and min(sizes[index]) >= 4 * _SIDE:
                others = [other for other in others if np.abs(thumbnails[index] - thumbnails[other]).max() <= _FAR]
            others.sort(key=lambda other: -sizes[other][0] * sizes[other][1])  # the sharpest is the best witness
            copied = (one for one in others if is_copy(self._decoded(names[one]), self._decoded(names[index])))
            return next(copied, None)

        while len(left) > 1:  # again, since an image's nearest may all be its own smaller copies
            larger: dict[int, list[int]] = {}
            for first, second in _near_pairs(None if points is None else points[left], [sizes[one] for one in left]):
                if (pair := (left[first], left[second])) not in tried:
                    tried.add(pair)
                    larger.setdefault(pair[1], []).append(pair[0])
            originals = zip(larger, self._mapped(original_of, list(larger.items())), strict=True)
            if not (new := {names[index]: names[other] for index, other in originals if other is not None}):
                break
            joined |= new
            left = [index for index in left if names[index] not in new]
        return joined

    def _mapped(self, work: Callable[[Any], Any], items: list[Any]) -> Iterator[Any]:
        left = iter(items)
        while batch := list(islice(left, _AT_ONCE)):
            yield from self._each(work, batch)

    def _decode(self, name: int) -> pixels.Reduced:
        return pixels.reduced(read_whole(self._paths[name]), LONGEST_SIDE)

    def _thumbnail(self, name: int) -> tuple[tuple[int, int], Any]:
        image = pixels.reduced(read_whole(self._paths[name]), 8 * _SIDE)
        return image.size, np.asarray(image.upright(_SIDE, _SIDE, "F")).ravel()


def _projected(thumbnails: Any) -> Any:
    """The thumbnails, projected onto the directions in which they vary most: for forms, what is filled in."""
    sample = thumbnails[:: -(-len(thumbnails) // _SAMPLE)].astype(np.float32)
    mean = sample.mean(axis=0)
    directions = np.linalg.svd(sample - mean, full_matrices=False)[2][:_DIMENSIONS].T
    firsts = range(0, len(thumbnails), _AT_ONCE)
    return np.concatenate([(thumbnails[first : first + _AT_ONCE] - mean) @ directions for first in firsts])


def _near_pairs(points: Any, sizes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Pairs of near points, the nearest first, and each with its lower index first.

    Each common size is searched apart, since a resized page may be nearer to other resized pages than to its original.
    """
    if len(sizes) <= _FEW:
        return [(first, second) for second in range(len(sizes)) for first in range(second)]
    from scipy.spatial import KDTree

    common = {size: place for place, (size, _) in enumerate(Counter(sizes).most_common(_COMMON_SIZES))}
    classes = np.array([common.get(size, _COMMON_SIZES) for size in sizes])
    near = []
    for members in (np.flatnonzero(classes == one) for one in np.unique(classes)):
        distances, nearest = KDTree(points[members]).query(points, k=3, eps=2)
        for index, (gaps, places) in enumerate(zip(distances.tolist(), nearest.tolist(), strict=True)):
            hits = ((gap, int(members[at])) for gap, at in zip(gaps, places, strict=True) if at < len(members))
            others = [(gap, *sorted((index, other))) for gap, other in hits if other != index]
            # A copy is much nearer than the next image. Where none is, the crowd's evenness is no reason to try more.
            near += others[:1] + [one for one in others[1:2] if one[0] <= 1.2 * others[0][0]]
    return [(first, second) for _, first, second in sorted(near)]
