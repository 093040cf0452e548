"""Ways of putting rows into packs. Each takes the rows' lengths, and gives each pack as the places of its rows."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator, Sequence


def longest_that_fits(lengths: Sequence[int], room: int) -> Iterator[list[int]]:
    """Fill one pack after another. Of equally long rows the last goes first; one too long goes alone."""
    places = sorted(range(len(lengths)), key=lengths.__getitem__)
    waiting = [lengths[place] for place in places]
    while waiting:
        pack, left = [], room
        while fitting := bisect_right(waiting, left):
            left -= waiting.pop(fitting - 1)
            pack.append(places.pop(fitting - 1))
        if not pack:
            waiting.pop()
            pack.append(places.pop())
        yield pack


def into_the_emptiest(lengths: Sequence[int], room: int) -> list[list[int]]:
    """Put each row, from the longest, into the emptiest pack, as the `binpacking` package does."""
    packs: list[list[int]] = []
    loads: list[tuple[int, int]] = []
    for place in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if loads and loads[0][0] + lengths[place] <= room:
            load, number = loads[0]
            heapq.heapreplace(loads, (load + lengths[place], number))
            packs[number].append(place)
        else:
            heapq.heappush(loads, (lengths[place], len(packs)))
            packs.append([place])
    return packs


def in_order(lengths: Sequence[int], room: int) -> list[list[int]]:
    packs: list[list[int]] = []
    load = 0
    for place, length in enumerate(lengths):
        if not packs or load + length > room:
            packs.append([])
            load = 0
        packs[-1].append(place)
        load += length
    return packs
