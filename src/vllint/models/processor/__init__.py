"""Runs the real transformers processor, for `--engine processor` and for models that have no family."""
