"""Edits to a row's markers, and to its stored tokens with their columns, for the rules that have a repair."""
