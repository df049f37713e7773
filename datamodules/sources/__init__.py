"""Reading: an array of indices in, a raw batch out."""
