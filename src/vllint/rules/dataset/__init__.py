"""Rules for a dataset's files as a whole, and for the model's files."""
