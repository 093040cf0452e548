"""A rule or a trainer that reads texts in any way at all must see every row's own text."""

import re
from contextlib import suppress

import pytest

from support.rows import chat
from vllint.core.findings import DraftFinding
from vllint.core.settings import Settings
from vllint.measure import measure, read
from vllint.measure.engine import FastEngine
from vllint.measure.row import Context
from vllint.measure.trainer.registry import trainer_class
from vllint.media.library import MediaLibrary
from vllint.models import load_model
from vllint.rules.base import Example, Rule
from vllint.rules.linter import Linter


def catching(test):
    def careless(text):
        with suppress(Exception):
            return test(text)
        return False

    return careless


# Each is true of a Text that says "TODO". A stand-in notices these, though their exceptions are caught.
NOTICED = {
    "a method": catching(lambda part: part.text.startswith("TODO")),
    "a method if it has one": catching(lambda part: hasattr(part.text, "lower") and part.text.lower() == "todo"),
    "isinstance and ==": catching(lambda part: isinstance(part.text, str) and part.text == "TODO"),
    "len": catching(lambda part: len(part.text) == 4),
    "repr": catching(lambda part: "TODO" in repr(part.text)),
    "iteration": catching(lambda part: "T" in list(part.text)),
    "a slice": catching(lambda part: part.text[:2] == "TO"),
    "a sum": catching(lambda part: "> " + part.text == "> TODO"),
    "a set": catching(lambda part: part.text in {"TODO"}),
    "order": catching(lambda part: part.text > "S"),
    "a search": lambda part: "TODO" in part.text,
}
# No stand-in could notice these.
UNNOTICED = {
    "type": lambda part: type(part.text) is str and part.text == "TODO",
    "a pattern": catching(lambda part: re.search("TODO", part.text)),
    "join": catching(lambda part: "".join([part.text]) == "TODO"),
    "the outline": lambda part: part.outline == "TODO",
}
ANY_USE = NOTICED | UNNOTICED
# The bad rows among 100: one or all but one, first or last, or second, where a structure is learned.
BAD_ROWS = [[0], [1], [99], list(range(1, 100)), list(range(99)), [0, *range(2, 100)]]
PLAIN = trainer_class("hf")


def rule_named(name, **fields):
    example = Example({})
    return Rule(name=name, severity="error", summary="", doc="", remedy="", failing=example, passing=example, **fields)


def rows_of(bad_rows, trainer=PLAIN, rules=()):
    """The linter, and the 100 rows as it measures them."""
    settings = Settings(trainer="hf")
    model = load_model("qwen3-vl", settings)
    trainer = trainer(settings, model, model.family)
    context = Context(trainer, FastEngine(trainer), MediaLibrary(("",), "", settings))
    linter = Linter(context, {rule.name: rule for rule in rules})
    values = (chat("Is it?", "TODO" if number in bad_rows else "Fine.") for number in range(100))
    return linter, (measure(read(value, context), context) for value in values)


def assert_rule_finds_all(rule):
    for bad_rows in BAD_ROWS:
        linter, rows = rows_of(bad_rows, rules=[rule])
        assert [number for number, row in enumerate(rows) if linter.lint(row).findings] == bad_rows


def structure_check(test):
    return lambda structure: [DraftFinding("unfinished") for part in structure.sample.texts if test(part)]


@pytest.mark.parametrize("use", ANY_USE)
def test_a_structure_rule_gets_real_texts(use):
    assert_rule_finds_all(rule_named("careless", structure=structure_check(ANY_USE[use])))


@pytest.mark.parametrize("use", ANY_USE)
def test_a_plugins_rule_that_reaches_into_the_structure_gets_real_texts(use):
    check = structure_check(ANY_USE[use])
    assert_rule_finds_all(rule_named("careless", chat=lambda row: check(row.structure), package="outside"))


@pytest.mark.parametrize("use", NOTICED)
def test_a_rule_that_shares_structures_is_noticed_though_it_catches(use):
    assert_rule_finds_all(rule_named("careless", structure=structure_check(NOTICED[use]), shares_structures=True))


def assert_trainer_finds_all(test, **declared):
    class Prompt(PLAIN.prompt_class):
        def read(self, sample):
            reading = super().read(sample)
            return reading.report("dropped-row", "drops", "unfinished") if any(map(test, sample.texts)) else reading

    for bad_rows in BAD_ROWS:
        _, rows = rows_of(bad_rows, type("Careless", (PLAIN,), {"prompt_class": Prompt, **declared}))
        assert [number for number, row in enumerate(rows) if row.reading.stop] == bad_rows


@pytest.mark.parametrize("use", ANY_USE)
def test_a_subclass_of_a_trainer_gets_real_texts(use):
    assert_trainer_finds_all(ANY_USE[use])


@pytest.mark.parametrize("use", NOTICED)
def test_a_trainer_that_shares_structures_is_noticed_though_it_catches(use):
    assert_trainer_finds_all(NOTICED[use], shares_structures=True)


def test_code_that_declares_it_does_share():
    _, rows = rows_of([], rules=[rule_named("careful", structure=lambda _: (), shares_structures=True)])
    assert sum(row.structure.is_skeleton for row in rows) == 99
