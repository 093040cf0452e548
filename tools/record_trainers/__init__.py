"""Recorders of what the real trainers make of seeded rows and projects, for the Qwen-VL families."""
