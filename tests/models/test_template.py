"""A template's output, filled in from the outline of a structure, is what transformers renders for the row itself."""

import json
import random

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from vllint.dialects.turns import read_turns
from vllint.models.template import ChatTemplate, TemplateRefusedError, messages_of

FRAME = """
{%- macro joined(turn) %}{% for part in turn.content %}{{ part.text or "<pad>" }}{% endfor %}{% endmacro -%}
{%- for turn in messages %}{% set text = joined(turn) %}[{{ turn.role }}]BODY{% endfor %}"""
# Each of these reads the text in a way that holes can stand for.
FOLLOWED = [
    "{{ text }}",
    "{{ text }}{{ text if loop.last }}",
    "{{ text | trim }}",
    "{{ text.lstrip('\\n') }}",
    "{{ 'empty' if text | trim == '' else text }}",
    "{{ text.split('</think>')[-1].strip() if '</think>' in text else text }}",
    "{{ 'plain' if '<think>' not in text else text.replace('<think>', '') }}",
    "{{ 'both' if text.startswith('<think>') and text.endswith('</think>') else text }}",
    "{{ 'just that' if text == 'cat' else text }}",
    "{{ turn.content | selectattr('type', 'equalto', 'text') | map(attribute='text') | join('|') }}",
]
UNFOLLOWED = [
    "{{ text[:3] }}",
    "{{ text[0] }}",
    "{{ text | length }}",
    "{{ text | upper }}",
    "{{ text | tojson }}",
    "{{ turn | tojson }}",
    "{{ turn.content }}",
    "{{ text.strip('a') }}",
    "{{ text.split() | length }}",
    "{{ '%.2s' % text }}",
    "{{ '{:.2}'.format(text) }}",
    "{{ text in 'a cat' }}",
    "{{ text in ['cat', 'a'] }}",
    "{{ text == joined(messages[0]) }}",
    "{{ 'a' < text < 'd' }}",
    "{{ text > 'b' }}",
    "{{ text is lower }}",
    "{{ text.split(' ').count('cat') }}",
    "{% for letter in text %}.{% endfor %}",
    "{{ turn.content | map(attribute='text', default='') | unique | list | length }}",
    "{{ 'cut' if 'k><' in '<think>' ~ text else text }}",
    "{{ raise_exception(text) if 'cat' in text else text }}",
]
WORDS = ["cat", "a", "A dog", " ", "\n", "<think>", "</think>", "</", "think>", "<image>", "猫", "\ue000", "{0}"]


def conversations(number):
    chance = random.Random(0)
    for _ in range(number):
        texts = ["".join(chance.choices(WORDS, k=chance.choice([0, 1, 1, 2, 3]))) for _ in range(3)]
        parts = [{"type": "text", "text": text} for text in texts[1 : chance.choice([2, 2, 3])]]
        turns = [{"role": "user", "content": texts[0]}, {"role": "assistant", "content": parts}]
        yield read_turns(turns, ("messages",))


def runs_of_jinja(source, monkeypatch, rows):
    """Holds every render against transformers'. Gives the share of the rows for which Jinja ran."""
    template, runs, real_run = ChatTemplate(source, {"bos_token": "<bos>"}), [], ChatTemplate._run
    monkeypatch.setattr(ChatTemplate, "_run", lambda *passed: runs.append(1) or real_run(*passed))
    for turns in rows:
        try:
            (expected,), _ = render_jinja_template([messages_of(turns)], chat_template=source, bos_token="<bos>")
        except Exception:
            with pytest.raises(TemplateRefusedError):
                template.render(turns)
        else:
            assert template.render(turns) == expected
    return len(runs) / len(rows)


def prose(number):
    for index in range(number):
        answer = f"<think>\nSo {index}.\n</think>\n\nIt is {index}. " if index % 2 else f"It is {index}."
        turns = [{"role": "user", "content": f"<image>\nWhat is {index}?"}, {"role": "assistant", "content": answer}]
        yield read_turns(turns, ("messages",))


@pytest.mark.parametrize("body", FOLLOWED + UNFOLLOWED)
def test_any_reading_of_the_text(body, monkeypatch):
    assert runs_of_jinja(FRAME.replace("BODY", body), monkeypatch, list(conversations(500))) > 0


@pytest.mark.parametrize("body", FOLLOWED)
def test_jinja_runs_for_each_structure_and_not_for_each_row(body, monkeypatch):
    assert runs_of_jinja(FRAME.replace("BODY", body), monkeypatch, list(prose(200))) < 0.1


@pytest.mark.parametrize(
    "name",
    [
        "processors/qwen2.5-vl",
        "processors/qwen3-vl",
        "checkpoints/qwen3.5",
        "checkpoints/gemma-3",
    ],
)
def test_published_templates(name, reference_data, monkeypatch):
    plain, wrapped = (reference_data / name / f"chat_template.{suffix}" for suffix in ("jinja", "json"))
    source = plain.read_text() if plain.exists() else json.loads(wrapped.read_text())["chat_template"]
    runs_of_jinja(source, monkeypatch, list(conversations(500)))
    monkeypatch.undo()
    assert runs_of_jinja(source, monkeypatch, list(prose(200))) < 0.1
