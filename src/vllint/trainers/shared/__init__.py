"""Code that several trainers use."""
