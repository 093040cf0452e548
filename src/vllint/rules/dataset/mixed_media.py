from collections.abc import Iterator
from itertools import combinations

from vllint.core.findings import DraftFinding, Related
from vllint.data.containers.base import Record, Source
from vllint.measure.row import AnyRow, ChatRow, Context
from vllint.measure.trainer.sampler import Sampler
from vllint.measure.trainer.towers import Calls, calls_of
from vllint.media.kinds.base import Kind
from vllint.rules.base import Conclusion, DatasetCheck, Example, NotedFile, Observer, Rule

Kinds = frozenset[Kind]
_TIMES = ("never", "once", "twice")
_NOUNS = {"image": "images", "video": "videos", "audio": "audio"}


def observer(_: Source, context: Context) -> Observer | None:
    """Note a shard's first row with each set of kinds."""
    trainer, seen = context.trainer, set[Kinds]()
    if trainer.balancing(None) is None:
        return None

    def observe(_: Record, row: AnyRow, findings: list[DraftFinding]) -> list[Kind] | None:
        kinds = frozenset([item.kind for item in row.items])
        if kinds in seen:
            return None
        if any(one.effect == "drops" for one in findings) or (isinstance(row, ChatRow) and row.reading.stop):
            return None
        seen.add(kinds)
        return sorted(kinds.difference(trainer.media.unmodelled_kinds)) or ["text"]

    return observe


def finish(files: list[NotedFile]) -> Iterator[Conclusion]:
    sampler = files[0].sampler or Sampler()
    files = _trained_on(files)
    if not files or sampler.sharding == "none" or sampler.devices == 1:
        return
    trainer, family = files[0].context.trainer, files[0].context.family.name
    if (balancing := trainer.balancing(sampler.sharding)) is None:
        return
    firsts: dict[Kinds, Related] = {}
    for file in files:
        for row, line, kinds in file.notes():
            firsts.setdefault(frozenset(kinds), Related(path=file.source.path, row=row, line=line, field=None))
    is_one_row = sampler.batching is not None and sampler.batching.size == 1 and not sampler.is_packed
    for first, second in combinations(firsts, 2):
        batches = [first, second] if is_one_row else [first, second, first | second]
        if uneven := _uneven([calls_of(kinds, family, balancing) for kinds in batches]):
            message = (
                f"the run mixes rows with {_named(first)} and rows with {_named(second)}, so under {trainer.name} "
                f"{uneven}: with {sampler.sharding or 'ZeRO-3 or FSDP'} on several devices, it hangs or aborts"
            )
            yield Conclusion(files[0], DraftFinding(message, related=(firsts[first], firsts[second])))
            return


def _trained_on(files: list[NotedFile]) -> list[NotedFile]:
    if training := [file for file in files if file.is_training]:
        return training
    listed = files[0].sampler and files[0].sampler.listed
    trains = dict(sorted(listed or ()))  # a name that stands for both is trained on
    return [file for file in files if not file.is_eval and trains.get(file.dataset, True)]


def _uneven(batches: list[Calls]) -> str | None:
    """How ranks with these batches would call a tower unequally often, if they would."""
    for tower, calls in zip(Calls._fields, zip(*batches, strict=True), strict=True):
        if min(calls) < max(calls):
            most, least = _TIMES[max(calls)], _TIMES[min(calls)]
            return f"one rank may call the {tower} tower {most} in a step and another {least}"
    return None


def _named(kinds: Kinds) -> str:
    nouns = [noun for kind, noun in _NOUNS.items() if kind in kinds]
    return f"both {' and '.join(nouns)}" if len(nouns) == 2 else f"{', '.join(nouns) or 'text'} alone"


def _row(question: str, **media: str) -> dict[str, object]:
    return {"conversations": [{"from": "human", "value": question}, {"from": "gpt", "value": "A cat."}], **media}


_ROWS = (_row("<image>What is it?", image="448x512.png"), _row("What purrs?"))

RULE = Rule(
    name="mixed-media",
    severity="warning",
    summary="Ranks with different kinds of media would call a tower unequally often",
    doc="""
    Under ZeRO-3 or FSDP, each call of the vision or audio tower gathers its parameters from all ranks, even if it is
    frozen. A batch of text makes no call, and one with images and videos makes two, so the ranks fall out of step.

    LLaMA-Factory adds a dummy image and sound, and verl and EasyR1 a dummy image, which leaves images with videos.
    ms-swift evens out both for most Qwen and GLM models, but for Qwen3-VL only under DeepSpeed. TRL, Axolotl and
    qwen-vl-finetune do nothing.

    It is one finding for a run. There is none for `hf`, `qwen-vl-utils` or `unsloth`, for `NPROC_PER_NODE=1`, or for
    a config that shards no parameters. TRL's leaves that to its launcher, and so counts as unknown, like no config.
    Images in some rows and videos in others are safe at a batch size of 1, without packing. Not reported: under DDP,
    a tower that is trained also fails on a batch of text, unless there is a dummy or `ddp_find_unused_parameters`.
    """,
    remedy="Use ZeRO-2 or DDP with the towers frozen, or train each kind apart. On one device, --ignore mixed-media.",
    failing=Example(_ROWS, "--trainer qwen-vl-finetune"),
    passing=Example(_ROWS, "--trainer llamafactory"),
    dataset=DatasetCheck(finish, observer),
)
