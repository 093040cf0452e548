"""`vllint fix`: repair rows, and write them back without touching any other byte."""

from typing import NamedTuple


class NextStep(NamedTuple):
    """The command that trains on a repaired project, or the arguments to change in its script."""

    command: str | None  # or the script's path; None if the trainer's command is not known
    arguments: tuple[str, ...] = ()  # to change first, in a script
    config: str | None = None  # the new one

    @property
    def lines(self) -> list[str]:
        if self.command is None:
            return [f"Train on the new config: {self.config}"]
        if self.arguments:
            return [f"To train on it, change these in {self.command}:", *(f"  {one}" for one in self.arguments)]
        return ["Train on it with:", f"  {self.command}"]
