import torch


def whole(module, split="train"):
    """Return a split's samples in index order, as one (inputs, labels, weights) of NumPy arrays."""
    module.return_indices = True
    batches = list(getattr(module, f"{split}_dataloader")())
    order = torch.cat([batch.sample_index for batch in batches]).argsort()
    return [
        {name: torch.cat([batch[part][name] for batch in batches])[order].numpy() for name in batches[0][part]}
        for part in range(3)
    ]
