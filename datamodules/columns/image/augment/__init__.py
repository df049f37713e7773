"""Augment whole batches: draw parameters from each sample's key (its own random seed), then apply them."""
