"""Find images that are resized or re-encoded copies of each other.

Images with near perceptual hashes form a crowd. Within each crowd, the pixels decide.
"""

import os
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, groupby, islice
from typing import Any

import numpy as np

from vllint.media import pixels
from vllint.media.analysis import Origin, digest
from vllint.media.paths import local_path
from vllint.rules.base import NotedFile
from vllint.rules.duplicates.content import RowKey, media_values, scope_of
from vllint.rules.duplicates.crowd import Crowd
from vllint.rules.duplicates.ledger import MASK, Ledger

RowKeys = Callable[[], Iterator[tuple[int, int, int | None, RowKey]]]
Located = dict[Origin, tuple[int, int]]  # for each image, the file and the row of one of its uses

_MOST_BITS, _BLOCKS, _NEIGHBOURS = 8, 6, 3
# Hashes that differ in up to 4 bits agree on some two of six blocks; of those that differ in 6, most do.
_BLOCK_MASKS = [sum(1 << bit for bit in range(block, 64, _BLOCKS)) for block in range(_BLOCKS)]
_MASKS = [first | second for first, second in combinations(_BLOCK_MASKS, 2)]
_ODD = 0x9E3779B97F4A7C15  # a product with it spreads small numbers over 64 bits, and keeps them apart
_MOST_THREADS, _SMALL, _AT_ONCE = 8, 8, 256


def find_copies(files: Sequence[NotedFile], row_keys: RowKeys) -> dict[tuple[int, Origin], int]:
    """The digest that each image shares with its copies, by scope and origin. Images with no copy are left out."""
    scratch = files[0].scratch
    copies, images = {}, array("Q")
    for scope, look, _, _ in _images(row_keys):
        images.extend((scope, look))
    labels = crowds_of(*np.frombuffer(images, np.uint64).reshape(-1, 2).T)
    del images
    if not (labels >= 0).any():
        return {}
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with (
        Ledger(scratch) as ledger,
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        ThreadPoolExecutor(threads) as pool,
    ):
        for label, (scope, _, tag, image) in zip(labels, _images(row_keys), strict=True):
            if label >= 0:
                ledger.add(int(label) * _ODD & MASK, (scope, *image), tag, hash(image[0]) & MASK)
        _save_embedded(files, (image for _, crowd in _each_crowd(ledger) for image in crowd.items()), folder)

        def sort_out(scoped: tuple[int, Located], each: Any = map) -> dict[tuple[int, Origin], int]:
            scope, origins = scoped
            crowd = Crowd([one if isinstance(one, str) else _saved(folder, one) for one in origins], each, folder)
            originals, pairs = crowd.originals(), zip(origins, crowd.digests, strict=True)
            return {(scope, origin): originals[name] for origin, name in pairs if name in originals}

        crowds = _each_crowd(ledger)
        while batch := list(islice(crowds, _AT_ONCE)):  # a thread for each small crowd, and all for a large one
            for originals in pool.map(sort_out, [one for one in batch if len(one[1]) <= _SMALL]):
                copies.update(originals)
            for large in (one for one in batch if len(one[1]) > _SMALL):
                copies.update(sort_out(large, pool.map))
    return copies


def _images(row_keys: RowKeys) -> Iterator[tuple[int, int, int | None, tuple[Origin, int, int]]]:
    for index, row, _, (text, marks, tag, _) in row_keys():
        for place, (_, origin, look) in enumerate(marks):
            if look is not None:
                yield scope_of(text, place), look, tag, (origin, index, row)


def crowds_of(scopes: Any, looks: Any) -> Any:
    """The number of each image's crowd, or -1. Hashes are sorted in several ways, and each meets a few neighbours."""
    labels = np.full(len(looks), -1, np.int32)
    _, inverse, counts = np.unique(scopes, return_inverse=True, return_counts=True)
    if not len(shared := np.flatnonzero(counts[inverse] > 1)):
        return labels
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    del inverse, counts
    shared = shared[np.argsort(looks[shared], kind="stable")].astype(np.int32)
    scopes, looks, crowds = scopes[shared], looks[shared], np.arange(len(shared), dtype=np.int32)
    for mask in _MASKS:
        order = np.argsort(scopes ^ ((looks & np.uint64(mask)) * np.uint64(_ODD)), kind="stable").astype(np.int32)
        ordered, links = looks[order], []
        for step in range(1, _NEIGHBOURS + 1):
            near = np.flatnonzero(_is_near(ordered[step:] ^ ordered[:-step]))
            first, second = order[near], order[near + step]
            is_new = (scopes[first] == scopes[second]) & (crowds[first] != crowds[second])
            links.append((crowds[first[is_new]], crowds[second[is_new]]))
        if (ends := np.concatenate(links, axis=1)).size:
            graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(crowds),) * 2)
            crowds = connected_components(graph, directed=False)[1][crowds]
    labels[shared] = np.where(np.bincount(crowds)[crowds] > 1, crowds, -1)
    return labels


def _is_near(differences: Any) -> Any:
    """Which values have few bits set. Each step clears the lowest, since NumPy counts bits only from version 2."""
    for _ in range(_MOST_BITS):
        differences &= differences - np.uint64(1)
    return differences == 0


def _each_crowd(ledger: Ledger) -> Iterator[tuple[int, Located]]:
    mixed = ((key, record) for key, is_mixed, record in ledger.grouped() if is_mixed)
    for (_, scope), group in groupby(mixed, lambda pair: (pair[0], pair[1][0])):
        images: Located = {}
        for _, (_, origin, index, row) in group:
            images.setdefault(origin, (index, row))
        yield scope, images


def _saved(folder: str, origin: int) -> str:
    return os.path.join(folder, f"{origin:x}")


def _save_embedded(files: Sequence[NotedFile], images: Iterator[tuple[Origin, tuple[int, int]]], folder: str) -> None:
    """Write the images that have no file to the folder, in one pass over each dataset."""
    rows, wanted = defaultdict(set), set()
    for origin, (index, row) in images:
        if isinstance(origin, int) and origin not in wanted:
            wanted.add(origin)
            rows[index].add(row)
    for index, numbers in rows.items():
        library = files[index].context.media
        for value in (value for _, measured in files[index].rows(numbers) for value in media_values(measured)):
            try:
                data = library.read(value) if local_path(value) is None and not isinstance(value, os.PathLike) else b""
            except (pixels.UndecodableError, TypeError):  # another item of the row
                continue
            if (name := digest(data)) in wanted:
                with open(_saved(folder, name), "wb") as file:
                    file.write(data)
