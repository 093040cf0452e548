"""What each command makes of a row, and of a whole run."""
