"""For each trainer, a module with `generate(rng) -> Project`."""
