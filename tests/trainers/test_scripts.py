"""ms-swift's settings in a shell script. bash says what the script would run."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.media import write_image
from support.projects import BAD, GOOD, write
from support.rows import read_jsonl
from vllint.trainers.shell import commands_in

START = "swift sft --model qwen3-vl --dataset a.jsonl"


@pytest.fixture
def run(vllint, here):
    write("a.jsonl", [GOOD])
    write_image(here, "64x64.png")

    def run(script, *flags, command="scan"):
        Path("train.sh").write_text(script)
        return vllint(command, "--train-config", "train.sh", "--format", "json", *flags)

    return run


@pytest.mark.parametrize(
    "script",
    [
        'A=1 \\\nswift sft \\\n  --system \'Be "brief".\' --x "a  b" c\\ d  # done',
        'N=4; M="x y"\nexport A=$((N * 28 * 28))\nswift sft --a $M --b "$M" --c ${N}k --d ${UNSET:-e}',
        'ARGS=(--a 1 --b "x y")\nARGS+=(--c)\nswift sft "${ARGS[@]}" > log.txt 2>&1',
        "set -a\nA=5\ntrue && swift sft --a=1 | tee log.txt",
        "cat <<END > notes\nswift rlhf\nEND\nswift sft --a $'x\\ty' --b ~/data",
    ],
)
def test_the_command_is_what_bash_would_run(here, script):
    program = here / "swift"
    program.write_text(
        f"#!{sys.executable}\nimport json, os, sys\njson.dump([sys.argv[1:], os.getenv('A')], open('ran', 'w'))"
    )
    program.chmod(0o755)
    Path("train.sh").write_text(script)
    (command,) = [one for one in commands_in("train.sh") if one.words[0] == "swift"]
    assert not Path("ran").exists()
    subprocess.run(["bash", "train.sh"], env=os.environ | {"PATH": f"{here}:{os.environ['PATH']}"}, check=True)
    assert [command.words[1:], command.environment.get("A")] == json.loads(Path("ran").read_text())


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (f"{START} --max_length $(touch ran; echo 9)", "touch ran"),
        (f"{START} --max_length $LENGTH", "LENGTH"),
        (f"source settings.sh\n{START}", "settings.sh"),
        (f"if [ -d big ]; then export MAX_PIXELS=9999; fi\n{START}", "MAX_PIXELS"),
        (f'{START} "$@"', "$@"),
    ],
)
def test_what_only_running_it_would_tell_is_named(run, script, named):
    result = run(script)
    assert (result.status, result.json["summary"]["verdict"]) == (0, "unknown")
    assert named in json.dumps(result.json["summary"]["not_checked"]) and not Path("ran").exists()


@pytest.mark.parametrize("script", ["python train.py", "swift sft --system 'open", "\0"])
def test_a_script_without_a_readable_command_is_one_line(run, script):
    result = run(script)
    assert (result.status, len(result.err.splitlines())) == (2, 1)


def test_fix_says_which_arguments_to_change(run):
    write("b.jsonl", [BAD, GOOD])
    script = f"{START} 'b.jsonl#5' org/name --max_length 999"
    result = run(script, "--output", "fixed", "--quarantine", "aside", command="fix")
    assert result.json["summary"]["train_arguments"] == ["--dataset fixed/a.jsonl 'fixed/b.jsonl#5' org/name"]
    assert read_jsonl(Path("fixed/b.jsonl")) == [GOOD] and Path("train.sh").read_text() == script
    assert sorted(os.listdir("fixed")) == ["a.jsonl", "b.jsonl"]
