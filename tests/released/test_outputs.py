"""The released version's output on a seeded corpus. Fields may be added and prose reworded; nothing else may change."""

import json
import lzma
import shlex
from itertools import islice, zip_longest

import pytest

from released import corpus, record
from released.rules import RULES
from support.marks import quick_among

CASES = record.all_cases()
GROUPS = dict.fromkeys(name.split("/")[0] for name in CASES)
ABSENT = "<absent>"

pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(scope="module")
def recording():
    return json.loads(lzma.decompress(record.RECORDING.read_bytes()))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    corpus.write(folder)
    return folder


def differences(old, new, at=""):
    if isinstance(old, dict) and isinstance(new, dict):
        place = ", ".join(f"{key} {old[key]}" for key in ("rule", "path", "row") if key in old)
        for key, value in old.items():
            yield from differences(value, new.get(key, ABSENT), f"{at}{f' ({place})' if place else ''}.{key}")
        # A row that could be measured must not gain an error.
        if "length" in old and "error" in new and "error" not in old:
            yield f"{at} ({place}) has gained an error"
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            found = list(differences(*pair, f"{at}[{index}]"))
            if found and len(old) != len(new):  # the rest are only out of step
                yield f"{at} had {len(old)} items and has {len(new)}; [{index}]\n  was {pair[0]}\n  now {pair[1]}"
                return
            yield from found
    elif old != new or type(old) is not type(new):
        yield f"{at}: was {old!r:.300}, now {new!r:.300}"


@pytest.mark.parametrize("group", quick_among(GROUPS, "trainer-llamafactory", "trainer-swift", "fix", "api"))
def test_output_is_as_released(group, folder, recording):
    changes = []
    for name, arguments in CASES.items():
        if name.startswith(f"{group}/"):
            result = record.run(folder, name, arguments)
            if found := list(islice(differences(recording["cases"][name], record.promised(arguments, result)), 4)):
                said = result["stderr"].splitlines()[-1:] if result["status"] == 2 else []
                changes.append("\n".join([f"== {name}: vllint {shlex.join(arguments)}", *said, *found]))
    if changes:
        pytest.fail(f"cases that changed: {len(changes)}\n" + "\n".join(changes[:6]), pytrace=False)


def test_the_corpus_and_cases_are_those_recorded(folder, recording):
    assert record.inputs(folder) == recording["inputs"]
    assert list(CASES) == list(recording["cases"])


def test_every_rule_fires_in_the_recording(recording):
    reports = [case["report"] for case in recording["cases"].values() if isinstance(case.get("report"), dict)]
    assert {finding["rule"] for report in reports for finding in report.get("findings", ())} >= set(RULES)


@pytest.mark.parametrize(
    ("new", "allowed"),
    [
        ([{"row": 1, "fix": None, "added": 0}], True),
        ([{"row": 1}], False),
        ([{"row": True, "fix": None}], False),
        ([{"row": 2, "fix": None}], False),
        ([{"row": 1, "fix": None}] * 2, False),
        ([], False),
    ],
)
def test_the_comparison_allows_only_new_fields(new, allowed):
    assert (not list(differences([{"row": 1, "fix": None}], new))) == allowed
