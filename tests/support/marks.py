"""Parameters of which `--quick` runs only some."""

import pytest


def slow_among(values, *slow):
    assert set(slow) <= set(values)
    return [pytest.param(value, marks=[pytest.mark.slow] * (value in slow)) for value in values]


def quick_among(values, *quick):
    assert set(quick) <= set(values)
    return slow_among(values, *(value for value in values if value not in quick))


def crossed(firsts, seconds):
    """All pairs. The quick ones lie on a diagonal, which holds each of the firsts once."""
    return [
        pytest.param(first, second, marks=[pytest.mark.slow] * (row % len(seconds) != column))
        for row, first in enumerate(firsts)
        for column, second in enumerate(seconds)
    ]
