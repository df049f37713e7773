"""A small network for object detection."""

from typing import Any

import torch
from torch import nn
from torchmetrics import Metric

from datamodules.errors import OptionError
from datamodules.models.average_precision import MeanAveragePrecision
from datamodules.models.baseline import Baseline, Measures, widened


class Detector(Baseline):
    """torchvision's FCOS on a ResNet-18, from random weights. It logs COCO's `map`.

    Args:
        num_classes: The number of classes, with the background. The command line takes it from the data.
        input_shape: The shape of one image. The command line takes it from the data.
        width: The channels of the feature pyramid and the heads, a multiple of 32 from 64 up.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self,
        num_classes: int | None,
        input_shape: tuple[int, ...],
        width: int = 64,
        lr: float = 2e-3,
        weight_decay: float = 0.05,
    ) -> None:
        from torchvision.models import resnet18
        from torchvision.models.detection import FCOS
        from torchvision.models.detection.anchor_utils import AnchorGenerator
        from torchvision.models.detection.backbone_utils import BackboneWithFPN

        super().__init__(lr, weight_decay)
        if num_classes is None or width < 64 or width % 32:
            raise OptionError(
                "The default model needs boxes to learn, and a `width` from 64 up that is a multiple of 32."
            )
        self.save_hyperparameters()
        self._num_classes, sides = num_classes, input_shape[1:]
        pyramid = BackboneWithFPN(resnet18(), {f"layer{n}": str(n) for n in (2, 3, 4)}, [128, 256, 512], width)
        anchors = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
        # Batches are sized already, and the first layer's batch normalisation suits pixels of either scale.
        self.net = FCOS(pyramid, num_classes, min(sides), max(sides), [0.0] * 3, [1.0] * 3, anchors, score_thresh=0.05)
        # torchvision places boxes and sums losses in the type of its layers' outputs.
        anchors.register_forward_pre_hook(_widen_features)
        self.net.head.register_forward_hook(_widen_outputs)

    def forward(self, images: torch.Tensor) -> list[dict[str, torch.Tensor]]:
        """Return each image's `boxes`, `labels` and `scores`, in evaluation."""
        found = self.net(list(images.to(self.dtype)))
        return [{name: rows[objects["labels"] > 0] for name, rows in objects.items()} for objects in found]

    def measure(self, batch: Any) -> Measures:
        images, targets = batch[:2]
        if self.training:
            return {"loss": (self._loss(images, targets), len(images))}
        # A batch's loss depends on how many boxes it has, so each image is scored by itself.
        self.net.training = True  # For the detector alone, which then returns its losses. Its layers stay as they are.
        try:
            losses = [self._loss(image[None], [target]) for image, target in zip(images, targets, strict=True)]
        finally:
            self.net.training = False
        return {"loss": (torch.stack(losses), 1), "map": (self(images), targets)}

    def new_metric(self, name: str) -> Metric:
        return MeanAveragePrecision(self._num_classes) if name == "map" else super().new_metric(name)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[dict[str, torch.Tensor]]:
        """Return each image's detections, in the batch's pixels."""
        return self(batch[0])

    def _loss(self, images: torch.Tensor, targets: list[dict[str, torch.Tensor]]) -> torch.Tensor:
        kept = [{name: rows[t["iscrowd"] == 0] for name, rows in t.items()} if "iscrowd" in t else t for t in targets]
        kept = [target | {"boxes": widened(target["boxes"])} for target in kept]
        return torch.stack(list(self.net(list(images.to(self.dtype)), kept).values())).sum()


def _widen_features(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    images, features = inputs
    return images, list(map(widened, features))


def _widen_outputs(layer: nn.Module, inputs: Any, outputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: widened(values) for name, values in outputs.items()}
