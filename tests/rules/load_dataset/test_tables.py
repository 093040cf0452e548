"""Parquet shards whose schemas differ."""

import pyarrow as pa
import pyarrow.parquet as pq

from support.rows import chat


def test_a_struct_with_a_list_is_no_list(scan, here):
    """datasets 5.2.0 raises "Couldn't cast array of type list<element: int64>" on these shards."""
    for number, meta in enumerate([{"a": [1]}, [1]]):
        pq.write_table(pa.Table.from_pylist([chat("Why?") | {"meta": meta}]), here / f"part-{number}.parquet")
    (finding,) = scan(here, "--select", "mixed-schema").findings
    assert finding["field"] == "meta" and finding["path"].endswith("part-1.parquet")
