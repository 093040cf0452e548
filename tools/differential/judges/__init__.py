"""For each trainer, a module with a JUDGE. They run in the trainer's own interpreter."""
