"""Look at a DataModule's data: count it, audit it and draw it."""
