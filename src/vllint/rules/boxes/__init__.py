"""Grounding boxes and points: how they are written, which image they are on, and in which coordinate frame."""
