"""Read named arrays, from memory or from files."""
