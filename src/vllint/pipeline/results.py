"""What a shard leaves for the reduce step."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from vllint.findings import Finding, Safety, Severity, Tally
from vllint.repairs import Options
from vllint.rules.dataset.mixed_schema import Schema
from vllint.rules.linter import Hit
from vllint.sources.base import Oddity, Record, Shard

_FIX_HINTS = {"safe": "`vllint fix` repairs it.", "unsafe": "`vllint fix --unsafe` can repair it."}


class RowFinding(NamedTuple):
    """A Finding before its row has a number in the whole file."""

    rule: str
    severity: Severity
    field: str | None
    expected: Any
    actual: Any
    message: str
    fix: Safety | None
    remedy: str
    by_setting: bool

    def placed(self, path: str, row: int | None, line: int | None, digest: bytes = b"") -> Finding:
        identity = f"{self.rule}\0{self.field}\0".encode(errors="replace") + digest
        return Finding(
            self.rule, self.severity, path, row, line, *self[2:-1], blake2b(identity, digest_size=12).hexdigest()
        )

    def unfixed(self, why: str = "") -> "RowFinding":
        return (
            self._replace(fix=None, remedy=self.remedy.removesuffix(" " + _FIX_HINTS[self.fix]) + why)
            if self.fix
            else self
        )


class Repair(NamedTuple):
    before: bytes  # only for a diff
    after: bytes  # as text for a diff, and otherwise as the source's `rewrite` takes it
    note: str
    remaining: list[RowFinding]


class RowResult(NamedTuple):
    row: int | None  # None for a fault between rows
    line: int | None
    start: int
    stop: int
    findings: list[RowFinding]
    evidence: tuple[Any, ...] | None
    repair: Repair | None
    digest: bytes

    @property
    def standing(self) -> list[RowFinding]:
        """The findings that hold for what is written."""
        return self.findings if self.repair is None else self.repair.remaining

    @property
    def fails(self) -> bool:
        return self.row is not None and any(finding.severity == "error" for finding in self.standing)

    def packed(self) -> tuple[Any, ...]:
        remaining = list(map(tuple, self.standing))
        repair = None if self.repair is None else (*self.repair[:3], remaining)
        return (*self[:4], [tuple(finding) for finding in self.findings], self.evidence, repair, self.digest)

    @staticmethod
    def unpacked(values: tuple[Any, ...], rows_before: int, lines_before: int) -> "RowResult":
        row, line, start, stop, findings, evidence, repair, digest = values
        return RowResult(
            None if row is None else row + rows_before,
            None if line is None else line + lines_before,
            start,
            stop,
            list(map(RowFinding._make, findings)),
            evidence,
            repair and Repair(repair[0], repair[1], repair[2], list(map(RowFinding._make, repair[3]))),
            digest,
        )

    def count_into(self, tally: Tally) -> None:
        standing = self.standing
        for finding in standing:
            tally.findings[finding.rule, finding.severity] += 1
            tally.whole[finding.severity] += self.row is None
        tally.flagged_rows += self.row is not None and bool(standing)
        fixes = {finding.fix for finding in standing}
        tally.failing_rows += self.fails
        tally.fixed_rows += self.repair is not None
        tally.fixable_rows += "safe" in fixes
        tally.unsafely_fixable_rows += "unsafe" in fixes and "safe" not in fixes


@dataclass
class ShardResult:
    shard: Shard
    spool: str  # the path of its rows' results; their evidence is beside it
    tally: Tally = field(default_factory=Tally)
    lines: int = 0
    schema: Schema = field(default_factory=Schema)
    oddities: set[Oddity] = field(default_factory=set)
    relative_path: str | None = None  # the first that a row names
    blamed_rows: int = 0  # rows with an error that a setting might explain

    @property
    def evidence_spool(self) -> str:
        return self.spool + ".evidence"


def digest_of(record: Record) -> bytes:
    if record.line is not None or record.value is None:
        return blake2b(record.raw.strip(), digest_size=12).digest()
    digest = blake2b(digest_size=12)
    pending = [record.value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict) or (isinstance(value, list) and value and not isinstance(value[0], int | float)):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, bytes) or getattr(value, "ndim", None) == 1:
            digest.update(value if isinstance(value, bytes) else value.tobytes())
        elif isinstance(value, str | int | float | list):
            digest.update(ascii(value).encode())
    return digest.digest()


def row_finding(hit: Hit, options: Options | None = None) -> RowFinding:
    rule, severity, problem = hit.rule, hit.severity, hit.problem
    fix = options.safety(rule.name) if options else None
    remedy = problem.remedy or rule.remedy
    if fix is not None:
        remedy = f"{remedy} {_FIX_HINTS[fix]}"
    elif options and (reason := options.unsafe.declined.get(rule.name)):
        remedy = f"{remedy} Not repaired: {reason}."
    return RowFinding(
        rule.name, severity, problem.field, problem.expected, problem.actual, problem.message, fix, remedy,
        problem.by_setting and severity == "error",
    )  # fmt: skip
