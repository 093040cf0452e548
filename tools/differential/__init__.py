"""Seeded projects, each run through a real trainer and through vllint. See README.md."""
