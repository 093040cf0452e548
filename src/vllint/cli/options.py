"""The options that commands share. An option that is left out is None, so that a config file can set it."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from typer import Argument, Option

from vllint.models.presets import PRESETS
from vllint.reporters import REPORTERS
from vllint.rules import RULES
from vllint.settings import ENGINES, EXECUTORS, Given
from vllint.trainers import TRAINERS

Command = Callable[..., int]


def completing(choices: Iterable[str]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        earlier = incomplete[: incomplete.rfind(",") + 1]
        return [earlier + choice for choice in choices if (earlier + choice).startswith(incomplete)]

    return complete


def _value(metavar: str, text: str, *names: str, choices: Iterable[str] = ()) -> Any:
    return Option(*names, metavar=metavar, help=text, autocompletion=completing(choices) if choices else None)


def _switch(names: str, text: str, *short: str) -> Any:
    return Option(names, *short, help=text, show_default=False)


Paths = Annotated[
    list[str] | None,
    Argument(metavar="PATH", help="Dataset files, folders, globs, Hub ids, or - for stdin.", show_default=False),
]
Output = Annotated[str | None, _value("FILE", "Write here instead of to stdout.", "--output", "-o")]
TextOrJson = Annotated[str, _value("text|json", "The report's form.", "--format", choices=("text", "json"))]
_Text, _Number, _Switch, _Many = str | None, int | None, bool | None, list[str] | None
_MODELS = f"A processor folder, a Hub id or a preset: {', '.join(sorted(PRESETS))}."

_DATA_OPTIONS: dict[str, Any] = {
    "model": Annotated[_Text, _value("M", _MODELS, "--model", "-m", choices=PRESETS)],
    "max_length": Annotated[_Number, _value("N", "The training length limit, in tokens.")],
    "trainer": Annotated[
        _Text, _value("T", f"One of {', '.join(TRAINERS)}. Default: hf, the plain processor.", choices=TRAINERS)
    ],
    "train_config": Annotated[_Text, _value("FILE", "Take the model, datasets and limits from the trainer's config.")],
    "transformers": Annotated[_Text, _value("X.Y", "The transformers version that training uses.")],
    "engine": Annotated[
        _Text,
        _value(
            "fast|processor", "Read media headers (default), or run the real processor on each row.", choices=ENGINES
        ),
    ],
    "min_pixels": Annotated[_Number, _value("N", "Images are scaled up to this many pixels.")],
    "max_pixels": Annotated[_Number, _value("N", "Images are scaled down to this many pixels.")],
    "video_max_pixels": Annotated[_Number, _value("N", "The pixel limit of a frame (Qwen2, 2.5) or a clip (Qwen3).")],
    "fps": Annotated[float | None, _value("X", "Frames sampled for each second of video.")],
    "max_frames": Annotated[_Number, _value("N", "The most frames sampled from a video.")],
    "media_root": Annotated[_Text, _value("DIR", "Where relative media paths start. Default: the dataset's folder.")],
    "columns": Annotated[_Many, _value("YOURS=OURS", "Read columns under other names: dialog=messages,photo=images.")],
    "decode": Annotated[
        _Switch, _switch("--decode/--no-decode", "Decode all media, to find damage that headers hide.")
    ],
    "no_media": Annotated[_Switch, _switch("--no-media/--media", "Open no media; their rules count as not checked.")],
    "allow_remote": Annotated[_Switch, _switch("--allow-remote/--no-remote", "Fetch media that are http(s) URLs.")],
    "trust_remote_code": Annotated[_Switch, _switch("--trust-remote-code", "Let a model's own processor code run.")],
    "skip_non_datasets": Annotated[_Switch, _switch("--skip-non-datasets", "Pass over files such as package.json.")],
    "max_row_bytes": Annotated[_Number, _value("N", "A larger row is invalid. Default: 268435456 (256 MB).")],
    "select": Annotated[_Many, _value("RULES", "Run only these rules, comma-separated.", choices=RULES)],
    "ignore": Annotated[_Many, _value("RULES", "Leave out these rules.", choices=RULES)],
    "jobs": Annotated[_Number, _value("N", "Worker processes. Default: the usable cores.", "--jobs", "-j")],
    "executor": Annotated[_Text, _value("local|ray", "Where the shards run. Default: local.", choices=EXECUTORS)],
    "address": Annotated[_Text, _value("HOST:PORT", "The Ray cluster's address, or auto.")],
    "config": Annotated[_Text, _value("FILE", "Use this config, not the vllint.toml found by walking up.")],
    "isolated": Annotated[_Switch, _switch("--isolated", "Read no vllint.toml or pyproject.toml.")],
    "quiet": Annotated[_Switch, _switch("--quiet", "Print no summary, notices or progress.", "-q")],
}
_GATE_OPTIONS: dict[str, Any] = {
    "format": Annotated[_Text, _value("FORM", f"One of {', '.join(REPORTERS)}. Default: text.", choices=REPORTERS)],
    "show_all": Annotated[_Switch, _switch("--show-all", "Print every finding; don't group repeats.")],
    "fail_on": Annotated[
        _Text, _value("error|warning", "The least severity that fails.", choices=("error", "warning"))
    ],
    "max_error_rate": Annotated[_Text, _value("SHARE", "Pass if at most this share of rows fails: 0.1% or 0.001.")],
    "strict": Annotated[_Switch, _switch("--strict/--no-strict", "Fail if anything was not checked.")],
}


def with_settings(command: Command) -> Command:
    """Give `command` the data options, and hand it those that were given as `given`."""
    return _with(_DATA_OPTIONS, command)


def with_gate(command: Command) -> Command:
    """The same, with the options of a findings report."""
    return _with(_GATE_OPTIONS | _DATA_OPTIONS, command)


def _with(options: dict[str, Any], command: Command) -> Command:
    @functools.wraps(command)
    def wrapper(**values: Any) -> int:
        chosen = {name: value for name in options if (value := values.pop(name)) is not None and value != []}
        config, isolated = chosen.pop("config", None), chosen.pop("isolated", False)
        return command(given=Given(chosen, config, isolated), **values)

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "given"]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = own + [inspect.Parameter(name, kind, default=None, annotation=hint) for name, hint in options.items()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
