"""Find rows with the same content. Each row leaves keys on disk, which are sorted and grouped."""
