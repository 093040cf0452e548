"""What a trainer adds to a model: where it looks for media, how it loads them, and its prompt."""

from typing import Protocol

from vllint.dialects.sample import ChatSample, Kind
from vllint.families.base import Family, Json, Layout, Rejection
from vllint.media.info import MediaInfo


class Trainer(Protocol):
    name: str
    default_max_length: int | None
    loads_with_datasets: bool

    def media_roots(self, dataset_folder: str) -> tuple[str, ...]:
        """Where relative media paths start, in order. "" is the working directory."""

    def notices(self, family: Family) -> list[str]:
        """What the user should know of how far this trainer's results can be trusted."""

    def layout(self, family: Family, kind: Kind, info: MediaInfo) -> Layout | Rejection: ...

    def load_failure(self, kind: Kind, info: MediaInfo) -> Rejection | None:
        """Why the trainer can't load a file that is sound."""

    def messages(self, sample: ChatSample) -> list[Json]:
        """The conversation as the chat template gets it. Media parts hold only their type."""
