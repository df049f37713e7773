"""The base DataModule: its options, splits, checkpoints and Lightning hooks."""
