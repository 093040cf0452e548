"""Which rows go to the trainer, and in what form."""

import json
import random

import pytest

from support.containers import CONTAINERS
from support.media import write_image
from support.rows import chat, write_jsonl
from vllint.commands.dry_run.dry_run import DryRun
from vllint.commands.dry_run.handover import hand_over
from vllint.commands.dry_run.traits import Survey
from vllint.core.settings import Flags
from vllint.engine.plan import planned

IMAGE = "64x64.png"


def usual(number):
    chance = random.Random(0)
    return [chat("<image>What is it?", "A cat. " * chance.randint(5, 20), images=[IMAGE]) for _ in range(number)]


def picked(*paths, most=64, **values):
    with planned(list(map(str, paths)), Flags({"model": "./model", "jobs": 1} | values, isolated=True)) as plan:
        run = DryRun(plan, Survey())
        run.sample(most)
        return [(pick.file.source.path, pick.number) for pick in run.picks], run.left_out


def with_turns(*roles):
    return {"messages": [{"role": role, "content": "Hm."} for role in roles]}


ODD = {
    "a system turn": with_turns("system", "user", "assistant"),
    "two exchanges": with_turns("user", "assistant", "user", "assistant"),
    "no media": chat("Hm?", "A cat. " * 9),
    "the marker last": chat("What is it?<image>", "A cat. " * 9, images=[IMAGE]),
    "typed parts": chat([{"type": "image"}, {"type": "text", "text": "Hm?"}], "A cat. " * 9, images=[IMAGE]),
    "another column": chat("<image>What is it?", "A cat. " * 9, images=[IMAGE], weight=2),
    "a thought": chat("<image>What is it?", "<think>Hm.</think>" + "A cat. " * 9, images=[IMAGE]),
    "another format": chat("<image>What is it?", "A cat. " * 9, images=["64x64.jpg"]),
    "the largest image": chat("<image>What is it?", images=["300x300.png"]),
    "the widest image": chat("<image>What is it?", "A cat. " * 9, images=["90x30.png"]),
    "the longest": chat("<image>What is it?", "A cat. " * 900, images=[IMAGE]),
    "the shortest": chat("W", "A", images=[]),
    "just over the limit": chat("<image>What is it?", "A cat. " * 300, images=[IMAGE]),
    "a finding": chat("<image>What is it?", "A cat. " * 9, images=["gone.png"]),
}


@pytest.fixture
def odd_rows(project):
    for name in ("64x64.jpg", "300x300.png", "90x30.png"):
        write_image(project, name)
    rows, places = usual(3000), dict(zip(ODD, random.Random(1).sample(range(1, 3000), len(ODD)), strict=True))
    for name, place in places.items():
        rows[place] = ODD[name]
    write_jsonl(project / "data.jsonl", rows)
    return places


@pytest.mark.slow
def test_every_row_that_differs_is_in_it_however_the_file_is_split(odd_rows):
    rows, left_out = picked("data.jsonl", max_length=600)
    numbers = {number for _, number in rows}
    assert [name for name, place in odd_rows.items() if place not in numbers] == []
    assert (0 in numbers, left_out) == (True, []) and len(rows) < 40
    assert picked("data.jsonl", max_length=600, jobs=2)[0] == rows


def test_too_few_rows_take_the_rarest_and_name_the_rest(odd_rows):
    rows, left_out = picked("data.jsonl", most=4)
    assert len(rows) == 4 and {number for _, number in rows} <= {0, *odd_rows.values()}
    assert any("user(<image> text)" in trait for trait in left_out)


def test_each_dataset_is_in_it(project):
    names = [write_jsonl(project / f"{index}.jsonl", usual(50)).name for index in range(5)]
    assert {path for path, _ in picked(*names, most=5)[0]} == set(names)


def test_a_small_project_goes_whole_but_for_media_that_would_be_fetched(project):
    write_jsonl(project / "data.jsonl", [*usual(2), chat("<image>", images=["https://example.invalid/a.png"])])
    assert picked("data.jsonl")[0] == [("data.jsonl", 0), ("data.jsonl", 1)]


@pytest.mark.parametrize("name", [name for name in CONTAINERS if "." in name and "tar" not in name])
def test_the_sample_has_the_form_of_its_file(project, vllint, name):
    CONTAINERS[name][0](usual(200), project / name)
    flags = Flags({"model": "./model", "trainer": "swift"}, isolated=True)
    with planned([name], flags) as plan:
        run = DryRun(plan, Survey())
        run.sample(8)
        file, rows = hand_over(run.picks, None, 0, str(project))

    def lengths(path):
        return [line["length"] for line in vllint("count", path, "--model", "./model").lines]

    every = lengths(name)
    assert file.sample.endswith(name.partition(".")[2]) and len(rows) > 2
    assert lengths(file.sample) == [every[pick.number] for pick in run.picks]
    assert lengths(rows[-1].alone) == [every[run.picks[-1].number]]
    assert json.dumps(file.columns) == '{"messages": "messages", "images": "images"}'


def test_rows_that_train_are_not_counted_as_unloaded(project):
    write_jsonl(project / "data.jsonl", usual(3))
    with planned(["data.jsonl"], Flags({"model": "./model"}, isolated=True)) as plan:
        tally = DryRun(plan, Survey()).total()
    assert (tally.rows, tally.trained_rows, tally.unloaded_rows) == (3, 3, 0)
