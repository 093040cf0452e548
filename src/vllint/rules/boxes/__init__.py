"""Grounding boxes and points: how they are written, which picture they are on, and in which frame."""
