"""Entries on disk, grouped or ordered by DuckDB, which keeps to a fixed amount of memory."""

import marshal
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from vllint.errors import VllintError
from vllint.wording import first_line

_MEMORY, _MOST_THREADS, _FETCHED = "768MB", 4, 4096
_COLUMNS = "{'key': 'UBIGINT', 'tag': 'UBIGINT', 'variant': 'UBIGINT', 'place': 'BIGINT'}"


class Ledger:
    """The keys go to one file, for DuckDB. The entries wait in another, and only those that match are read back."""

    def __init__(self, scratch: str) -> None:
        with ExitStack() as stack:
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(dir=scratch))
            self._keys = stack.enter_context(open(os.path.join(self._folder, "keys"), "w", 2**20, "ascii"))
            self._entries = stack.enter_context(open(os.path.join(self._folder, "entries"), "wb", 2**20))
            self._stack = stack.pop_all()
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def add(self, key: int, entry: Any, tag: int | None = None, variant: int = 0) -> None:
        """The numbers have 64 bits. With no tag, the entry has one that no other has."""
        self._keys.write(f"{key},{self._size if tag is None else tag},{variant},{self._size}\n")
        data = marshal.dumps(entry)
        self._size += self._entries.write(len(data).to_bytes(4) + data)

    def ordered(self) -> Iterator[tuple[int, Any]]:
        """Every key with its entry."""
        return ((key, entry) for key, _, entry in self._read("SELECT key, false, place FROM keys ORDER BY key, place"))

    def grouped(self) -> Iterator[tuple[int, bool, Any]]:
        """The keys that have several tags: each with whether it has several variants, and its entries as added."""
        return self._read("""
            SELECT key, is_mixed, place FROM keys JOIN (
                SELECT key, min(variant) < max(variant) AS is_mixed FROM keys GROUP BY key HAVING min(tag) < max(tag)
            ) USING (key) ORDER BY key, place""")

    def query(self, *statements: str) -> Iterator[Any]:
        """The rows of the last statement. The table is `keys`."""
        if not self._size:
            return
        self._keys.flush()
        with self._database() as database:
            for statement in statements:
                database.execute(statement)
            while rows := database.fetchmany(_FETCHED):
                yield from rows

    def _read(self, statement: str) -> Iterator[tuple[int, bool, Any]]:
        self._entries.flush()
        with open(self._entries.name, "rb", 1024) as file:
            for key, is_mixed, place in self.query(statement):
                file.seek(place)
                yield key, is_mixed, marshal.loads(file.read(int.from_bytes(file.read(4))))

    @contextmanager
    def _database(self) -> Iterator[Any]:
        import duckdb

        config: dict[str, Any] = {
            "memory_limit": _MEMORY,
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "temp_directory": os.path.join(self._folder, "spilled"),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
        path = self._keys.name.replace("'", "''")
        try:
            with duckdb.connect(config=config) as database:
                database.execute("SET enable_progress_bar = false")
                options = f"columns = {_COLUMNS}, header = false, auto_detect = false, hive_partitioning = false"
                database.execute(f"CREATE VIEW keys AS FROM read_csv('{path}', {options})")
                yield database
        except duckdb.Error as error:
            raise VllintError(f"can't compare the rows: {first_line(error)}") from error
