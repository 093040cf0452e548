import re
from functools import lru_cache

from vllint.dialects.media_refs import MEDIA_KEYS
from vllint.dialects.sample import KINDS, Kind, Row, dotted
from vllint.dialects.turns import MARKERS
from vllint.measure.measurement import ChatRow, StoredRow
from vllint.rules.base import Example, Problem, Results, Rule
from vllint.rules.examples import chat_row
from vllint.rules.stored.places import has_foreign_ids
from vllint.wording import counted, quoted

_SHORT_NAMES: dict[Kind, str] = {"image": r"im(a?g|ages?)s?|pic(ture)?s?|photos?", "video": r"vid(eo)?s?|clips?"}
_SUFFIXES: dict[Kind, str] = {"image": r"jpe?g|png|webp|gif|bmp|tiff?", "video": r"mp4|mkv|webm|avi|mov"}


@lru_cache(maxsize=1024)
def _named_kind(key: str) -> Kind | None:
    """The kind of media that a column's name suggests, unless it is a name that is read."""
    for kind, names in _SHORT_NAMES.items():
        if key not in MEDIA_KEYS[kind] and re.fullmatch(rf"({names})(_?(file|url|name|list|path)s?)?", key, re.I):
            return kind
    return None


def _unread_columns(row: Row) -> Results:
    """By name, type and emptiness alone: rows that are alike in those may skip the rules."""
    for key, value in row.items():
        if isinstance(key, str) and isinstance(value, str | list) and value and (kind := _named_kind(key)):
            message = f"the key {quoted(key)} is not read, so the row is trained on as text alone"
            yield Problem(message, key, remedy=f"Rename that key to `{kind}s`, and add a marker.", warning=True)
            return


def near_miss_key(row: Row, kind: Kind) -> str | None:
    """A column that seems to hold the media, under a name that is not read."""
    import difflib

    for key, value in row.items():
        first = value[0] if isinstance(value, list) and value else value
        if not isinstance(key, str) or key in MEDIA_KEYS[kind] or not isinstance(first, str | dict):
            continue
        holds_file = isinstance(first, str) and re.search(rf"\.({_SUFFIXES[kind]})\Z", first[-8:], re.IGNORECASE)
        if _named_kind(key) == kind or holds_file or difflib.get_close_matches(key, MEDIA_KEYS[kind][:2], cutoff=0.8):
            return key
    return None


def check_chat(row: ChatRow) -> Results:
    sample = row.sample
    if not sample.spare and len(sample.slots) == len(row.items):
        if not row.items:
            yield from _unread_columns(sample.row)
        return
    for kind in KINDS:
        slots = [slot for _, slot in sample.slots if slot.kind == kind]
        listed = sum(item.kind == kind for item in row.items)
        if len(slots) == listed:
            continue
        noun = f"{MARKERS[kind]} marker" if all(slot.offset is not None for slot in slots) else f"{kind} place"
        message = f"the conversation has {counted(len(slots), noun)}, but the row lists {counted(listed, kind)}"
        at = next((slot.at for slot in slots if slot.ref is None), None)
        at = at or next(ref.at for ref in sample.spare if ref.kind == kind)
        remedy = None
        if not listed and (key := near_miss_key(sample.row, kind)):
            message += f"; the key {quoted(key)} is not read"
            remedy = f"Rename that key to `{kind}s`."
        yield Problem(message, dotted(at), listed, len(slots), remedy)


def check_stored(row: StoredRow) -> Results:
    for kind, spans in row.unpaired.items():
        stored = row.sample.media[kind]
        if not stored.grids and not stored.malformed_grids and not row.markup.flaws:
            listed = len(stored.refs or ())
            yield Problem(
                f"{row.sample.key} holds {counted(spans, f'{kind} span')}, but the row lists {counted(listed, kind)}",
                row.sample.key,
                listed,
                spans,
                "Tokenize the row again. A missing span means truncation, or a prompt without its marker.",
                by_model=has_foreign_ids(row) or (kind == "video" and spans > listed > 0),
            )


RULE = Rule(
    name="marker-count",
    severity="error",
    summary="There are more or fewer markers than media",
    doc="""
    Each `<image>` and `<video>` in the text, and each typed part with no source of its own, takes the
    next listed file. A marker counts wherever it stands, even in an answer that quotes HTML. In a stored
    row with no grids, the spans are counted against the listed files. ms-swift mends either fault, so
    there it is a warning. Media in a column that the trainer never reads, such as `videos` under TRL, are
    an error. A row with no media, but with a column such as `img` or `image_url`, is a warning.
    """,
    remedy="Give each listed file exactly one marker, and reword text that only mentions one.",
    fix="unsafe",
    failing=Example(chat_row("<image><image>What is it?")),
    passing=Example(chat_row()),
    chat=check_chat,
    stored=check_stored,
    stops_loading=True,
)
