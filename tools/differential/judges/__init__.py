"""For each trainer, a module whose JUDGE runs it on a whole project, in the trainer's own interpreter."""
