"""Every family's formulas against tables of sizes and tokens that were recorded from the real processors.

`python tools/record_families` records the table of the installed transformers. Older versions have tables only for
the families that behave differently under them.
"""

import json
import re
from pathlib import Path

import pytest

from record_families.cases import RAISES, SETUPS, describe, parse_row
from vllint.core.findings import Failure
from vllint.core.settings import Settings
from vllint.media.kinds.base import MediaInfo
from vllint.models.families import FAMILIES, find_family
from vllint.models.families.base import ModelConfigs, Prepared
from vllint.models.transformers_versions import NEWEST, quirks_of

TABLES = {
    path.stem.removeprefix("transformers-"): json.loads(path.read_text())
    for path in sorted(Path(__file__).with_name("layouts").glob("*.json"))
}


def family_of(setup, version):
    configs = ModelConfigs({"model_type": setup.model_type}, setup.image, setup.video, setup.processor, {}, setup.audio)
    family = find_family(setup.model_type, setup.classes["processor"]).build(configs)
    return family.with_settings(Settings(**setup.options)).with_quirks(quirks_of(version))


def layout_of(family, item, row):
    if item.kind == "audio":
        encoder = family.audio_encoder
        longest = max(encoder.frames(other.length, is_padded=False) for other in row if other.kind == "audio")
        is_padded = encoder.frames(item.length, is_padded=False) < longest
        return family.audio_layout(encoder.frames(item.length, is_padded))
    if len(row) > 1:
        family = family.among_others()
    seconds = item.length / item.fps if item.fps else 0.0
    return family.layout(item.kind, MediaInfo(item.width, item.height, "", item.length, item.fps, seconds=seconds))


def prepared_layout_of(family, item, row):
    seconds = tuple(index / (item.fps or 24) for index in range(item.length))
    return family.prepared_layout(item.kind, Prepared(item.width, item.height, seconds))


def predict(family, setup, row, layout_of=layout_of):
    """The table's cell for this row, by vllint's formulas."""
    items = parse_row(row)
    layouts = [layout_of(family, item, items) for item in items]
    if any(isinstance(layout, Failure) for layout in layouts):
        return RAISES
    if family.numbers_items:
        layouts = family.numbered(layouts)
    cells = []
    for item, layout in zip(items, layouts, strict=True):
        assert family.measures(item.kind)
        rate = family.audio_encoder.rate if item.kind == "audio" else None
        pieces = re.split(f"({'|'.join(map(re.escape, setup.pads))})", layout.text)
        pieces[1::2] = [pad * run for pad, run in zip(pieces[1::2], layout.runs, strict=True)]
        cells.append(describe("".join(pieces), setup.pads, layout.grid, rate))
    return " + ".join(cells)


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in TABLES for name in TABLES[version]])
def test_layouts_are_the_recorded_ones(version, name):
    setup = SETUPS[name]
    family = family_of(setup, version)
    assert {row: predict(family, setup, row) for row in setup.rows} == TABLES[version][name]


@pytest.mark.parametrize("name", ["qwen2-vl", "qwen3-vl, every frame", "glm-4v, every frame", "internvl"])
def test_media_that_a_trainer_has_sampled_are_laid_out_alike(name):
    setup = SETUPS[name]
    family = family_of(setup, NEWEST)
    assert {row: predict(family, setup, row, prepared_layout_of) for row in setup.rows} == TABLES[NEWEST][name]


def test_every_family_and_setup_is_recorded():
    assert list(TABLES[NEWEST]) == list(SETUPS)
    assert {setup.classes["processor"] for setup in SETUPS.values()} == {
        spec.processor_class for spec in FAMILIES.values()
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", SETUPS)
def test_the_installed_processors_still_give_the_newest_table(name):
    from record_families.real import record

    assert record(SETUPS[name]) == TABLES[NEWEST][name]
