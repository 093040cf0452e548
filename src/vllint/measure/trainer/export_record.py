"""The record beside what `vllint export` wrote: the settings, the model and the files that it was made from."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from vllint.core import folders, storage
from vllint.core.secrets import without_secrets
from vllint.data.dialects.turns import plain_turn
from vllint.measure.trainer.base import Trainer
from vllint.measure.trainer.config import TrainConfig
from vllint.measure.trainer.options import UNKNOWN, Concealed, digest
from vllint.media.kinds import KINDS
from vllint.media.kinds.base import MediaInfo
from vllint.models.template import TemplateRefusedError

FILE = ".vllint-export.json"  # hidden, so that no loader takes it for data
FORMAT = 1
_LARGEST = 2**26
_PLAIN_SETTINGS = ("fps", "max_frames", "num_frames", "resize", "train_on_responses_only")
_PIXEL_LIMITS = ("min_pixels", "max_pixels", "video_max_pixels")
STATED_SETTINGS = ("transformers", "max_length", *_PIXEL_LIMITS, *_PLAIN_SETTINGS)
_TEXT = "A cat's 12345 lives,  \n\n猫は नमस्ते ภาษาไทย é <think>\U0001f469\u200d\U0001f4bb</think>"
_SIZES = ((20, 20), (640, 480), (3000, 2000), (9000, 9000))


class UnreadableRecordError(Exception):
    """The record is damaged, or of a later format."""


class Fingerprint(NamedTuple):
    """What tells whether an input file has changed since the export."""

    path: str  # from the export's folder
    absolute: str  # for an export that was moved without its sources
    size: int
    modified: int  # in nanoseconds
    sha256: str


@dataclass(kw_only=True)
class CacheRecord:
    """The content of the record's file. Its field names are a stored format."""

    vllint: str
    trainer: str
    trainer_version: str
    config: str | None
    settings: dict[str, Any]  # as they were in force
    stated: list[str]  # those of them that were no defaults
    model: dict[str, Any]
    drawing: dict[str, Any]  # which rows, and in what order
    inputs: list[Fingerprint]
    folders: dict[str, list[str]]  # from the export's: those whose every data file was an input, with their names
    streams: list[str]  # inputs that are no local files
    outputs: list[str]
    length_column: str | None = None
    media_kinds: list[str] = field(default_factory=list)
    least_limit: int = 0  # under which no row would be cut
    least_dropped: int = 0  # the length of the shortest row that was too long to be kept

    def write(self, folder: str) -> None:
        content = {"format": FORMAT} | asdict(self) | {"inputs": [one._asdict() for one in self.inputs]}
        with open(os.path.join(folder, FILE), "w", encoding="ascii") as file:
            json.dump(without_secrets(content), file, indent=2)


def exists_in(folder: str) -> bool:
    return folders.is_file(os.path.join(folder, FILE))


def read(folder: str) -> CacheRecord:
    """Read an export's record, or raise UnreadableRecordError. A later release may add fields."""
    try:
        with storage.open_bytes(os.path.join(folder, FILE), 2**16) as file:
            content = json.loads(file.read(_LARGEST))
        if type(content["format"]) is not int:
            raise TypeError
        if content["format"] != FORMAT:
            raise UnreadableRecordError("the export's record is of a later vllint")
        record = CacheRecord(**{one.name: content[one.name] for one in fields(CacheRecord) if one.name in content})
        record.inputs = [Fingerprint(*(one[key] for key in Fingerprint._fields)) for one in content["inputs"]]
        _check_types(record)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UnreadableRecordError("the export's record is damaged") from None
    return record


def _check_types(record: CacheRecord) -> None:
    lists = [record.stated, record.streams, record.outputs, record.media_kinds, *record.folders.values()]
    texts = [record.trainer, record.length_column or "", *record.folders, *(text for one in lists for text in one)]
    texts += (text for one in record.inputs for text in (one.path, one.absolute))
    numbers = [record.least_limit, record.least_dropped, record.settings.get("max_length") or 0]
    kinds: dict[type, list[Any]] = {dict: [record.model, record.drawing], list: lists, str: texts, int: numbers}
    if any(type(value) is not kind for kind, values in kinds.items() for value in values) or "\0" in "".join(texts):
        raise TypeError


