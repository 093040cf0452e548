"""What the trainer's process is asked to do. It answers with one line of JSON for each event; see worker.py."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


class CannotRunError(Exception):
    """The dry run can't be made here. That says nothing of the data."""


class DroppedError(Exception):
    """The trainer goes on without the row. The message is its reason, if it gives one."""


@dataclass(eq=False)
class Row:
    file: int  # in Request.files
    place: int | None  # in that file's sample. None: it would keep that from loading
    alone: str | None = None  # a file of this row alone
    media: str = ""  # the kinds that it has
    limit: int | None = None  # in place of the config's
    # For the plain processor, which has no loader. A media value is a path, {"bytes": file} or a list of those.
    conversations: list[Json] | None = None  # a preference row has two; each has messages, tools and trained
    stored: Json | None = None  # input_ids or text, the columns that go with them, and media


@dataclass
class File:
    path: str
    sample: str | None = None  # some of its rows, in its own format
    name: str | None = None  # of its dataset in the trainer's config
    media_root: str = ""
    # Where no config says how to read it: the names of its columns and roles, by vllint's, and its turns' keys.
    columns: dict[str, str] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    turn_keys: list[str] = field(default_factory=list)


@dataclass
class Request:
    adapter: str  # the name of its module
    model: str  # a folder
    family: str
    scratch: str
    files: list[File]
    rows: list[Row]
    config: str | None = None
    paths: dict[str, str] = field(default_factory=dict)  # where vllint found what the config's keys name
    settings: Json = field(default_factory=dict)  # those that override the config, by vllint's names
    options: Json = field(default_factory=dict)  # the same, by the trainer's
    step: bool = False
    mixes: bool = True
    trust_remote_code: bool = False
    allow_remote: bool = False
    # Those of a script's command.
    folder: str = ""
    environment: dict[str, str | None] = field(default_factory=dict)  # None takes a variable away
