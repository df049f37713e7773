"""Draw the figures of `inspect`: class balance, histograms, and sheets of text with its masks."""

import io
import math
import textwrap
import unicodedata
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.extras import optional
from datamodules.inspection.audit import Report
from datamodules.inspection.printing import printable
from datamodules.loader import Passages, TokenCounts
from datamodules.loader.durations import Durations
from datamodules.storage.outputs import writing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMED_CLASSES = 40
_PANELS = 24
TEXT_SAMPLES = 2
_LINE, _LINES_A_FIELD, _PIECES_SHOWN = 128, 5, 6
MARK = "#c62828"


def new_figure(width: float, height: float) -> "Figure":
    """Return a figure that needs no display."""
    return optional("matplotlib.figure", "plots").Figure((width, height), dpi=110, layout="constrained")


@contextmanager
def plain_text() -> Iterator[None]:
    """Draw and save in this block. Users' names are text, whatever dollar signs they hold."""
    with (
        optional("matplotlib", "plots").rc_context({"text.parse_math": False, "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def save(figure: "Figure", path: Path) -> None:
    """Write a PNG."""
    figure.savefig(png := io.BytesIO(), format="png")
    with writing(path, "--output") as unfinished:
        unfinished.write_bytes(png.getvalue())


def shortened(text: str, length: int = 28) -> str:
    """Fit a user's name into a label."""
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def wrapped(text: str, letters: int, most_lines: int = 3) -> list[str]:
    """Break a user's text into lines that are as wide as so many Latin letters."""
    text = printable(" ".join(text.split()))
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text) / max(len(text), 1)
    return textwrap.wrap(text, round(letters / (1 + wide)), max_lines=most_lines, placeholder="…")


def class_balance(report: Report) -> "Figure":
    """Draw each class's share of each split."""
    classes = report.class_names or []
    counts = {
        label: np.array(s["class_counts"][: len(classes)]) for label, s in report.splits.items() if s["class_counts"]
    }
    figure = new_figure(max(min(len(classes) * 0.45, 14), 7), 4.2)
    axes, places = figure.subplots(), np.arange(len(classes))
    for number, (label, count) in enumerate(counts.items()):
        samples = report.splits[label]["samples"]
        shares, width, legend = 100 * count / samples, 0.8 / len(counts), f"{label} ({samples:,})"
        if len(classes) <= _NAMED_CLASSES:
            axes.bar(places - 0.4 + (number + 0.5) * width, shares, width, label=legend)
        else:
            axes.step(places, shares, where="mid", label=legend, alpha=0.8, linewidth=1)
    if len(classes) <= _NAMED_CLASSES:
        tilt: dict[str, Any] = (
            {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, classes)) > 3 else {}
        )
        axes.set_xticks(places, list(map(shortened, classes)), **tilt)
    axes.set(xlabel="class", ylabel="% of the split", ylim=(0, None), title=f"{report.module}: class balance")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def histograms(values: Mapping[str, Mapping[str, np.ndarray]], title: str) -> "Figure":
    """Draw a panel for each name, with an outline for each split. `values` is by split, then by name."""
    all_names = list(dict.fromkeys(name for split in values.values() for name in split))
    names = all_names[:_PANELS]
    columns = min(len(names), 4)
    figure = new_figure(max(3.1 * columns, 6.5), 2.5 * math.ceil(len(names) / columns) + 0.9)
    legend = {}
    for panel, name in enumerate(names, 1):
        axes = figure.add_subplot(math.ceil(len(names) / columns), columns, panel)
        finite = {label: split[name][np.isfinite(split[name])] for label, split in values.items() if name in split}
        edges = _edges(np.concatenate(list(finite.values())))
        for colour, label in enumerate(values):
            if len(finite.get(label, ())):
                shares = 100 * np.histogram(finite[label], edges)[0] / len(finite[label])
                legend[label] = axes.stairs(shares, edges, color=f"C{colour}", linewidth=1.4)
        axes.set_title(shortened(name, 34), fontsize=10)
        axes.set_ylabel("% of values" if (panel - 1) % columns == 0 else "")
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"{title} (the first {_PANELS} of {len(all_names)})" if len(all_names) > _PANELS else title)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(legend) or 1, frameon=False)
    return figure


