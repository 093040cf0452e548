"""Rules for rows that are already tokenized or rendered to text."""
