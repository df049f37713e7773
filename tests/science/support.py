import pandas as pd
import torch

from datamodules import TableDataModule

TITANIC = {
    "labels": ["survived"],
    "stratify_by": "survived",
    "exclude": ["name", "ticket", "cabin"],
    "categorical": ["pclass"],
    "missing": "impute",
    "standardize": True,
}


def whole(module, split="train"):
    """Return a split's samples in index order, as one (inputs, labels, weights) of NumPy arrays."""
    module.return_indices = True
    batches = list(getattr(module, f"{split}_dataloader")())
    order = torch.cat([batch.sample_index for batch in batches]).argsort()
    return [
        {name: torch.cat([batch[part][name] for batch in batches])[order].numpy() for name in batches[0][part]}
        for part in range(3)
    ]


def lists_of(module, split="train"):
    """Return the same with a flat list for each input and label."""
    inputs, labels, _ = whole(module, split)
    return {name: rows.ravel().tolist() for name, rows in (inputs | labels).items()}


def table_of(columns, **options):
    """Return a DataModule of a CSV file with these columns."""
    pd.DataFrame(columns).to_csv("table.csv", index=False)
    return TableDataModule(path="table.csv", **{"val_split": 0} | options)
