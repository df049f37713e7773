"""A multilayer perceptron that predicts named labels from named inputs."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import Measures, widened
from datamodules.models.named import NamedBaseline
from datamodules.models.supervised import tag_measures


class MLP(NamedBaseline):
    """An MLP on the flattened, concatenated inputs. Categories are embedded.

    The loss is a sum over the labels: weighted cross-entropy for `class_label`, weighted mean squared error for others.
    With the `task` multilabel, it is weighted binary cross-entropy for all. Numbers also give `mae`.

    Args:
        input_shape: The shape of one sample's inputs. The command line takes it from the data.
        label_shapes: The shape of each of its labels. The command line takes them from the data.
        num_classes: The number of classes. The command line takes it from the data.
        class_label: The label that holds the classes. The command line takes it from the data.
        width: The units of each hidden layer.
        depth: The number of hidden layers.
        lr: The peak learning rate of the one-cycle schedule.
        weight_decay: AdamW's weight decay.
        category_counts: How many numbers each input of categories can have. The command line takes them from the data.
        input_shapes: The shape of each input, if one of categories is not (1,). The command line takes them too.
        task: `multilabel` if the labels are tags. The command line takes it from the data.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        label_shapes: dict[str, tuple[int, ...]],
        num_classes: int | None = None,
        class_label: str | None = None,
        width: int = 128,
        depth: int = 3,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
        category_counts: dict[str, int] | None = None,
        input_shapes: dict[str, tuple[int, ...]] | None = None,
        task: str | None = None,
    ) -> None:
        super().__init__(label_shapes, category_counts, lr, weight_decay)
        if width < 1 or depth < 0:
            raise OptionError(f"`width` must be from 1 up and `depth` from 0 up, not {width} and {depth}.")
        self.save_hyperparameters()
        self._class_label, self._shapes = class_label, dict(label_shapes)
        self._learns_tags = task == "multilabel"
        if class_label is not None and num_classes is not None:
            self._shapes[class_label] = (num_classes,)
        self._sizes = [math.prod(shape) for shape in self._shapes.values()]
        added = sum(math.prod((input_shapes or {}).get(n, ())) * (w - 1) for n, w in self.embedded_widths.items())
        widths = [math.prod(input_shape) + added, *[width] * depth]
        hidden = [layer for a, b in pairwise(widths) for layer in (nn.Linear(a, b), nn.GELU())]
        self.net = nn.Sequential(*hidden, nn.Linear(widths[-1], sum(self._sizes)))

    def forward(self, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return each label's prediction, or its logits."""
        features = torch.cat([self.features(name, rows).reshape(len(rows), -1) for name, rows in inputs.items()], 1)
        outputs = zip(self._shapes.items(), widened(self.net(features)).split(self._sizes, 1), strict=True)
        return {name: rows.reshape(len(rows), *shape) for (name, shape), rows in outputs}

    def measure(self, batch: Any) -> Measures:
        inputs, labels, weights = batch[:3]
        measures: Measures = {}
        terms, found, true = [], [], []
        for name, output in (outputs := self(inputs)).items():
            label, weight = labels[name], weights.get(name)
            if name == self._class_label:
                errors = nn.functional.cross_entropy(output, label.flatten(), reduction="none").view(label.shape)
                measures["acc"], share = (output.argmax(1) == label.flatten(), 1), torch.ones(())
            elif self._learns_tags:
                errors = nn.functional.binary_cross_entropy_with_logits(output, label.to(output), reduction="none")
                share = torch.ones(())
                found.append(output.flatten() > 0)
                true.append(label.flatten() > 0.5)
            else:
                errors, count = self.errors(name, output, label, weight)
                errors, share = errors.square(), count.clamp(min=1).to(errors.dtype) / label.numel()
            terms.append((errors if weight is None else errors * weight).mean() / share)
        if found:
            measures |= tag_measures(torch.cat(found), torch.cat(true))
        else:
            measures |= self.absolute_error({n: rows for n, rows in outputs.items() if n != self._class_label}, batch)
        return {"loss": (torch.stack(terms).sum(), len(output)), **measures}
