"""What each command makes of a row, and of all rows together."""
