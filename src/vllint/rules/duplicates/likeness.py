"""Tell by their pixels whether one image is a resized or re-encoded copy of another.

Resizing and encoding leave a little noise at every edge. Other words, or another object, leave much in one place.
"""

from typing import Any

import numpy as np
from PIL import Image

from vllint.media.pixels import Reduced

LONGEST_SIDE = 2048  # at which images are compared
_TILE = 6
_PEAK_TO_NOISE, _LEAST_PEAK = 2.6, 4  # the latter in levels of 255
_PEAK_TO_CONTRAST, _NOISE_TO_CONTRAST = 0.45, 0.3
_MOST_TINT, _ROUGH = 14, 2


def is_copy(first: Reduced, second: Reduced) -> bool:
    width, height = map(min, first.size, second.size)
    scale = min(LONGEST_SIDE / max(width, height), 1)
    size = max(round(width * scale), 4 * _TILE), max(round(height * scale), 4 * _TILE)
    if _tint(first, second, (size[0] // 8, size[1] // 8)) > _MOST_TINT:  # first, since it is the cheapest
        return False
    are_alike, noise = _compared(*(one.upright(*size, "L", Image.Resampling.BICUBIC) for one in (first, second)))
    if not are_alike and noise > _ROUGH and first.size != second.size:  # as when pixels were dropped, not averaged
        are_alike, _ = _compared(*(one.upright(*size, "L", Image.Resampling.NEAREST) for one in (first, second)))
    return are_alike


def _compared(*greys: Image.Image) -> tuple[bool, float]:
    """Whether they differ only by noise, and the noise. Halving takes the finest detail out of both in the same way."""
    half = greys[0].width // 2, greys[0].height // 2
    left, right = (np.asarray(grey.resize(half, Image.Resampling.BILINEAR), np.float32) for grey in greys)
    peaks = _by_tile(np.maximum, np.abs(_unexplained(left - right, (left + right) / 2)))
    contrasts = np.maximum(*(_by_tile(np.maximum, grey) - _by_tile(np.minimum, grey) for grey in (left, right)))
    at_edges = contrasts >= contrasts.max() / 4
    low, high = np.quantile(peaks[at_edges], (0.25, 0.75))
    noise = min(high, 5 * low + 1)  # on a sparse page, what differs may be half of all that there is
    are_alike = (
        peaks.max() <= _PEAK_TO_NOISE * noise + _LEAST_PEAK
        and (peaks / (contrasts + 30)).max() <= _PEAK_TO_CONTRAST
        and np.quantile((peaks / (contrasts + 10))[at_edges], 0.75) <= _NOISE_TO_CONTRAST
    )
    return bool(are_alike), float(high)


def _unexplained(difference: Any, image: Any) -> Any:
    """The difference, less what a blur, a sharpening or a shift of under a pixel accounts for."""
    padded = np.pad(image, 1, "edge")
    neighbours = (padded[1:-1, 2:], padded[1:-1, :-2], padded[2:, 1:-1], padded[:-2, 1:-1])
    slopes = np.stack(neighbours).reshape(len(neighbours), -1)
    slopes -= image.ravel()
    # Not by matrix products, for which BLAS starts threads of its own.
    products = np.einsum("ik,jk->ij", slopes, slopes) + np.eye(len(slopes))
    weights = np.linalg.solve(products, np.einsum("ik,k->i", slopes, difference.ravel())).clip(-0.5, 0.5)
    return difference - np.einsum("i,ik->k", weights.astype(np.float32), slopes).reshape(difference.shape)


def _by_tile(combine: Any, values: Any) -> Any:
    for _ in range(2):
        padded = np.pad(values, ((0, -len(values) % _TILE), (0, 0)), "edge")
        values = combine.reduce(padded.reshape(-1, _TILE, values.shape[1]), axis=1).T
    return values


def _tint(first: Reduced, second: Reduced, size: tuple[int, int]) -> float:
    """The largest difference in colour. Codecs keep that only coarsely."""
    small = (image.upright(*size, "YCbCr", Image.Resampling.BOX) for image in (first, second))
    left, right = (np.asarray(image, np.int16) for image in small)
    return float(np.abs(left - right)[..., 1:].max())
