"""How every command writes: atomically, and never over a file that it may not replace."""
