"""Keep in a checkpoint which rows of a Dataset a `Subset` trained on, so that no other `Subset` of it scores them."""

from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from datamodules.core.trained import Trained
from datamodules.core.unseen import CUT_ALIKE
from datamodules.errors import DataError
from datamodules.generic.digests import dataset_digests
from datamodules.generic.origins import rows_in_whole
from datamodules.index import Ints

_ENTRY = "trained_rows"
_MOST_ROWS = 1 << 24  # So that a state stays under 3 MB.
_OF_LABELS = ".targets", ".labels"


def trained_rows(train: Any, indices: Ints) -> dict[str, Any]:
    """Return the entry of a data state for these samples of `train`: a bit for each row of the whole."""
    whole, rows = rows_in_whole(train, indices)
    if whole is None or len(whole) > _MOST_ROWS:
        return {}
    bits = np.zeros(len(whole), bool)
    bits[rows] = True
    return {_ENTRY: {"length": len(whole), "bits": b64encode(np.packbits(bits).tobytes()).decode()}}


def require_untrained(dataset: Any, name: str, indices: Ints, trained: Trained) -> None:
    """Raise if any of these samples is such a row. The whole is known by the digests that the checkpoint has of it."""
    if not (saved := trained.get(_ENTRY)):
        return
    whole, rows = rows_in_whole(dataset, indices)
    if whole is None or len(whole) != saved["length"]:
        return
    if count := int(np.unpackbits(np.frombuffer(b64decode(saved["bits"]), np.uint8))[rows].sum()):
        own = {value for part, value in dataset_digests(whole, name) if not part.endswith(_OF_LABELS)}
        if own and own.issubset(trained.get("fingerprint")["data"].values()):
            raise DataError(
                f"The checkpoint was trained on {count:,} of the {len(rows):,} samples of `{name}`, in another "
                f"`Subset` of the same Dataset. {CUT_ALIKE}"
            )
