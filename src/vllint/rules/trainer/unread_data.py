import re
from typing import Any

from vllint.core.findings import DraftFinding
from vllint.core.messages import quoted
from vllint.data.dialects.assembly import holds_turns
from vllint.data.dialects.sample import TAG, KeyPath, NotASampleError, Slot, Text, Turn, dotted
from vllint.data.dialects.turns import read_turns
from vllint.data.dialects.view import View
from vllint.measure.row import AnyRow, ChatRow, Item
from vllint.measure.structure import Structure
from vllint.measure.unread import left_out
from vllint.media.kinds import KINDS, kind_of_file, named_kind
from vllint.media.kinds.base import Kind
from vllint.rules.base import Example, Results, Rule, chat_row
from vllint.rules.media import about

_TEMPLATE_REMEDY = "Train with a chat template that writes it, or put it into the text of a turn that is kept."
_ENCODED_IMAGE = re.compile(r"data:image/|/9j/4|iVBORw0KGgo")
_IMAGE_BYTES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")
_LONGEST_PATH, _SHORTEST_IMAGE = 1024, 64
_CODEC_PADDING = 0.1  # seconds, which MP3 and AAC add to a clip
_AS_TURNS = View({})


def check_prompt(structure: Structure) -> Results:
    """Report the turns, tool calls and tools that the chat template leaves out."""
    sample = structure.sample
    if structure.reading.stop:
        return
    turns, calls, tools = left_out(sample, structure.trainer)
    if turn := next(filter(_has_words, (sample.turns[index] for index in turns)), None):
        message = f"the chat template leaves out this {quoted(turn.stored_role, 40)} turn"
        yield DraftFinding(message, dotted(turn.at), remedy=_TEMPLATE_REMEDY, warning=True)
    if calls:
        answers = [(index, turn) for index, turn in enumerate(sample.turns) if turn.role == "assistant"]
        learns = sample.prompt_only or any(_has_words(one) or (one.extras and at not in calls) for at, one in answers)
        turn = sample.turns[calls[0]]
        result = ""
        if not _has_words(turn):
            result = ", so the turn is empty" if learns else ", so no answer is left to train on"
        message = f"the chat template leaves out this tool call{result}"
        yield DraftFinding(message, dotted((*turn.at, "tool_calls")), remedy=_TEMPLATE_REMEDY, warning=bool(learns))
    if tools:
        yield DraftFinding("the chat template leaves out the tools", "tools", remedy=_TEMPLATE_REMEDY, warning=True)


def check_audio(item: Item, row: AnyRow) -> Results:
    if item.kind != "audio" or item.info is None or item.layout is None:
        return ()
    audio_encoder, seconds = row.context.trainer.media.processor.audio_encoder, item.info.seconds
    if audio_encoder is None or audio_encoder.most is None:
        return ()
    if seconds <= (kept := audio_encoder.most / audio_encoder.rate) + _CODEC_PADDING:
        return ()
    finding = about(row, item, f"is {seconds:.1f} s long, and the model hears only its first {kept:g} s")
    remedy = f"Split the clip and its answer into pieces of at most {kept:g} s."
    return (finding._replace(warning=True, remedy=remedy, rests_on_model=True),)


def _has_words(turn: Turn) -> bool:
    return any(isinstance(part, Text) and part.outline.strip() for part in turn.parts)


def check_keys(row: ChatRow) -> Results:
    """Report the first key that is not read, but holds media or a conversation."""
    # A plain loop: most rows have such a key, and nearly all of those hold a word or two of metadata.
    for at, may_be_media in row.structure.unread_keys:
        value: Any = row.value
        try:
            for key in at:
                value = value[key]
        except (LookupError, TypeError):  # the trainer made this key up as it read the row
            continue
        if type(value) is str:
            if value[:1] == "[":
                value = _AS_TURNS.of({"messages": value})["messages"]  # a list, saved as text
            elif not may_be_media or ("." not in value and "/" not in value and len(value) < _SHORTEST_IMAGE):
                continue
        if holds_turns(value):
            finding = _unread_conversation(at, value, row)
        else:
            finding = _unread_media(at, value) if may_be_media else None
        if finding is not None and not row.is_rejected:  # the first branch has said it
            return (finding,)
    return ()