def digest_of(path: str) -> str:
    with storage.open_ranges(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def names_beside(folder: str, names: list[str]) -> list[str]:
    """The names of a folder's files that have the same suffixes as these."""
    suffixes = tuple({os.path.splitext(name)[1] for name in names})
    return sorted(name for name in os.listdir(folder) if name.endswith(suffixes) and not name.startswith("."))


def settings_of(trainer: Trainer) -> dict[str, Any]:
    """The settings that the tokens depend on. Spelling a default out in the config does not change them."""
    settings, defaults = trainer.settings, trainer.recorded_defaults
    left_out = trainer.options.unrecorded_names()
    options = {
        name: digest(value.value) if isinstance(value, Concealed) else value
        for name, value in settings.trainer_options
        if name not in left_out and not name.startswith((UNKNOWN, "$"))  # a variable under "$" repeats a setting
    }
    given = options | {name: getattr(settings, name) for name in _PLAIN_SETTINGS}
    if given.get("neat_packing"):
        given["packing"] = True
    recorded = defaults | {
        name: value for name, value in given.items() if value is not None and (value is not False or name in defaults)
    }
    if "max_pixels" in options:  # the limit in force takes that name below
        recorded["the option max_pixels"] = options["max_pixels"]
    recorded |= {name: trainer.media.pixel_limit(name) for name in _PIXEL_LIMITS}
    recorded["max_length"] = settings.max_length or trainer.limit.default or trainer.limit.of_model()
    recorded["transformers"] = ".".join(trainer.transformers.split(".")[:2])
    return _as_stored(recorded)


def stated_in(trainer: Trainer) -> list[str]:
    """The names of the settings that the user gave."""
    return [name for name in STATED_SETTINGS if getattr(trainer.settings, name)]


def model_of(trainer: Trainer) -> dict[str, Any]:
    """Digests of what the model's processor does, so that another size or checkpoint of it is equal."""
    model, family = trainer.model, trainer.model.family.published()
    assert model.tokenizer is not None
    media = [MediaInfo(*size, "JPEG") for size in _SIZES]
    media += [MediaInfo(*size, "mp4", frames, 25.0, seconds=frames / 25) for size in _SIZES[:3] for frames in (50, 900)]
    kinds = [kind for kind in ("image", "video") if kind in KINDS and family.measures(kind)]
    layouts = [family.layout(kind, one) for kind in kinds for one in media if (kind == "video") == bool(one.fps)]
    traits = {
        "tokenizer": [model.tokenizer.last_id, sorted(model.token_ids.items()), model.tokenizer.encode(_TEXT)],
        "processor": [getattr(layout, "runs", None) for layout in layouts],
    }
    if model.template and not trainer.prompt.has_own_templates:
        turns = [plain_turn(role, "x", ()) for role in ("user", "assistant")]
        try:
            traits["chat template"] = [model.template.render(turns)]
        except TemplateRefusedError:
            traits["chat template"] = [model.template.source]
    digests = {name: hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16] for name, value in traits.items()}
    return {"family": family.name} | digests


def drawing_of(config: TrainConfig) -> dict[str, Any]:
    """What decides which rows the trainer draws. `files` lists the inputs, unless some can't be read."""
    facts = config.sampler.facts()
    if not facts:
        return {}
    for key, is_training in ("dataset", True), ("eval_dataset", False):
        facts[key] = [name for name, trains in config.sampler.listed or () if trains == is_training]
    shared = dict(config.options)
    for dataset in config.datasets:
        entry_options = {name: value for name, value in dataset.values.get("trainer_options", ()) if name not in shared}
        if dataset.path:
            facts[f"the entry {dataset.name}"] = {name: _unordered(one) for name, one in entry_options.items()}
            facts[f"num_samples of {dataset.name}"] = dataset.sample_size
    if config.datasets and all(dataset.path for dataset in config.datasets):
        paths = (path for dataset in config.datasets for path in dataset.files or [str(dataset.path)])
        facts["files"] = list({os.path.realpath(path): path for path in paths}.values())
    if not config.sampler.held_out and not any(dataset.sample_size for dataset in config.datasets):
        del facts["seed"]
    return _as_stored(facts)


def as_option(drawing: dict[str, Any]) -> tuple[str, str]:
    """Make a trainer option of a drawing, since the rule that needs it sees no config."""
    return "drawing", json.dumps(drawing)


def drawing_in(trainer: Trainer) -> dict[str, Any]:
    return dict(json.loads(trainer.options.drawing))


def _unordered(value: Any) -> Any:
    return sorted(value) if isinstance(value, tuple) else value


def _as_stored(facts: dict[str, Any]) -> dict[str, Any]:
    return without_secrets(dict(json.loads(json.dumps(facts, default=str))))
