"""Small baselines, so that `fit` works with no `--model`."""

from datamodules.models.classifier import Classifier

__all__ = ["Classifier"]
