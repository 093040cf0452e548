"""Text for the benchmark's rows, from what is already installed."""

import ast
import random
import re
import sysconfig
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from pathlib import Path
from pydoc_data.topics import topics

# Gives about this many tokens of text.
Writer = Callable[[random.Random, float], str]

CHARACTERS_A_TOKEN = 4.6
SENTENCE = re.compile(r"[A-Z][A-Za-z0-9 ,;:'\"()/-]{20,240}[a-z)][.?]")
PACKAGES = ("asyncio", "concurrent", "email", "http", "importlib", "logging", "multiprocessing", "unittest", "urllib")


@cache
def _sentences() -> list[str]:
    """Collect sentences from Python's language reference and its library's docstrings."""
    library = Path(sysconfig.get_path("stdlib"))
    texts = list(topics.values())
    for folder in (library, *(library / package for package in PACKAGES)):
        for path in folder.glob("*.py"):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            kinds = ast.Module | ast.ClassDef | ast.FunctionDef
            texts += [ast.get_docstring(node) or "" for node in nodes if isinstance(node, kinds)]
    paragraphs = (" ".join(paragraph.split()) for text in texts for paragraph in text.split("\n\n"))
    sentences = {sentence for paragraph in paragraphs for sentence in re.split(r"(?<=[.?]) (?=[A-Z])", paragraph)}
    return sorted(sentence for sentence in sentences if SENTENCE.fullmatch(sentence) and sentence.count(" ") >= 4)


@cache
def _words() -> list[str]:
    return sorted(set(re.findall(r"[a-z]{5,}", " ".join(_sentences()))))


def _rare_word(chance: random.Random) -> str:
    if chance.random() < 0.25:
        return str(chance.randrange(10 ** chance.randint(2, 5)))
    return (chance.choice(_words())[:4] + chance.choice(_words())[-4:]).capitalize()


def english(chance: random.Random, tokens: float) -> str:
    """Real sentences in paragraphs and lists.

    They hold far fewer distinct words than a dataset does, which would flatter a tokenizer's cache. So one in five
    gains a number or a made-up name: ten million words then have over 100,000 distinct ones, as real text has.
    """
    pieces, left = [], tokens * CHARACTERS_A_TOKEN
    while True:
        sentence = chance.choice(_sentences())
        if pieces and len(sentence) > 2 * left:
            return "".join(pieces[:-1])
        if chance.random() < 0.2:
            words = sentence.split(" ")
            words.insert(chance.randrange(1, len(words)), _rare_word(chance))
            sentence = " ".join(words)
        pieces += sentence, chance.choice((" ",) * 8 + ("\n\n", "\n- "))
        left -= len(sentence) + 1


def typeset(chance: random.Random, tokens: float) -> str:
    """Write English with the curly quotes and dashes of text from the web or from a model."""
    text = re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", english(chance, tokens))
    return text.replace("'", "\u2019").replace("; ", "\u2014").replace(", ", " \u2013 ", 1)


def chinese(model: str) -> Writer:
    """Return a writer that draws the model's own Chinese words by Zipf's law, since Python ships no such prose."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    tokens_as_text = tokenizer.batch_decode([[token] for token in range(tokenizer.vocab_size)])
    words = [text for text in tokens_as_text if re.fullmatch("[\u4e00-\u9fff]+", text)]
    weights = list(accumulate(1 / (rank + 30) for rank in range(len(words))))

    def write(chance: random.Random, tokens: float) -> str:
        clauses = (
            "".join(chance.choices(words, cum_weights=weights, k=chance.randint(3, 11)))
            + chance.choice("\uff0c\uff0c\u3001\u3002")
            for _ in range(max(round(tokens / 8), 1))
        )
        return "".join(clauses)[:-1] + "\u3002"

    return write
