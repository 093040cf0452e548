"""`vllint fix`: repair rows, and write them back without touching any other byte."""

from typing import NamedTuple


class NextStep(NamedTuple):
    """The command that trains on a repaired project, or the arguments to change in its script."""

    command: str  # or the script's path
    arguments: tuple[str, ...] = ()  # to change first, in a script

    @property
    def lines(self) -> list[str]:
        if self.arguments:
            return [f"To train on it, change these in {self.command}:", *(f"  {one}" for one in self.arguments)]
        return ["Train on it with:", f"  {self.command}"]
