"""Which rows of a run hold the same. Each row leaves keys on disk, pyarrow groups them, and no pairs are searched."""
