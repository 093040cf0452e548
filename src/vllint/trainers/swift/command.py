"""The ms-swift command in a shell script, or the one that a config file stands for."""

import json
import os
import re
from typing import Any, NamedTuple

from vllint.errors import VllintError
from vllint.trainers.config import Section, TrainConfig, located, read_section
from vllint.trainers.shell import Command, as_written, commands_in, unresolved_in
from vllint.trainers.swift.registry import options_of, registry
from vllint.wording import quoted

_STAGES = "sft|rlhf|pt"
_PROGRAM = re.compile(r"(?:.*/)?(swift|megatron)|swift[./]cli[./](_megatron[./])?main(?:\.py)?", re.DOTALL)
_MODULE = re.compile(rf"(?:.*/)?swift[./]cli[./](_megatron[./])?({_STAGES})(?:\.py)?", re.DOTALL)
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_CUT_OFF = "Look for a missing backslash, a space after one, or a comment between the lines."


class Invocation(NamedTuple):
    command: str  # such as "swift sft"
    arguments: list[tuple[str, list[str]]]  # each option as it is written, without its dashes
    variables: dict[str, Any]  # the config's ENV, which the environment overrides
    exported: dict[str, str]  # by the script
    folder: str = ""  # where it runs, if that is not the working directory


def of_file(section: Section) -> Invocation:
    """ms-swift turns a config into arguments with `str`, so null becomes the word None."""
    values = {str(key): value for key, value in section.values.items() if key != "ENV"}
    is_saved = "swift_version" in values  # an args.json also holds what was derived, and is no input to the trainer
    keys, known = set(values), registry()
    is_megatron = not keys.isdisjoint(known["megatron"].keys() - options_of("swift rlhf").keys() - {"save_safetensors"})
    is_rlhf = "rlhf_type" in keys or not (is_saved or keys.isdisjoint(known["rlhf"].keys() - options_of("").keys()))
    command = f"{'megatron' if is_megatron else 'swift'} {'rlhf' if is_rlhf else 'sft'}"
    if is_saved:
        options = options_of(command)
        values = {key: value for key, value in values.items() if key in options and value not in (None, [], {})}
    arguments = [(key, _words(section, key, value)) for key, value in values.items()]
    return Invocation(command, arguments, dict(section.section("ENV").values), {})


def _words(section: Section, key: str, value: Any) -> list[str]:
    """Nothing deep is written out: YAML aliases can make a small file's value vast."""
    if isinstance(value, dict):
        return [json.dumps({str(name): _shallow(inner) for name, inner in value.items()}, ensure_ascii=False)]
    words = [str(_shallow(one)) for one in (value if isinstance(value, list) else [value])]
    if any("\0" in word for word in words):
        raise section.error(key, "text", value)
    return words


def _shallow(value: Any) -> Any:
    return value if value is None or isinstance(value, str | int | float) else f"a {type(value).__name__}"


def of_script(config: TrainConfig) -> Invocation:
    path, commands = config.path, commands_in(config.path)
    found = [(at, *named) for at, command in enumerate(commands) if (named := _training(command.words))]
    if not found:
        raise VllintError(
            f"{path} runs no `swift` or `megatron` with sft, rlhf or pt. For another trainer, name its config file"
        )
    (at, name, start), *others = found
    command = commands[at]
    for other, *_ in others:
        config.unmodelled.append(f"{path}:{commands[other].line}: only the first training command is checked")
    config.unmodelled += [f"{path}: {quoted(line)} may set variables, and is not run" for line in command.unread]
    for after in commands[at + 1 : at + 2]:
        if after.words[0].startswith("--"):
            message = f"the command ends before line {after.line}, so ms-swift never gets {quoted(after.words[0], 40)}"
            config.refuse(after.words[0][2:], f"{message} or what follows it", _CUT_OFF)
    folder, words = _folder(command, config), command.words[start:]
    # As `env` and `sudo` take them.
    given = {variable[1]: variable[2] for word in command.words[:start] if (variable := _VARIABLE.fullmatch(word))}
    inner = Invocation(name, [], {}, {})
    if words and words[0].endswith((".yaml", ".yml", ".json")) and not unresolved_in(words[0]):
        inner = of_file(read_section(located(os.path.join(folder, words.pop(0)), path)))
    arguments = inner.arguments or [("", [])]
    for word in words:
        if word.startswith("--") and " " not in word.partition("=")[0]:
            option, has_value, value = word[2:].partition("=")
            arguments.append((option, [value] if has_value else []))
        else:
            arguments[-1][1].append(word)
    return Invocation(name, arguments, inner.variables, command.environment | given, folder)


def _training(words: list[str]) -> tuple[str, int] | None:
    """The command's name, and where its arguments start. Whatever launches it stands before it."""
    for at, word in enumerate(words if words[0] not in ("echo", "printf") else ()):
        if module := _MODULE.fullmatch(word):
            return f"{'megatron' if module[1] else 'swift'} {module[2]}", at + 1
        if (program := _PROGRAM.fullmatch(word)) and re.fullmatch(_STAGES, "".join(words[at + 1 : at + 2])):
            return f"{program[1] or ('megatron' if program[2] else 'swift')} {words[at + 1]}", at + 2
    return None


def _folder(command: Command, config: TrainConfig) -> str:
    if unresolved_in(command.folder) or not os.path.isdir(command.folder):
        folder = quoted(unresolved_in(command.folder) or as_written(command.folder))
        config.unmodelled.append(f"{config.path}: it changes to {folder}, which vllint can't find")
        return ""
    return "" if (relative := os.path.relpath(command.folder)) == "." else relative
