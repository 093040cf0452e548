"""What a training error means, and its likely causes."""

import math
from typing import NamedTuple

from vllint.commands.explain.clues import Clue
from vllint.core.messages import counted
from vllint.rules import RULES


class Cause(NamedTuple):
    """One possible cause of an error, with the rules that find its rows."""

    name: str
    text: str
    rules: tuple[str, ...] = ()  # empty if the cause is not in the data, so that no scan can find it


_TRUNCATION = Cause(
    "truncation",
    "Truncation: the length limit cut off placeholders, but every feature was kept. "
    "Raise the limit or lower max_pixels.",
    ("truncated-media", "broken-span"),
)
_NO_MARKER = Cause(
    "no-marker",
    "A file has no marker, or its marker is in a turn whose media the chat template drops.",
    ("marker-count", "misplaced-marker"),
)
_STRAY = Cause(
    "stray-placeholder",
    "The text holds a literal placeholder, or a marker that stands for no file. It fails on the same sample each time.",
    ("control-token", "marker-count", "broken-span"),
)
_DRIFT = Cause(
    "drift", "Drift: stored tokens hold a run of the wrong length. `vllint fix` repairs it.", ("token-drift",)
)
_POLICY = Cause(
    "sampled-pad",
    "In RL, at a random step: the policy sampled a pad token. That is not in the data; ban vision tokens in "
    "sampling, and guard each batch with vllint.check_batch.",
)
_CONFIG = Cause(
    "config",
    "If every row fails, by one for each image: the model's config and its processor disagree.",
    ("config-mismatch",),
)
_MARKED_TWICE = Cause("repeated-marker", "One file is marked more than once.", ("marker-count",))
_FRAMES = Cause(
    "frame-counts",
    "A row has several videos, and the trainer expanded them all with the first one's frame count.",
    ("trainer-crash",),
)
_SETTING = Cause(
    "setting",
    "If the ratio is steady from row to row: the tokens were cached under another max_pixels or model.",
    ("setting-mismatch", "stale-grid"),
)
_CACHE = Cause(
    "generation-cache",
    "A generation cache passed one new token with the full-length mask. Match the versions of transformers and of "
    "whatever patches the model (such as Liger-Kernel), or turn the patch off for generation.",
)
_COLUMNS = Cause(
    "misaligned-columns",
    "attention_mask and input_ids differ in length: one was cut, padded or resized without the other.",
    ("misaligned-columns",),
)
_COLLATOR = Cause("collator", "The collator, or a generation cache, changes the length of one but not the other.")
_LONG_ROW = Cause(
    "long-row",
    "If it fails at the same step each time, one row is very long. Lower the length limit or the pixel limit.",
    ("over-length", "truncated-media"),
)
_FEW = 3  # tokens: a gap this small is drift, and hardly a cut


def summary(clue: Clue) -> str:
    """The error in one plain sentence."""
    have, need, kind = clue.have, clue.need, clue.kind or "media"
    if clue.sort == "memory":
        return "The GPU ran out of memory."
    if clue.known is not None:
        return clue.known.summary
    if clue.rule is not None:
        return f"{RULES[clue.rule].summary}."
    if have is None or need is None:
        return "The markers and the media do not pair up." if clue.sort == "markers" else "Tokens and features differ."
    if clue.sort == "markers":
        return f"The text has {counted(have, f'{kind} placeholder')} for {counted(need, 'file')}."
    if clue.sort in ("mask", "cache"):
        return f"A mask of {have:,} positions met a sequence of {need:,}."
    gap = f"{abs(have - need):,} too {'many' if have > need else 'few'}"
    if clue.sort == "positions":
        return f"The sequence has {have:,} tokens where its grids call for {need:,}: {gap}."
    return f"The batch has {counted(have, f'{kind} placeholder')} for {counted(need, 'feature')}: {gap}."


def causes(clue: Clue) -> list[Cause]:
    """The error's possible causes, the likeliest first."""
    have, need = clue.have, clue.need
    if known := clue.known:
        in_data = Cause(known.name, known.advice, known.rules)
        return [in_data, Cause("elsewhere", known.elsewhere)] if known.elsewhere else [in_data]
    if clue.rule is not None:
        also = ("no-labels", "turn-order") if clue.rule == "truncated-answer" else ()
        return [Cause(clue.rule, RULES[clue.rule].remedy, (clue.rule, *also))]
    if clue.sort == "memory":
        return [_LONG_ROW]
    if clue.sort in ("cache", "mask"):
        return [_CACHE] if clue.sort == "cache" else [_COLUMNS, _COLLATOR]
    if clue.sort == "markers":
        if have is None or need is None:
            return [_NO_MARKER, _STRAY]
        return [_STRAY, _MARKED_TWICE] if have > need else [_NO_MARKER]
    if clue.truncated:
        return [_TRUNCATION]
    if have is None or need is None:
        return [_TRUNCATION, _STRAY, _POLICY, _NO_MARKER, _DRIFT, _SETTING, _CONFIG]
    if have == 0:
        return [_NO_MARKER, _TRUNCATION]
    if 0 < have - need <= _FEW:
        return [_DRIFT, _STRAY, _POLICY, _CONFIG]
    if 0 < need - have <= _FEW:
        # 576 features an image is LLaVA, whose class token is the usual difference.
        return [_CONFIG, _DRIFT, _TRUNCATION] if need % 576 == 0 else [_DRIFT, _CONFIG, _TRUNCATION]
    if clue.sort == "positions":
        return [_TRUNCATION, _SETTING, _FRAMES] if have < need else [_SETTING, _FRAMES, _DRIFT]
    if need and have % need == 0:
        return [_MARKED_TWICE, _SETTING, _FRAMES]
    # Placeholder runs of one size on both sides leave a large common divisor, which a cut rarely does.
    unit = math.gcd(have, need)
    in_frames = [_FRAMES] if clue.kind in (None, "video") and unit >= 16 and max(have, need) // unit <= 64 else []
    if have > need:
        return [*in_frames, _SETTING, _DRIFT]
    return [*in_frames, _TRUNCATION, _SETTING, *([_NO_MARKER] if unit >= 16 else [])]
