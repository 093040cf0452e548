"""WebDataset tar shards. Files that follow each other and share a name up to the first dot are one row."""

import copy
import io
import marshal
import os
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from vllint.errors import VllintError
from vllint.sources.base import Batch, Change, Opener, Record, Shard, fault
from vllint.sources.packing import Head, PackedFile, Writable, damage, unpacked_share
from vllint.sources.tar_rows import IMAGE_SUFFIXES, READ_SUFFIXES, VIDEO_SUFFIXES, row_of, stored_changes, suffix_of
from vllint.wording import first_line

_TAR_ERRORS = (tarfile.TarError, ValueError, OverflowError, RecursionError, MemoryError)


@dataclass
class _Group:
    key: str
    files: dict[str, bytes] = field(default_factory=dict)
    size: int = 0


@dataclass(frozen=True)
class WebDataset(PackedFile):
    form = "a WebDataset shard"

    def batches(self, shard: Shard) -> Iterator[Batch]:
        row, done, group, problem = 0, 0, None, None
        with self.open() as stream:
            try:
                for number, member, archive in _members(stream):
                    if group is not None and number not in (row, None):
                        reached = unpacked_share(stream, member.offset)
                        yield Batch([self._record(group, row)], 0, reached - done)
                        row, done, group = row + 1, reached, None
                    if number is not None:
                        group = group or _Group(_key(member.name))
                        self._take(group, member, archive)
            except _TAR_ERRORS as error:
                problem, group = f"the archive is cut short or damaged at row {row}: {first_line(error)}", None
            problem = damage(stream) or problem
        yield Batch([*([self._record(group, row)] if group else []), *([fault(problem)] if problem else [])])

    def encode(self, record: Record, value: Any) -> bytes:
        return marshal.dumps(stored_changes(marshal.loads(record.raw), record.value, value))

    def displayed(self, record: Record, value: Any) -> tuple[bytes, bytes]:
        old, new = marshal.loads(record.raw), marshal.loads(self.encode(record, value))
        before, after = (
            b"".join(
                f"{name}: ".encode() + (files[name] if suffix_of(name) != "npy" else b"...") + b"\n" for name in new
            )
            for files in (old, new)
        )
        return before, after

    def rewrite(self, changes: Iterable[Change], opener: Opener, removed: Any) -> None:
        pending = iter(changes)
        change = next(pending, None)
        with self.open_whole() as stream, _TarSink(self, opener("")) as output:
            try:
                for number, member, archive in _members(stream):
                    while change is not None and number is not None and change.start < number:
                        change = next(pending, None)
                    content: Any = archive.extractfile(member) if member.isfile() else None
                    changed = change if change is not None and change.start == number else None
                    new = marshal.loads(changed.content) if changed and changed.content else {}
                    if member.name in new:
                        member, content = copy.copy(member), io.BytesIO(new[member.name])
                        member.size = len(new[member.name])
                        member.pax_headers = {key: text for key, text in member.pax_headers.items() if key != "size"}
                    (removed if changed and changed.content is None else output).add(member, content)
            except _TAR_ERRORS as error:
                raise VllintError(f"nothing was written: {self.path} is damaged: {first_line(error)}") from error

    def sink(self, file: BinaryIO) -> "_TarSink":
        return _TarSink(self, file)

    def _take(self, group: _Group, member: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        # Anything else, pickles above all, is never opened.
        if suffix_of(member.name) in READ_SUFFIXES:
            group.size += member.size
            if group.size <= self.max_row_bytes and (content := archive.extractfile(member)):
                group.files[member.name] = content.read()

    def _record(self, group: _Group, row: int) -> Record:
        value, error = (None, self.too_large()) if group.size > self.max_row_bytes else row_of(group.key, group.files)
        texts = {
            name: data
            for name, data in group.files.items()
            if suffix_of(name) not in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
        }
        return Record(value, error, None, row, row + 1, marshal.dumps(texts))


def detect(head: Head) -> WebDataset | None:
    return WebDataset(**vars(head.file)) if b"\0" in head.data[:257] else None


def _key(name: str) -> str:
    folder, base = os.path.split(name)
    return os.path.join(folder, base.partition(".")[0])


def _members(stream: BinaryIO) -> Iterator[tuple[int | None, tarfile.TarInfo, tarfile.TarFile]]:
    """Each member with the number of its row; None for folders, links and hidden files."""
    row, key = -1, None
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        while (member := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]  # or it remembers every one
            base = os.path.basename(member.name)
            if not member.isfile() or base.startswith(".") or "." not in base:
                yield None, member, archive
                continue
            row, key = row + (_key(member.name) != key), _key(member.name)
            yield row, member, archive
        # tarfile takes a cut or a bad header for the end, where zeros should follow.
        if archive.fileobj.tell() < archive.offset + tarfile.BLOCKSIZE or archive.fileobj.read(tarfile.BLOCKSIZE).strip(
            b"\0"
        ):
            raise tarfile.ReadError("it has no proper end")


class _TarSink:
    def __init__(self, like: PackedFile, file: BinaryIO) -> None:
        self._stack = ExitStack()
        out: Any = Writable(self._stack.enter_context(like.writer(file)))
        self._archive = self._stack.enter_context(tarfile.open(fileobj=out, mode="w|"))  # noqa: SIM115

    def __enter__(self) -> "_TarSink":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def add(self, member: tarfile.TarInfo, content: Any) -> None:
        self._archive.addfile(member, content)
        self._archive.members.clear()  # type: ignore[attr-defined]

    def close(self) -> None:
        self._stack.close()
