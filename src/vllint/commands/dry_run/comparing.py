"""Compares what the installed trainer made of a row with what the scan predicts."""

from vllint.commands.dry_run.worker.request import Json
from vllint.core.findings import DraftFinding, Failure, Unchecked
from vllint.core.messages import quoted
from vllint.measure import branches
from vllint.measure.length import Length, length_past
from vllint.measure.prompt import Prompt, prompt_of, token_ids
from vllint.measure.row import ChatRow
from vllint.measure.trainer.pieces import shared_start
from vllint.measure.trainer.token_flags import PAD, TRAINED, count, masked
from vllint.measure.truncation import kept_sequences
from vllint.rules.linter import Outcome

_STAGES = {"loading": "on this row", "collating": "as it collates this row", "stepping": "in the training step"}
_TOKENS_SHOWN = 6
_UNFORESEEN = "A scan misses this, so other rows like it may fail too. Change the row, or the trainer's settings."


def crash(event: Json, who: str, where: str = "") -> DraftFinding:
    """The finding for an event with an `error`. `who` is the trainer's name and version."""
    what = f"raises {_STAGES[event['stage']]}{where}: " if event["raised"] else f"takes this row{where}, and "
    return DraftFinding(f"{who} {what}{event['error']}", rule="trainer-crash", remedy=_UNFORESEEN)


def compare(event: Json, outcome: Outcome, who: str) -> DraftFinding | Unchecked | None:
    """The finding for a `row` event, if it has one. `outcome` is the result of linting that row with every rule."""
    if "dropped" in event:
        why = f": {event['dropped']}" if event["dropped"] else ""
        if any(finding.effect == "drops" for finding in outcome.findings):
            return DraftFinding(f"{who} goes on without this row, as the scan says{why}", rule="dropped-row")
        message = f"{who} goes on without this row, which the scan missed{why}"
        return DraftFinding(message, rule="trainer-crash", remedy=_UNFORESEEN)
    if "error" in event:
        known = next((finding for finding in outcome.findings if not finding.warning), None)
        return crash(event, who)._replace(remedy=f"The scan says: {known.message}." if known else _UNFORESEEN)
    if outcome.row is None:
        return Unchecked("vllint can't read the row, so it has no counts to compare")
    for branch, theirs in zip(branches(outcome.row), event["sequences"], strict=False):
        if isinstance(branch, ChatRow) and (mismatch := _mismatch(branch, theirs, who)):
            return mismatch
    return None


def _mismatch(row: ChatRow, real: Json, who: str) -> DraftFinding | Unchecked | None:
    ids, trained, context = real["ids"], real["trained"], row.context
    length, limit = length_past(row, -1), context.trainer.limit.for_row(row.structure.sample, context.limit)
    if row.reading.stop is not None:
        return _finding(f"{who} makes {len(ids):,} tokens of this row, where the scan says: {row.reading.stop.message}")
    if not isinstance(length, Length):
        return length
    if len(length.sequences) != 1:  # only the real processor knows this family's prompt
        total = min(length.total.low, limit or length.total.low)
        message = f"{who} makes {len(ids):,} tokens of this row, and vllint counts {total:,}"
        return None if total == len(ids) else _finding(message, len(ids), total)
    kept = kept_sequences(row, length, limit)[0] if limit else length.sequences[0]
    if isinstance(kept, Failure):
        message = f"{who} makes {len(ids):,} tokens of this row, where the scan says that it {kept.reason}"
        return _finding(message, len(ids), length.total.low)
    pads = context.model.pad_ids
    counts = {"tokens": (len(ids), len(kept)), "placeholders": (sum(one in pads for one in ids), count(kept, PAD))}
    if trained is not None and not row.structure.sample.prompt_only:
        counts["trained tokens"] = sum(trained), count(kept, TRAINED)
    for noun, (theirs, ours) in counts.items():
        if theirs != ours:
            branch = "this row's rejected branch" if row.is_rejected else "this row"
            message = f"{who} makes {theirs:,} {noun} of {branch}, and vllint counts {ours:,}"
            return _finding(f"{message}; {_difference(row, real, kept, noun == 'trained tokens')}", theirs, ours)
    return None


def _finding(message: str, theirs: int | None = None, ours: int | None = None) -> DraftFinding:
    return DraftFinding(message, expected=theirs, actual=ours, rule="count-mismatch")


def _difference(row: ChatRow, real: Json, kept: bytes, in_labels: bool) -> str:
    tokenizer, prompt = row.context.model.tokenizer, prompt_of(row)
    assert tokenizer is not None and isinstance(prompt, Prompt)

    def shown(ids: list[int], at: int) -> str:
        return quoted(tokenizer.decode(ids[at : at + _TOKENS_SHOWN])) if at < len(ids) else "nothing more"

    if in_labels:
        at = shared_start(real["trained"], [int(flag > 0) for flag in masked(kept, TRAINED)])
        verb = "trains" if real["trained"][at] else "does not train"
        return f"from token {at:,} it {verb} on {shown(real['ids'], at)}"
    ours = token_ids(prompt)
    at = shared_start(real["ids"], ours)
    return f"from token {at:,} it has {shown(real['ids'], at)}, and vllint {shown(ours, at)}"
