"""Read graphs, and join them into batches."""
