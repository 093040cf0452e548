"""What the tests build: tiny processors and models, media files, and rows."""
