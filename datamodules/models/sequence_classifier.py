"""What the classifiers of texts and of sounds share: a small network, or a model of transformers with a new head."""

from copy import deepcopy
from typing import Any

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import Measures
from datamodules.models.data import NamesTargets
from datamodules.models.supervised import Supervised

Inputs = dict[str, torch.Tensor]

_PROBLEMS = {
    "multiclass": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}


class SequenceClassifier(Supervised):
    """A subclass has a `net`, and the hyperparameters `pretrained` and `pretrained_lr_scale`. Batches are dicts."""

    net: Any

    @property
    def _is_small(self) -> bool:
        return self.hparams["pretrained"] is None

    def pretrained_layers(self) -> nn.Module:
        """Return a pretrained `net` without its head."""
        return self.net.base_model

    def parameter_groups(self) -> Any:
        if self._is_small:
            return super().parameter_groups()
        slow = list(self.pretrained_layers().parameters())
        known = set(map(id, slow))
        head = [parameter for parameter in self.net.parameters() if id(parameter) not in known]
        return [{"params": slow, "lr": self._lr * self.hparams["pretrained_lr_scale"]}, {"params": head}]

    def measure(self, batch: Inputs) -> Measures:
        return self.score(batch, batch["labels"])

    def predict_step(self, batch: Inputs, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the probability of each class, or a regression's values."""
        return self.predicted(batch)

    def untrained_part(self) -> str | None:
        """A model that was published with a head of this size is whole."""
        if not self._is_small:
            published = type(self.net.config).from_pretrained(self.hparams["pretrained"])
            if type(self.net).__name__ in (published.architectures or ()) and published.num_labels == self.outputs:
                return None
        return super().untrained_part()

    def _net_to_save(self, data: NamesTargets, without_mean: bool = False) -> Any:
        """Return a copy of `net` that names its outputs, and gives a regression's values in their own units."""
        net = deepcopy(self.net)
        if not self._is_small:
            names = (data.label_names if self.task == "regression" else data.predicted_classes) or []
            net.config.id2label, net.config.label2id = dict(enumerate(names)), {name: n for n, name in enumerate(names)}
            net.config.problem_type = _PROBLEMS[self.task]
            if self.task == "regression":
                self._fold_units_into(net, without_mean)
        return net

    @torch.no_grad()
    def _fold_units_into(self, net: Any, without_mean: bool) -> None:
        *_, last = (layer for layer in net.modules() if isinstance(layer, nn.Linear))
        last.weight *= self.target_std[:, None]
        if last.bias is not None:
            last.bias.copy_(self.in_units(last.bias))
        elif without_mean:
            net.config.target_mean = self.target_mean.tolist()
        else:
            raise OptionError(
                "This model's head has no bias, so its saved outputs would lack the targets' mean. Pass "
                "`without_mean=True`, and add the saved `config.target_mean` to them."
            )
