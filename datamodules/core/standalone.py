"""Let a Trainer from `pytorch_lightning` take our DataModules.

That package is a second copy of `lightning.pytorch`, and each accepts only subclasses of its own classes.
"""

import sys
from typing import Any

import lightning

from datamodules.errors import DataModuleError


def admit_pytorch_lightning(base: type, trainer: Any) -> None:
    """Give `base` that package's LightningDataModule as a second parent, if the program has imported it."""
    parent = getattr(standalone := sys.modules.get("pytorch_lightning"), "LightningDataModule", None)
    if standalone is None or parent is None:
        return
    if standalone.__version__ == lightning.__version__:
        if not issubclass(base, parent):
            base.__bases__ += (parent,)
    elif isinstance(trainer, standalone.Trainer):
        # It would take the hooks that we inherit for overrides, and call them in place of the model's.
        raise DataModuleError(
            f"This Trainer is from pytorch_lightning {standalone.__version__}, but lightning is {lightning.__version__}"
            f". Run `pip install pytorch-lightning=={lightning.__version__}`, or import the model and the Trainer from "
            "`lightning.pytorch`."
        )
