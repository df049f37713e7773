"""Read raw text and token files, and cut them into samples."""
