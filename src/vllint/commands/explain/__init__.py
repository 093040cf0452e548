"""`vllint explain`: from a training error's text to its likely causes, and to the rows that fit it."""
