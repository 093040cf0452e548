"""What Parquet and Arrow files share: a schema that each repaired value must fit."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from vllint.sources import arrow_rows
from vllint.sources.base import Record
from vllint.sources.packing import PackedFile


@dataclass(frozen=True)
class TableFile(PackedFile):
    @cached_property
    def schema(self) -> Any:
        raise NotImplementedError

    @property
    def shape(self) -> Hashable:
        return self.form, str(self.schema.remove_metadata())

    def encode(self, record: Record, value: Any) -> bytes:
        return arrow_rows.encode(self.schema, record, value)

    def displayed(self, record: Record, value: Any) -> tuple[bytes, bytes]:
        return arrow_rows.displayed(record, value)
