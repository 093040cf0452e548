"""The recorder of what the real `load_dataset` does with seeded files."""
