"""For each trainer, a module whose `generate(rng)` makes a seeded Project."""
