"""Read image files and their labels."""
