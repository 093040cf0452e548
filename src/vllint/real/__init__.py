"""Runs the real trainers. This package is copied out, and run by the trainer's own interpreter.

So it imports nothing of vllint, imports its own modules relatively, and keeps to Python 3.10.
"""
