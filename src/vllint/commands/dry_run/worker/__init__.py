"""The worker: the process in which the installed trainer runs, under the trainer's own interpreter.

These modules, `models/processor/calls.py` and the trainers' adapters are copied out for it. So they import nothing
else of vllint, and keep to Python 3.10.
"""
