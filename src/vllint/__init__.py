"""A linter for vision-language training data."""

from vllint.version import __version__

__all__ = ["__version__"]
