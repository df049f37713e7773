"""Tell from a fold's checkpoint that it is not of a given model."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule
from torch.nn.parameter import is_lazy

from datamodules.commands.checkpoint import Checkpoint
from datamodules.errors import DataError, OptionError

_CHANGING_HOOKS = "setup", "configure_model", "on_fit_start", "on_save_checkpoint", "on_load_checkpoint"
"""A model with its own version of one of these may differ from its own checkpoint when it is new."""


def require_model_of(path: Path, model: LightningModule) -> None:
    """Raise if a new model is known to differ from the checkpoint's, in its weights or its hyperparameters."""
    try:
        saved = Checkpoint(path).content
    except DataError:  # It holds objects, which only running code could load.
        return
    packages = {getattr(model, hook).__module__.partition(".")[0] for hook in _CHANGING_HOOKS}
    if "state_dict" not in saved or packages - {"lightning", "datamodules"}:
        return
    if difference := next(_differences(saved, model), None):
        raise OptionError(
            f"{path} is of another model: {difference}. Restore the code that trained it, or to train all folds again, "
            "delete the `crossval` folder or set `--trainer.default_root_dir`."
        )


def _differences(saved: Mapping[str, Any], model: LightningModule) -> Iterator[str]:
    weights = saved["state_dict"]
    for name in sorted(weights.keys() ^ model.state_dict().keys()):
        yield f"only one of them has `{name}`"
    for name, weight in model.named_parameters():
        if name in weights and not is_lazy(weight) and weights[name].shape != weight.shape:
            yield f"`{name}` had the shape {tuple(weights[name].shape)} and now has {tuple(weight.shape)}"
    for name, was in saved.get("hyper_parameters", {}).items():
        if isinstance(was, int | float) and isinstance(now := model.hparams.get(name), int | float) and now != was:
            yield f"`{name}` was {was} and is now {now}"
