"""From a dataset's bytes to samples. Containers give records, and dialects read those as conversations or tokens."""
