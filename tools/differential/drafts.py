"""The project that is being generated, and the slips that fit any rows with `role` and `content` turns.

A slip is an ordinary mistake. Each is a function that changes a draft, and may return a fuller name for itself.
"""

import copy
import io
import json
import random
import re
from dataclasses import dataclass, field
from pathlib import PurePath

from differential import containers, conversations, media
from differential.conversations import Conversation
from differential.project import Project

TOOLS = [{"type": "function", "function": {"name": "zoom", "description": "Zoom in."}}]


@dataclass
class Draft:
    """A project while its slips are made."""

    rng: random.Random
    project: Project
    method: str  # the kind of training, such as sft or dpo
    suffix: str  # of its data files
    config: dict = field(default_factory=dict)
    made: list[Conversation] = field(default_factory=list)  # the conversation of each row
    rows: list[dict] = field(default_factory=list)
    features: bool = False  # its image column is saved as `datasets` saves an Image
    damage: bool = False  # its first file is left as an editor may leave it

    def pick(self, with_image: bool = False) -> tuple[dict, Conversation]:
        """Choose a row, and return it with its conversation. Raises IndexError if there is no such row."""
        return self.rng.choice(
            [pair for pair in zip(self.rows, self.made, strict=True) if pair[1].images or not with_image]
        )

    def some(self) -> list[dict]:
        """Choose one row or all."""
        return self.rows if self.rng.random() < 0.5 else [self.rng.choice(self.rows)]

    def converse(self, images: tuple[int, ...], videos: float, exchanges: tuple[int, ...], root: str = "") -> None:
        """Add a few conversations. `images` and `exchanges` are counts to choose from; `videos` is a probability."""
        rng = self.rng
        for _ in range(rng.randint(3, 4)):
            counts = rng.choice(images), int(rng.random() < videos), rng.choice(exchanges)
            self.made.append(conversations.conversation(rng, self.project, root, *counts))

    def slip(self, slips: list, wanted: int | None = None) -> None:
        """Apply slips until the project has `wanted`, by default 0 to 2. One that does not fit is undone."""
        wanted = self.rng.choice((0, 1, 1, 2, 0, 1)) if wanted is None else wanted
        for slip in self.rng.sample(slips, len(slips)):
            if len(self.project.slips) >= wanted:
                break
            before = copy.deepcopy((self.rows, self.made))
            try:
                self.project.slips.append(slip(self) or slip.__name__.replace("_", " "))
            except (LookupError, TypeError, AttributeError):
                self.rows, self.made = before
                self.project.rows[: len(self.made)] = [conversation.meant for conversation in self.made]

    def save(self, stem: str, rows: list[dict]) -> str:
        """Add a file of these rows, and return its path. Rows that Arrow can't hold go to JSON Lines."""
        try:
            path = f"{stem}.{self.suffix}"
            data = _with_features(rows) if self.features and self.suffix == "parquet" else None
            data = data or containers.saved(rows, path, self.rng)
        except (ValueError, TypeError):
            path, rows = f"{stem}.jsonl", json.loads(json.dumps(rows, default=lambda _: None))
            data = containers.saved(rows, path, self.rng)
        if self.damage and "json" in path and not path.endswith(".gz"):
            name, data = containers.slip_in_json(self.rng, data)
            self.damage = False
            self.project.slips.append(name)
        self.project.add(path, data)
        return path


def needs(condition: object) -> None:
    """Abandon the current slip unless the condition holds."""
    if not condition:
        raise LookupError("the slip does not fit")


def turns_of(conversation: Conversation) -> list[dict]:
    pairs = (zip(("user", "assistant"), pair, strict=True) for pair in conversation.exchanges)
    return [{"role": role, "content": text} for pair in pairs for role, text in pair]


def turns_in(row: dict) -> list[dict]:
    return row["messages"] if "messages" in row else row["prompt"]


