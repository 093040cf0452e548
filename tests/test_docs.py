"""The commands, code and config in the README and the docs work as shown. In output, ... stands for anything."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

from support.install import ROOT
from support.processors import load

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def clone(here):
    shutil.copytree(ROOT / "fixtures", here / "fixtures")


@pages_with("console")
def test_commands(vllint, clone, page):
    for block in blocks(page, "console"):
        command, _, shown = block.removeprefix("$ vllint ").partition("\n")
        result = vllint(*shlex.split(command))
        assert result.status in (0, 1), command
        pattern = ".*".join(re.escape(piece) for piece in re.split(r"(?m)^\.\.\.\n|\.\.\.", shown))
        assert re.fullmatch(pattern, result.err + result.out, re.DOTALL), result.err + result.out


@pages_with("python")
def test_code(clone, here, tiny, monkeypatch, page):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", here / "cache")
    names = {"processor": load(tiny("qwen3-vl"))}
    for block in blocks(page, "python"):
        exec(block, names)
    assert "vllint" in names


@pages_with("toml")
def test_config(vllint, clone, page):
    for block in blocks(page, "toml"):
        Path("vllint.toml").write_text(block)
        assert vllint("scan", "fixtures/chat.jsonl").status == 0


def test_the_ci_recipes(vllint, clone):
    shutil.copytree("fixtures", "data", ignore=shutil.ignore_patterns("demo.jsonl"))
    hook, _, gitlab, dvc = map(yaml.safe_load, blocks(ROOT / "docs/guides/ci.md", "yaml"))
    assert vllint("scan", "data", *hook["repos"][0]["hooks"][0]["args"]).status == 0
    for command in (gitlab["vllint"]["script"][-1], dvc["stages"]["lint"]["cmd"]):
        assert vllint(*command.split()[1:]).status == 0 and Path(command.split()[-1]).stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / target if target else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-") for line in re.findall(r"(?m)^#+(.*)", text)
        ]
        assert not anchor or anchor in headings
