"""Which rows of a run hold the same. Each row leaves keys on disk, DuckDB groups them, and no pairs are searched."""
