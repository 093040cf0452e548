"""The base classes of trainers, their table, and what they share. The trainers are in `vllint.trainers`."""
