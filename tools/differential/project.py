"""A whole training project as plain data, with what its author meant by each row."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from differential import media, models


@dataclass
class Meant:
    """What the author meant by one row. Its words are nowhere else, so they can be found in what is trained."""

    words: list[str]  # the marker words of its prompt
    answers: list[str]  # the marker words that should be trained on
    media: int = 0  # how many images and videos the model should get
    is_optional: bool = False  # the config asks for it to be left out, or may: sampling, or an eval split
    is_spoiled: bool = False  # a slip harms it in a way that its words can't show, so either verdict is right
    is_split: bool = False  # it need not stand whole in one sequence, as in pretraining


@dataclass
class Project:
    """A trainer's config, datasets and media, small enough to be stored in a recording."""

    family: str
    config: str | None = None  # the file for --train-config
    arguments: list[str] = field(default_factory=list)  # further arguments of `vllint scan`
    environment: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # each file's bytes as Latin-1, by path
    media: list[str] = field(default_factory=list)  # paths; media.py makes each from its name
    rows: list[Meant] = field(default_factory=list)
    slips: list[str] = field(default_factory=list)  # the names of the mistakes that were made in it
    notes: dict = field(default_factory=dict)  # for its judge, such as the trainer class that the user's script picks

    @property
    def model(self) -> str:
        """The path of the model's folder, relative to the project's."""
        return f"models/{models.NAMES[self.family]}"

    @property
    def key(self) -> str:
        """A hash of the whole project, under which its real outcome is cached."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()[:24]

    def add(self, path: str, content: str | bytes) -> None:
        self.files[path] = (content.encode() if isinstance(content, str) else content).decode("latin-1")

    def write(self, folder: Path, model_folders: Path) -> None:
        contents = {path: media.content(Path(path).name) for path in self.media}
        for path, content in (contents | {path: text.encode("latin-1") for path, text in self.files.items()}).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        (folder / "models").symlink_to(model_folders)

    @classmethod
    def of(cls, fields: dict) -> "Project":
        """Rebuild a project from what `dataclasses.asdict` made of it."""
        return cls(**fields | {"rows": [Meant(**row) for row in fields["rows"]]})
