"""Sheets of samples: images side by side, and text with its masks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from datamodules.inspection.charts import new_figure, shortened
from datamodules.inspection.printing import printable
from datamodules.loader import Passages

IMAGE_ROWS, IMAGE_COLUMNS = 4, 6
TEXT_SAMPLES = 2
_LINE, _LINES_A_FIELD = 128, 5
_MARK = "#c62828"


def contact_sheet(samples: Mapping[str, Sequence[Any]], classes: Sequence[str]) -> Any:
    """Draw a block of `(image, label)` samples for each split. An image outside 0 to 1 is stretched to fit."""
    figure = new_figure(1.05 * IMAGE_COLUMNS * len(samples) + 0.3, 1.25 * IMAGE_ROWS + 0.4)
    blocks = np.atleast_1d(figure.subfigures(1, len(samples), wspace=0.05))
    for block, (label, shown) in zip(blocks, samples.items(), strict=True):
        block.suptitle(f"{label}, as the model sees it")
        for slot, axes in enumerate(block.subplots(IMAGE_ROWS, IMAGE_COLUMNS).flat):
            axes.set_axis_off()
            if slot < len(shown):
                image, *others = shown[slot] if isinstance(shown[slot], tuple | list) else [shown[slot]]
                pixels, low, high = image.float(), float(image.min()), float(image.max())
                pixels = pixels if low >= 0 and high <= 1 else (pixels - low) / (high - low)
                pixels = pixels.nan_to_num().clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0)
                axes.imshow(pixels.numpy(), interpolation="nearest" if len(pixels) <= 96 else "antialiased")
                axes.set_title(_caption(others[0], classes) if others else "", fontsize=7, pad=2)
    return figure


def _caption(label: Any, classes: Sequence[str]) -> str:
    if isinstance(label, torch.Tensor) and classes and label.shape == (len(classes),):
        weights, numbers = label.float().topk(min(2, len(classes)))
        mixed = [(w, n) for w, n in zip(weights.tolist(), numbers.tolist(), strict=True) if w > label.min() + 0.005]
        return "\n".join(f"{shortened(classes[number], 11)} {weight:.0%}" for weight, number in mixed)
    if isinstance(label, int | np.integer) or (isinstance(label, torch.Tensor) and label.numel() == 1):
        return shortened(classes[int(label)] if label in range(len(classes)) else f"{float(label):g}", 16)
    return shortened(label, 16) if isinstance(label, str) else ""


Piece = tuple[str, bool]
"""Some text, and whether it is marked."""


def text_sheet(samples: Mapping[str, Sequence[Passages]]) -> Any:
    """Write out the start of each sample."""
    lines: list[tuple[str, list[Piece]]] = []
    for label, shown in samples.items():
        for number, sample in enumerate(shown):
            for field, pieces in sample.items():
                lines.append(("bold", [(f"{label} {number}: {field}", False)]))
                lines += [("normal", line) for line in _wrapped(pieces)]
            lines.append(("normal", []))
    figure = new_figure(_LINE * 8 * 0.602 / 72 + 0.3, 0.165 * len(lines) + 0.2)  # A letter is 0.602 of the font's size.
    for row, (weight, pieces) in enumerate(lines):
        # Two layers of one monospaced line, so that the pieces need no measuring.
        for marked, colour in (False, "black"), (True, _MARK):
            text = "".join(piece if mark == marked else " " * len(piece) for piece, mark in pieces)
            place = 0.015, 1 - (row + 1.2) / (len(lines) + 1)
            figure.text(*place, text, family="monospace", size=8, color=colour, weight="bold" if marked else weight)
    return figure


def _wrapped(pieces: list[Piece]) -> list[list[Piece]]:
    letters = [(letter, marked) for text, marked in pieces for letter in printable(text.replace("\n", "↵"))]
    if len(letters) > _LINE * _LINES_A_FIELD:
        letters[_LINE * _LINES_A_FIELD - 1 :] = [("…", False)]
    return [letters[start : start + _LINE] for start in range(0, len(letters), _LINE)]