def parts_of(text: str, **sources: list[dict]) -> list[dict]:
    """Split a text into typed parts. Each marker takes the next dict of keys that `sources` has for its kind."""
    parts = []
    for piece in filter(None, re.split("(<image>|<video>)", text)):
        kind = piece[1:-1] if piece in ("<image>", "<video>") else None
        more = sources[kind].pop(0) if sources.get(kind) else {}
        parts.append({"type": kind, **more} if kind else {"type": "text", "text": piece})
    return parts


def add_text(turn: dict, text: str) -> None:
    turn["content"] += text if isinstance(turn["content"], str) else [{"type": "text", "text": text}]


def like(turn: dict, role: str, text: str) -> dict:
    """Return a new turn whose content has the same form as that of `turn`: a string or typed parts."""
    return {"role": role, "content": text if isinstance(turn["content"], str) else parts_of(text)}


def embedded(path: str) -> dict:
    return {"bytes": media.content(PurePath(path).name), "path": PurePath(path).name}


def _with_features(rows: list[dict]) -> bytes:
    """Return Parquet in which the image columns are marked as `datasets` marks an Image."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    struct = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    features, columns = {}, {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        first = next(filter(None, values), None)
        item = first[0] if isinstance(first, list) else first
        if isinstance(item, dict) and set(item) == {"bytes", "path"}:
            features[key] = {"_type": "Image"} if item is first else {"_type": "List", "feature": {"_type": "Image"}}
            columns[key] = pa.array(values, struct if item is first else pa.list_(struct))
        else:
            columns[key] = pa.array(values)
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, file := io.BytesIO(), compression="none", write_statistics=False)
    return file.getvalue()


def _replaced(value, old: str, new):
    if isinstance(value, dict):
        return {key: _replaced(inner, old, new) for key, inner in value.items()}
    if isinstance(value, list):
        return [_replaced(item, old, new) for item in value]
    return new if value == old else value


# The slips.


def spoiled_image(draft: Draft) -> str:
    row, conversation = draft.pick(with_image=True)
    before = list(conversation.images)
    name = conversations.spoil_media(draft.rng, draft.project, conversation)
    for old, new in zip(before, conversation.images, strict=True):
        if old != new:
            row.update(_replaced(row, old, new))
    return name


def file_url(draft: Draft) -> None:
    row, conversation = draft.pick(with_image=True)
    row.update(_replaced(row, conversation.images[0], f"file://{conversation.images[0]}"))


def odd_metadata(draft: Draft) -> str:
    return containers.slip_in_types(draft.rng, draft.rows)


def edited_file(draft: Draft) -> None:
    needs("json" in draft.suffix)
    draft.damage = True


def renamed_media(draft: Draft) -> str:
    old = "images" if "images" in draft.rows[0] else "image"
    new = draft.rng.choice(
        [key for key in ("image", "images", "image_path", "img", "Images", "pictures") if key != old]
    )
    for row in draft.some():
        row[new] = row.pop(old)
    return f"{old} as {new}"


def images_as_one_value(draft: Draft) -> None:
    rows = draft.some()
    for row, first in zip(rows, [row["images"][0] for row in rows], strict=True):
        conversation = next(made for listed, made in zip(draft.rows, draft.made, strict=True) if listed is row)
        conversation.meant.media -= len(row["images"]) - 1
        row["images"] = first


def null_for_no_media(draft: Draft) -> None:
    is_absent = draft.rng.random() < 0.5
    row, key = draft.rng.choice(
        [(row, key) for row in draft.rows for key in ("images", "videos") if row.get(key) == []]
    )
    if is_absent:
        row.pop(key)
    else:
        row[key] = None


def spare_image(draft: Draft) -> None:
    row, conversation = draft.pick(with_image=True)
    row["images"].append(row["images"][0])
    conversation.meant.media += 1


def lost_image(draft: Draft) -> None:
    row, conversation = draft.pick(with_image=True)
    row["images"].pop()
    conversation.meant.media -= 1


def saved_as_text(draft: Draft) -> str:
    key = draft.rng.choice([key for key in ("messages", "prompt", "images") if key in draft.rows[0]])
    texts = [json.dumps(row[key]) for row in draft.rows]
    for row, text in zip(draft.rows, texts, strict=True):
        row[key] = text
    for conversation in draft.made:  # a loader may train on that text as it stands
        conversation.meant.is_spoiled = True
    return f"{key} as JSON text"


def sharegpt_turns(draft: Draft) -> str:
    names = draft.rng.choice(({"user": "human", "assistant": "gpt"}, {}))
    keys = draft.rng.choice((("from", "value"), ("role", "content")))
    old = "messages" if "messages" in draft.rows[0] else "prompt"
    new = draft.rng.choice((old, "conversations"))
    for row in draft.rows:
        turns = [(names.get(turn["role"], turn["role"]), turn["content"]) for turn in row[old]]
        del row[old]
        row[new] = [dict(zip(keys, turn, strict=True)) for turn in turns]
    return f"{new} with {keys[0]} {names.get('user', 'user')}"


def system_column(draft: Draft) -> None:
    row, conversation = draft.pick()
    row["system"] = f"Be brief. {meant_word(draft, conversation)}"


def system_turn(draft: Draft) -> str:
    row, conversation = draft.pick()
    turns = turns_in(row)
    place = draft.rng.choice((0, 0, 1))
    turn = like(turns[0], "system", "Be brief. ")
    add_text(turn, meant_word(draft, conversation))
    turns.insert(place, turn)
    return f"system turn at {place}"


def odd_role(draft: Draft) -> str:
    turn = draft.rng.choice(turns_in(draft.pick()[0]))
    turn["role"] = {"user": draft.rng.choice(("User", "human")), "assistant": "model"}[turn["role"]]
    return f"role {turn['role']}"


def tool_use(draft: Draft) -> str:
    row, conversation = draft.pick()
    turns, rng = turns_in(row), draft.rng
    call = like(turns[0], "assistant", "Let me look.") | rng.choice(({}, {}, {"content": None}))
    results = [like(turns[0], "tool", "Zoomed.") for _ in range(rng.randint(1, 2))]
    function = {"name": "zoom", "arguments": {"side": meant_word(draft, conversation)}}
    turns[1:1] = [call | {"tool_calls": [{"type": "function", "function": function}]}, *results]
    tools = rng.choice((TOOLS, json.dumps(TOOLS), None))
    if tools:
        row["tools"] = tools
    return f"tool use, {len(results)} results, tools as {type(tools).__name__}"


def stray_token(draft: Draft) -> str:
    token = draft.rng.choice(("<|image_pad|>", "<audio>", "<image>", "<video>"))
    add_text(turns_in(draft.pick()[0])[0], f" {token}")
    return f"stray {token}"


def long_question(draft: Draft) -> None:
    add_text(turns_in(draft.pick()[0])[0], " and so on" * draft.rng.choice((60, 400)))


def no_answer(draft: Draft) -> None:
    row, conversation = draft.pick()
    row["messages"].pop()
    conversation.meant.answers.pop()
    conversation.meant.is_spoiled = conversation.meant.is_split = True


def meant_word(draft: Draft, conversation: Conversation) -> str:
    """Return a new marker word, which the conversation's prompt is now meant to hold."""
    conversation.meant.words.append(conversations.word(draft.project, "q"))
    return conversation.meant.words[-1]


SLIPS = [
    spoiled_image, spoiled_image, file_url, odd_metadata, edited_file, renamed_media, renamed_media,
    images_as_one_value, null_for_no_media, null_for_no_media, spare_image, lost_image, saved_as_text, sharegpt_turns,
    system_column, system_turn, odd_role, tool_use, stray_token, long_question, no_answer,
]  # fmt: skip
