"""What a trainer's own way of truncating does to a conversation."""

from vllint.measure.length import extent_of
from vllint.measure.measurement import ChatRow
from vllint.measure.obstacles import Obstacle
from vllint.measure.sequence import kept, sequences_past
from vllint.rules.base import Unchecked
from vllint.rules.length.ways_out import UNDECIDED, Verdict, amount, problem
from vllint.trainers.base import Refusal
from vllint.trainers.pieces import ANSWER, DELIMITER, HEADER, PAD, TRAINED, TURN_END, count
from vllint.wording import counted


def trainer_verdicts(row: ChatRow, limit: int) -> list[Verdict]:
    sequences = sequences_past(row, limit)
    if isinstance(sequences, Obstacle):
        return [Verdict(rule, Unchecked(sequences.reason)) for rule in (None, "dropped-row")]
    if not sequences:
        return []
    results = kept(row, sequences, limit)
    exact = len(sequences) == 1
    outcomes = [_outcome(whole, result, limit, exact) for whole, result in zip(sequences, results, strict=True)]
    # With no vocabulary, a finding stands if it holds at every extreme. A refusal holds for any longer row.
    sure = {rule: what for rule, what in outcomes[0].items() if all(rule in other for other in outcomes)}
    if isinstance(results[0], Refusal):
        sure = outcomes[0]
    elif "over-length" in outcomes[0] and not sure:
        sure = {"over-length": "cuts it"}
    extent = extent_of(sequences)
    start = f"the row has {amount(extent.length)} tokens, and at the limit of {limit:,} {row.context.trainer.name}"
    verdicts = [
        Verdict(rule, problem(row, extent, limit, f"{start} {what}")._replace(drops=rule == "dropped-row"))
        for rule, what in sure.items()
    ]
    if not sure or "over-length" in sure:
        possible = dict.fromkeys(rule for outcome in outcomes for rule in outcome if rule not in sure)
        verdicts += [Verdict(rule, UNDECIDED) for rule in possible]
    return verdicts


def _outcome(whole: bytes, result: bytes | Refusal, limit: int, exact: bool) -> dict[str, str]:
    """By rule, words that complete "the trainer ..."."""
    if len(whole) <= limit:
        return {}
    if isinstance(result, Refusal):
        if result.effect == "drops":
            return {"dropped-row": result.action}
        return {"truncated-media" if count(whole[limit:], PAD | DELIMITER) else "trainer-crash": result.action}
    pads, kept_pads = count(whole, PAD), count(result, PAD)
    if kept_pads < pads:
        number = f"{kept_pads:,}" if exact else "only some"
        return {"truncated-media": f"keeps {number} of its {pads:,} placeholders, so the step raises"}
    found = {}
    if count(result, DELIMITER) < count(whole, DELIMITER):
        found["truncated-media"] = "keeps its placeholders, but cuts delimiters off its media"
    # No loss is taken on position 0: nothing comes before it to predict it from.
    if count(whole, TRAINED) and not count(result[1:], TRAINED):
        found["truncated-answer"] = "leaves no trained token, so it trains on nothing"
    return found or {"over-length": _losses(whole, result) if exact else "cuts text"}


def _losses(whole: bytes, result: bytes) -> str:
    def lost(flags: int) -> int:
        return count(whole, flags) - count(result, flags)

    def ends(tokens: bytes) -> int:
        return sum(token & (ANSWER | TURN_END) == ANSWER | TURN_END for token in tokens)

    parts = []
    if prompt := len(whole) - len(result) - lost(ANSWER):
        header = ", with the assistant header" if lost(HEADER) else ""
        parts.append(f"{counted(prompt, 'token')} of the prompt{header}")
    if answer := lost(ANSWER):
        end = ", with the end-of-turn token" if ends(result) < ends(whole) else ""
        parts.append(f"{counted(answer, 'token')} of the answer{end}" if count(result, ANSWER) else "the whole answer")
    return f"cuts {', and '.join(parts)}"
