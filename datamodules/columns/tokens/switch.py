"""The `use_cache` of a batch whose rows hold several sequences."""

import torch


class Switch(torch.Tensor):
    """A boolean for each row, which `if` reads as one: true if any is.

    A plain `False` has no `.to(device)`. A tensor of no dimension cannot be sliced, is no longer one value once a
    `collate_fn` has stacked it, and makes Lightning doubt the batch size.
    """

    def __bool__(self) -> bool:
        return bool(self.as_subclass(torch.Tensor).any())

    @classmethod
    def off(cls, rows: int) -> "Switch":
        """Return a false one."""
        return torch.zeros(rows, dtype=torch.bool, device="cpu").as_subclass(cls)


torch.serialization.add_safe_globals([Switch])  # So that a saved batch loads with `weights_only=True`.
