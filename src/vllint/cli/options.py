"""The options that the data commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

from vllint.models.presets import PRESETS
from vllint.reporters import REPORTERS
from vllint.settings import Settings

Paths = Annotated[list[str], Argument(metavar="PATH...", help="JSON or JSONL datasets.", show_default=False)]
Format = Annotated[str, Option("--format", metavar="|".join(REPORTERS), help="The report's form.")]
Output = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write here instead of to stdout.")]
ShowAll = Annotated[bool, Option("--show-all", help="Print every finding; don't group repeats.")]


def _shared(
    model: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            metavar="M",
            help=f"A processor folder, a Hub id or a preset: {', '.join(sorted(PRESETS))}.",
        ),
    ] = None,
    engine: Annotated[
        str | None,
        Option(metavar="fast|processor", help="Read media headers (default), or run the real processor on each row."),
    ] = None,
    trainer: Annotated[str, Option(metavar="T", help="How rows reach the model; hf is the plain processor.")] = "hf",
    transformers: Annotated[
        str | None,
        Option(metavar="X.Y", help="The transformers version that training uses; video counts depend on it."),
    ] = None,
    max_length: Annotated[int | None, Option(metavar="N", help="The training length limit, in tokens.")] = None,
    min_pixels: Annotated[int | None, Option(metavar="N", help="Images are scaled up to this many pixels.")] = None,
    max_pixels: Annotated[int | None, Option(metavar="N", help="Images are scaled down to this many pixels.")] = None,
    video_max_pixels: Annotated[
        int | None, Option(metavar="N", help="The pixel limit of a frame (Qwen2, Qwen2.5) or a whole clip (Qwen3).")
    ] = None,
    fps: Annotated[float | None, Option(metavar="X", help="Frames sampled for each second of video.")] = None,
    max_frames: Annotated[int | None, Option(metavar="N", help="The most frames sampled from a video.")] = None,
    media_root: Annotated[
        str | None,
        Option(metavar="DIR", help="Where relative media paths start. Default: the dataset's folder, then here."),
    ] = None,
    decode: Annotated[bool, Option("--decode", help="Decode all media, to find damage that headers hide.")] = False,
    no_media: Annotated[bool, Option("--no-media", help="Open no media; their rules count as not checked.")] = False,
    select: Annotated[list[str] | None, Option(metavar="RULES", help="Run only these rules, comma-separated.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="RULES", help="Leave out these rules.")] = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", help="Worker processes. Default: the usable cores.")
    ] = None,
) -> None:
    """Only its signature is used. Each parameter is a field of Settings."""


def with_settings(command: Callable[..., int]) -> Callable[..., int]:
    """Give `command` the shared options, and hand it their values as `settings`."""
    shared = inspect.signature(_shared).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "settings"]

    @functools.wraps(command)
    def wrapper(**values: Any) -> int:
        chosen = {name: values.pop(name) for name in shared}
        for name in ("select", "ignore"):
            chosen[name] = tuple(
                rule.strip() for given in chosen[name] or () for rule in given.split(",") if rule.strip()
            )
        return command(settings=Settings(**chosen), **values)

    parameters = [*own, *shared.values()]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