def lengths(counts: Mapping[str, TokenCounts], title: str) -> "Figure":
    """Draw the samples' lengths in each split, and `seq_length` if any comes near it."""
    whole, limit = {label: own.whole for label, own in counts.items()}, next(iter(counts.values())).limit
    return _against(whole, f"{title}: lengths", "tokens in a sample", limit, "seq_length")


def durations(clips: Mapping[str, Durations], title: str) -> "Figure":
    """Draw the clips' lengths in each split, and `duration` or the model's limit if any comes near it."""
    seconds, first = {label: own.seconds[own.seconds > 0] for label, own in clips.items()}, next(iter(clips.values()))
    mark = "duration" if first.taken else "the model's limit"
    return _against(seconds, f"{title}: durations", "seconds in a clip", first.taken or first.longest or math.inf, mark)


def _against(sizes: Mapping[str, np.ndarray], title: str, unit: str, limit: float, mark: str) -> "Figure":
    figure = histograms({label: {unit: own} for label, own in sizes.items()}, title)
    (axes,) = figure.axes
    axes.set(title="", xlabel=unit, ylabel="% of the split")
    axes.locator_params(axis="x", nbins=10)
    if limit <= 1.5 * max(own.max(initial=0) for own in sizes.values()):
        axes.axvline(limit, color=MARK, linestyle="--", linewidth=1)
        axes.annotate(f" {mark}", (limit, 0.92), xycoords=("data", "axes fraction"), color=MARK, size=9)
    return figure


def _edges(values: np.ndarray) -> np.ndarray:
    """Return bin edges. Integers get bins of integer width, or some bins would cover more values than others."""
    if len(values) and not (values % 1).any() and np.abs(values).max() < 2**40:
        step = math.ceil((np.ptp(values) + 1) / 30)
        return np.arange(values.min() - 0.5, values.max() + step, step)
    return np.histogram_bin_edges(values, 30)


Piece = tuple[str, bool]
"""Some text, and whether it is marked."""


def text_sheet(samples: Mapping[str, Sequence[Passages]]) -> "Figure":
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
        for marked, colour in (False, "black"), (True, MARK):
            text = "".join(piece if mark == marked else " " * len(piece) for piece, mark in pieces)
            place = 0.015, 1 - (row + 1.2) / (len(lines) + 1)
            figure.text(*place, text, family="monospace", size=8, color=colour, weight="bold" if marked else weight)
    return figure


def abridged(pieces: Sequence[Piece], letters: int) -> list[Piece]:
    """Keep about so many letters. Long pieces lose their middle, since the ends of turns are what goes wrong."""
    if sum(len(text) for text, _ in pieces) <= letters:
        return list(pieces)
    half, kept = letters // (2 * min(len(pieces), _PIECES_SHOWN)) - 2, list[Piece]()
    for text, marked in pieces:
        if letters <= 0:
            return [*kept, ("…", False)]
        kept.append((text if len(text) <= 2 * half + 3 else f"{text[:half]} … {text[-half:]}", marked))
        letters -= len(kept[-1][0])
    return kept


def _wrapped(pieces: list[Piece]) -> list[list[Piece]]:
    pieces = abridged(pieces, _LINE * _LINES_A_FIELD)
    letters = [(letter, marked) for text, marked in pieces for letter in printable(text.replace("\n", "↵"))]
    if len(letters) > _LINE * _LINES_A_FIELD:
        letters[_LINE * _LINES_A_FIELD - 1 :] = [("…", False)]
    return [letters[start : start + _LINE] for start in range(0, len(letters), _LINE)]
