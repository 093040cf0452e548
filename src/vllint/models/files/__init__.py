"""Finds and reads a model's config and processor files: in a folder, on the Hub, or behind an adapter."""