def _unread_media(at: KeyPath, value: Any) -> DraftFinding | None:
    key = str(at[-1])
    if (kind := _kind_held(value, named_kind(key))) is None:
        return None
    message = f"the key {quoted(key)} is not read, so the row is trained on without its {kind}"
    where = f"List it in the row's `{kind}s`" + (" or map it with --columns" if len(at) == 1 else "")
    remedy = f"{where}, and mark its place in the text. If it is metadata, call it `source`."
    return DraftFinding(message, dotted(at), remedy=remedy)


def _kind_held(value: Any, named: Kind | None) -> Kind | None:
    """The kind of media that a value is, or names. Under a name that suggests one, a URL or bytes are enough."""
    if isinstance(value, list):
        value = value[0] if value else None
    if isinstance(value, dict):
        value = next(filter(None, map(value.get, ("bytes", "path", "url", *KINDS))), None)
    if isinstance(value, bytes):
        return named or ("image" if value.startswith(_IMAGE_BYTES) else None)
    if not isinstance(value, str):
        return "image" if hasattr(value, "getpixel") else None
    if _ENCODED_IMAGE.match(value):
        return "image"
    # A sentence may end in a file's name.
    if len(value) > _LONGEST_PATH or (not named and " " in value):
        return None
    return kind_of_file(value.partition("?")[0]) or (named if "://" in value else None)


def _unread_conversation(at: KeyPath, value: Any, row: ChatRow) -> DraftFinding | None:
    """The finding on a conversation under a key that is not read. A copy, or one with only other answers, is none."""
    try:
        parts = [part for turn in read_turns(value, at) if turn.role == "user" for part in turn.parts]
    except NotASampleError:
        return None
    start, sample = f"the key {quoted(str(at[-1]))} holds a conversation that is not read", row.structure.sample
    remedy = "Move it to `messages`, or map its column with --columns and in the trainer's config."
    slot = next((part for part in parts if isinstance(part, Slot) and part.ref), None)
    if slot is not None and not sample.refs:
        return DraftFinding(f"{start}, so the row is trained on without its {slot.kind}", dotted(at), remedy=remedy)
    texts = (piece.strip() for part in parts if isinstance(part, Text) for piece in TAG.split(part.text)[::2])
    if any(text not in row.text for text in texts):
        return DraftFinding(f"{start}, so the model never gets its turns", dotted(at), remedy=remedy, warning=True)
    return None


RULE = Rule(
    name="unread-data",
    severity="error",
    summary="The row holds something that the model never gets",
    doc="""
    The rule finds a media file or a conversation under a key that is not read, what the chat template of a model folder
    leaves out (Qwen2.5-VL's writes no tool call), and what a trainer's own loader discards. It is an error for media,
    and if no answer is left to train on. For turns, tool calls and tools it is a warning. A copy of the conversation,
    spare answers, reward columns and metadata such as `id` or `source` are not reported.

    Audio that is longer than the model takes is a warning, since its answer is about all of it. Qwen2-Audio and Gemma
    keep 30 s, and Qwen2.5-Omni 300 s. Qwen3-Omni keeps all, but under LLaMA-Factory only 30 s.
    """,
    remedy="Move it to a column that is read, or map its column with --columns and in the trainer's config.",
    failing=Example(chat_row("What is it?", images=[], picture="448x512.png")),
    passing=Example(chat_row(id="448x512.png")),
    structure=check_prompt,
    chat=check_keys,
    media=check_audio,
    corrupts=True,
    one_per_field=True,
    shares_structures=True,
)
