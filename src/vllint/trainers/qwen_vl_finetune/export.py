"""qwen-vl-finetune's packed file: a JSON array of packs, each an array of rows as they were."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from vllint.commands.export import row_status
from vllint.commands.export.base import ENCODED_ROWS, EncodedRow, Encoder, Exporter, UnfitRowError, Written, places_of
from vllint.commands.export.listing import Listing
from vllint.core.findings import Unchecked
from vllint.core.messages import counted
from vllint.data.containers.base import Record, Source
from vllint.engine.execution import Execution
from vllint.engine.plan import Plan
from vllint.measure.length import NO_VOCABULARY, exact_length
from vllint.measure.row import AnyRow, ChatRow, Context
from vllint.measure.trainer.base import Trainer
from vllint.trainers.shared.packing import longest_that_fits

_WINDOW = 4096  # rows that are packed together


@dataclass(frozen=True)
class PackedFile(Exporter):
    """Exports rows as qwen-vl-finetune's packs."""

    makes = "qwen-vl-finetune's packs"

    def refusals(self, plan: Plan, trainer: Trainer) -> Iterator[str]:
        if trainer.settings.max_length is None:
            yield "the size of a pack is not known; give it as --max-length"

    def encoder(self, context: Context, source: Source) -> Encoder:
        def encode(record: Record, row: AnyRow) -> EncodedRow:
            if type(row) is not ChatRow:
                raise UnfitRowError("the row is a pack already, or no conversation")
            if isinstance(length := exact_length(row) or NO_VOCABULARY, Unchecked):
                raise UnfitRowError(length.reason)
            try:  # the trainer opens the file in the locale's encoding, so it is kept to ASCII
                is_plain = source.is_json and record.raw.isascii() and not context.settings.columns
                content = record.raw.strip() if is_plain else json.dumps(_as_read(row)).encode()
            except (TypeError, ValueError):
                raise UnfitRowError("the row holds a value that JSON can't, such as an image's bytes") from None
            return row_status.KEPT, length, (), content

        return encode

    def write(self, execution: Execution, listing: Listing, folder: str) -> Written:
        """Write one file for each input, since the trainer gives each file one folder of media."""
        written, packs, tokens, too_long = Written(), 0, 0, 0
        for file, place in zip(execution.files, places_of(execution.plan, "_pack.json"), strict=True):
            size, entries = file.context.limit or 0, (entry for _, _, entry in file.entries(ENCODED_ROWS))
            os.makedirs(os.path.dirname(path := os.path.join(folder, place)), exist_ok=True)
            with open(path, "wb") as out:
                before, written.outputs[place] = b"[\n", 0
                while window := list(islice(entries, _WINDOW)):
                    kept = [entry for entry in window if entry[0] == row_status.KEPT]
                    lengths = [length for _, length, _, _ in kept]
                    for pack in longest_that_fits(lengths, size):
                        out.write(b"%s[%s]" % (before, b",".join(kept[at][3] for at in pack)))
                        before, packs = b",\n", packs + 1
                    written.outputs[place] += len(kept)
                    tokens, too_long = tokens + sum(lengths), too_long + sum(length > size for length in lengths)
                out.write(b"\n]\n" if written.outputs[place] else b"[]\n")
        written.packs = packs
        if too_long:
            written.notes.append(f"{counted(too_long, 'pack')} of one row passes the limit, since no pack is cut.")
        return written

    def next_step(self, plan: Plan, trainer: Trainer, folder: str, written: Written) -> tuple[str, list[str]]:
        lines = [f'"annotation_path": {json.dumps(os.path.join(folder, place))},' for place in written.outputs]
        return "Train with --data_packing True, and put this in the dataset's entry in qwenvl/data/__init__.py:", lines


def _as_read(row: ChatRow) -> dict[str, object]:
    return {key: value for key, value in row.value.items() if key.isprintable()}  # without a view's marks
