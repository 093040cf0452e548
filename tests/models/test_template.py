"""However a template reads the text, rows that share a structure count as what transformers renders for each."""

import json
import random

import jinja2
import pytest
from tokenizers import Tokenizer

from released.models import write_model
from support.rows import write_jsonl

FRAME = """
{%- macro joined(turn) %}{% for part in turn.content %}{{ part.text or "<pad>" }}{% endfor %}{% endmacro -%}
{%- for turn in messages %}{% set text = joined(turn) %}[{{ turn.role }}]BODY{% endfor %}"""
# Each of these reads the text in a way that holes can stand for.
FOLLOWED = [
    "{{ text }}",
    "{{ text | trim }}",
    "{{ text.lstrip('\\n') }}",
    "{{ 'empty' if text | trim == '' else text }}",
    "{{ text.split('</think>')[-1].strip() if '</think>' in text else text }}",
    "{{ 'plain' if '<think>' not in text else text.replace('<think>', '') }}",
    "{{ 'both' if text.startswith('<think>') and text.endswith('</think>') else text }}",
    "{{ turn.content | selectattr('type', 'equalto', 'text') | map(attribute='text') | join('|') }}",
]
UNFOLLOWED = [
    "{{ text }}{{ text if loop.last }}",
    "{{ 'just that' if text == 'cat' else text }}",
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
    "{{ text.replace('cat', 'lion') }}",
    "{{ text | replace('a', 'aaa') }}",
    "{{ text | wordcount }}",
    "{{ text | truncate(4, leeway=0) }}",
    "{{ text | first }}",
    "{{ text | list | join('-') }}",
    "{{ text | indent(3) }}",
    "{{ text | e }}",
    "{{ text * 2 }}",
    "{{ text.startswith(('cat', 'A')) }}",
    "{{ text.split(sep=' ') | length }}",
    "{{ text.splitlines() | first }}",
    "{{ {'cat': 'a feline'}.get(text, text) }}",
    "{{ {'cat': 'a feline'}[text] }}",
    "{{ [text, 'b'] | sort | first }}",
    "{{ [text] | map('length') | sum }}",
    "{{ [text] | select('equalto', 'cat') | list | length }}",
    "{{ [text] | map(attribute=0) | join }}",
    "{{ 'again' if loop.changed(text) }}",
    "{% set kept = namespace(text=text) %}{{ kept.text[1:] }}",
    "{% filter upper %}{{ text }}{% endfilter %}",
    "{% set block %}{{ text }}{% endset %}{{ block | length }}",
]
WORDS = ["cat", "a", "A dog", "b\nc", "</", "think>", "猫", "\ue000", "\U000f0000", "{0}", "'", "x" * 12]
# Rows of one outline share a structure, if their words allow it.
OUTLINES = [
    "#",
    "#",
    "#",
    "",
    " ",
    "\n#",
    "# \n",
    "<think>#</think>",
    "<think>\n#\n</think>\n\n#",
    "#</think>#",
    "<think>",
]


def conversation(question, *answer):
    texts = {"user": [question], "assistant": answer}
    return [{"role": role, "content": [{"type": "text", "text": text} for text in texts[role]]} for role in texts]


def conversations(structures=20, each=8):
    chance = random.Random(0)

    def filled(outline):
        return "".join(chance.choice(WORDS) if letter == "#" else letter for letter in outline)

    for _ in range(structures):
        outlines = chance.choices(OUTLINES, k=chance.choice([2, 2, 3]))
        yield from (conversation(*map(filled, outlines)) for _ in range(each))


def prose(number=200):
    for index in range(number):
        answer = f"<think>\nSo {index}.\n</think>\n\nIt is {index}. " if index % 2 else f"It is {index}."
        yield conversation(f"What is {index}?", answer)


@pytest.fixture
def renders(vllint, tmp_path, monkeypatch):
    """Holds each row's count against transformers' render. Gives how often Jinja ran, for each row."""
    from transformers.utils.chat_template_utils import render_jinja_template

    write_model("qwen3", model := tmp_path / "model")
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')  # tokenizer.json as it is
    tokenizer, runs, real_run = Tokenizer.from_file(str(model / "tokenizer.json")), [], jinja2.Template.render
    monkeypatch.setattr(
        jinja2.Template, "render", lambda *passed, **named: runs.append(1) or real_run(*passed, **named)
    )

    def length(source, messages):
        try:
            (text,), _ = render_jinja_template([messages], chat_template=source)
        except Exception:
            return None
        return len(tokenizer.encode(text).ids)

    def run(source, rows):
        (model / "chat_template.jinja").write_text(source)
        data = write_jsonl(tmp_path / "data.jsonl", [{"messages": messages} for messages in rows])
        expected = [length(source, messages) for messages in rows]
        runs.clear()
        counted = vllint("count", data, "-m", model, "-j1").lines
        assert any(expected) and [line["length"] for line in counted] == expected
        return len(runs) / len(rows)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("body", FOLLOWED + UNFOLLOWED)
def test_any_reading_of_the_text(body, renders):
    assert renders(FRAME.replace("BODY", body), list(conversations())) > 0


@pytest.mark.parametrize("body", FOLLOWED)
def test_jinja_runs_for_each_structure_and_not_for_each_row(body, renders):
    assert renders(FRAME.replace("BODY", body), list(prose())) < 0.1


@pytest.mark.parametrize(
    "name",
    [
        "processors/qwen2.5-vl",
        "processors/qwen3-vl",
        "checkpoints/qwen3.5",
        "checkpoints/gemma-3",
    ],
)
def test_published_templates(name, reference_data, renders):
    plain, wrapped = (reference_data / name / f"chat_template.{suffix}" for suffix in ("jinja", "json"))
    source = plain.read_text() if plain.exists() else json.loads(wrapped.read_text())["chat_template"]
    renders(source, list(conversations(60)))
    assert renders(source, list(prose())) < 0.1
