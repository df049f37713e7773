"""COCO's mean average precision of boxes, which does not depend on how images fall into batches and ranks."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

Detections = Mapping[str, torch.Tensor]

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100
_HIT, _MISS, _ON_A_CROWD = 1, 0, -1


class MeanAveragePrecision(Metric):
    """Averaged over IoU thresholds from 0.5 to 0.95, and over the classes that have a true box."""

    rows: list[torch.Tensor]
    truths: torch.Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.add_state("rows", [], "cat")
        self.add_state("truths", torch.zeros(num_classes, dtype=torch.int64), "sum")

    def update(self, found: Sequence[Detections], targets: Sequence[Detections]) -> None:
        """Keep a row for each detection: its label, its score, and its outcome at each threshold."""
        rows = [np.empty((0, 2 + len(_OVERLAPS)))]
        for detections, target in zip(found, targets, strict=True):
            crowds = target.get("iscrowd", torch.zeros_like(target["labels"])).bool()
            self.truths += torch.bincount(target["labels"][~crowds], minlength=len(self.truths))
            boxes, labels, scores = (detections[name].cpu().double().numpy() for name in ("boxes", "labels", "scores"))
            true_boxes, true_labels = (target[name].cpu().double().numpy() for name in ("boxes", "labels"))
            for label in np.unique(labels):
                best = np.flatnonzero(labels == label)[(-scores[labels == label]).argsort(kind="stable")][
                    :_MOST_OF_A_CLASS
                ]
                own = true_labels == label
                outcomes = _matched(boxes[best], true_boxes[own], crowds.cpu().numpy()[own])
                rows.append(np.column_stack([labels[best], scores[best], outcomes]))
        self.rows.append(torch.from_numpy(np.concatenate(rows).astype(np.float32)).to(self.truths.device))

    def compute(self) -> torch.Tensor:
        rows = dim_zero_cat(self.rows).cpu().numpy()
        # Equal scores are ordered by their outcomes, misses first, and not by the rank that they came from.
        rows = rows[np.lexsort([*rows.T[:1:-1], -rows[:, 1], rows[:, 0]])]
        bounds = rows[:, 0].searchsorted(np.arange(len(self.truths) + 1))
        precisions = [
            _average_precision(outcomes[outcomes != _ON_A_CROWD], truths)
            for label, truths in enumerate(self.truths.tolist())
            if truths
            for outcomes in rows[bounds[label] : bounds[label + 1], 2:].T
        ]
        return torch.tensor(np.mean(precisions) if precisions else np.nan, dtype=torch.float32)


def _matched(boxes: np.ndarray, truths: np.ndarray, crowds: np.ndarray) -> np.ndarray:
    """Give each detection, best first, the free true box that it overlaps most, or else a crowd."""
    outcomes = np.full((len(boxes), len(_OVERLAPS)), _MISS)
    sides = np.minimum(boxes[:, None, 2:], truths[:, 2:]) - np.maximum(boxes[:, None, :2], truths[:, :2])
    shared, areas = sides.clip(0).prod(2), (boxes[:, 2:] - boxes[:, :2]).prod(1, keepdims=True)
    overlaps = shared / np.where(crowds, areas, areas + (truths[:, 2:] - truths[:, :2]).prod(1) - shared).clip(1e-12)
    free = np.tile(~crowds, (len(_OVERLAPS), 1))
    for number in np.flatnonzero((overlaps >= _OVERLAPS[0]).any(1)):
        enough = overlaps[number] >= _OVERLAPS[:, None]
        hits = (enough & free).any(1)
        last_best = len(truths) - 1 - (overlaps[number] * (enough & free))[:, ::-1].argmax(1)
        free[hits, last_best[hits]] = False
        outcomes[number] = np.where(hits, _HIT, np.where((enough & crowds).any(1), _ON_A_CROWD, _MISS))
    return outcomes


def _average_precision(outcomes: np.ndarray, truths: int) -> float:
    hits = outcomes.cumsum(dtype=np.float64)
    best_from_here = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best_from_here, 0)[np.searchsorted(hits / truths, _RECALLS)].mean())
