"""What `fix` writes: checked before any work, staged beside its destination, and committed last."""
