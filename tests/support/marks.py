"""Parameters of which `--quick` runs only some."""

import pytest


def slow_among(values, *slow):
    """Return the values as parameters, with the named ones marked slow."""
    assert set(slow) <= set(values)
    return [pytest.param(value, marks=pytest.mark.slow if value in slow else ()) for value in values]


def quick_among(values, *quick):
    """Return the values as parameters, with all but the named ones marked slow."""
    assert set(quick) <= set(values)
    return slow_among(values, *(value for value in values if value not in quick))


def crossed(firsts, seconds):
    """Return all pairs as parameters. The quick ones lie on a diagonal, which holds each of the firsts once."""
    return [
        pytest.param(first, second, marks=() if row % len(seconds) == column else pytest.mark.slow)
        for row, first in enumerate(firsts)
        for column, second in enumerate(seconds)
    ]
