"""Turn tickets into batches: sources, recipes, workers, the progress of training, and loader wrappers."""
