"""The DataLoader that joins an order, a source and its augmentation."""
