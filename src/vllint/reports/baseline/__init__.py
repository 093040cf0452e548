"""Findings that a team has recorded as known, so that only new ones fail the gate."""
