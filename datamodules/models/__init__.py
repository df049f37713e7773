"""Small baselines, so that `fit` works with no `--model`."""

from datamodules.models.classifier import Classifier
from datamodules.models.contrastive import Contrastive

__all__ = ["Classifier", "Contrastive"]
