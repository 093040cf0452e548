"""From a training error's text to its likely causes, and to the rows that fit its numbers."""
