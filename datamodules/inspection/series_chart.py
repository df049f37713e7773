"""Draw a few series against time, with a colour for each split."""

import math
import zoneinfo
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.extras import optional
from datamodules.inspection.charts import MARK, new_figure, shortened
from datamodules.inspection.periods import Periods

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS, _COLUMNS = 8, 3
_POINTS, _FEWEST_POINTS, _GAPS_SHADED = 20_000, 16, 2000
_READ_AT_MOST = 1 << 27
"""Bytes, for the whole picture."""
_PALE, _UNUSED = 0.4, "0.6"

OnAxis = Callable[[np.ndarray], np.ndarray]
Parts = list[tuple[Periods, int]]
"""Where one series lies: in which sources, and under which number in each."""


def series_chart(sources: Sequence[Periods], splits: Sequence[str], title: str) -> "Figure":
    """Give each series a row and each label a column, or with one series, each label a row."""
    parts: dict[str, Parts] = defaultdict(list)
    for source in sources:
        for number, name in enumerate(source.series.names):
            parts[name].append((source, number))
    first, names = sources[0].series, _chosen(sources, list(parts))
    labels = first.labels[: _ROWS if len(names) == 1 else _COLUMNS]
    columns = 1 if len(names) == 1 else len(labels)
    rows = len(names) * len(labels) // columns
    figure = new_figure(max(11, 5 * columns), max(1.45 * rows, 2.8) + 1)
    panels = figure.subplots(rows, columns, sharex=True, squeeze=False).ravel()
    points = min(max(_READ_AT_MOST // (first.step_bytes * len(panels)), _FEWEST_POINTS), _POINTS)
    legend: dict[str, Any] = {}
    for axes, (name, label) in zip(panels, ((name, label) for name in names for label in labels), strict=True):
        own = [(source, number) for source, number in parts[name] if label in source.series.labels]
        stride = max(math.ceil(sum(np.diff(s.series.bounds[n : n + 2])[0] for s, n in own) / points), 1)
        for source, number in own:
            legend |= _draw(axes, source, number, label, splits, stride, first.on_axis)
        what = f"mean of {shortened(label)}" if label in first.fields else shortened(label)
        thinned = f" (one step in {stride:,})" if stride > 1 else ""
        axes.set_title(f"{shortened(name, 110 // columns)}: ".removeprefix(": ") + what + thinned, size=9, loc="left")
        axes.tick_params(labelsize=8)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
    if first.on_axis(first.times[:1]).dtype.kind == "M":
        dates, zone = optional("matplotlib.dates", "plots"), zoneinfo.ZoneInfo(first.zone) if first.zone else None
        locator = dates.AutoDateLocator(zone, maxticks=12 if columns == 1 else 8)
        panels[-1].xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, zone))
    for axes in panels[-columns:]:
        axes.set_xlabel(first.unit)
    some = f", {len(labels)} of {len(first.labels):,} labels" if len(labels) < len(first.labels) else ""
    figure.suptitle(f"{title}: {len(names)} of {len(parts):,} series{some}, in the file's units")
    order = sorted(legend, key=lambda key: (splits.index(key) if key in splits else len(splits), key))
    figure.legend([legend[key] for key in order], order, loc="outside lower center", ncols=7, frameon=False, fontsize=9)
    return figure


def _chosen(sources: Sequence[Periods], names: list[str]) -> list[str]:
    """Take a series of each split, those that open late, close early or have the most gaps, and an even spread."""
    chosen, gaps, spans = list[str](), Counter[str](), defaultdict[str, list[Any]](list)
    for source in sources:
        own = source.series.names
        gaps.update({own[n]: count for n, count in enumerate(np.bincount(source.series_at(source.gaps[0]))) if count})
        times, bounds = source.series.times, source.series.bounds
        for name, *ends in zip(own, times[bounds[:-1]], times[bounds[1:] - 1], strict=True):
            spans[name] += ends
    for source in sources:
        for starts in source.starts.values():
            own = [source.series.names[number] for number in np.unique(source.series_at(starts)).tolist()]
            chosen += own[:1] if set(chosen).isdisjoint(own) else []
    firsts, lasts = ({name: end(spans[name]) for name in names} for end in (min, max))
    start, stop = min(firsts.values()), max(lasts.values())
    late = sorted((name for name in names if firsts[name] > start), key=firsts.__getitem__, reverse=True)
    early = sorted((name for name in names if lasts[name] < stop), key=lasts.__getitem__)
    in_turn = zip_longest(late, early, [name for name, _ in gaps.most_common(_ROWS // 3 + 1)])
    unusual = [name for turn in in_turn for name in turn if name is not None]
    chosen = list(dict.fromkeys(chosen + unusual))[: max(_ROWS - 1, len(chosen))]
    rest = [name for name in names if name not in chosen]
    count = min(_ROWS - len(chosen), len(rest))
    chosen += [rest[(number + 1) * len(rest) // count - 1] for number in range(count)]
    return [name for name in names if name in chosen]


def _draw(
    axes: Any, source: Periods, number: int, label: str, splits: Sequence[str], stride: int, on_axis: OnAxis
) -> dict[str, Any]:
    """Draw one source's part of a series, and return the entries of the legend."""
    series, legend = source.series, {}
    start, end = series.bounds[number : number + 2]
    steps = np.unique(np.append(np.arange(start, end, stride), end - 1))
    before, after = (edge[(edge >= start) & (edge < end)] for edge in source.gaps)
    if series.filled is not None:  # Thinning would hide short gaps.
        steps = np.union1d(steps, before[:: max(math.ceil(len(before) / len(steps)), 1)] + 1)
    times, (values, filled) = on_axis(series.times[steps]), series.values(label, steps)
    known = np.isfinite(values) & ~filled
    follows = np.append(False, (np.diff(after.searchsorted(steps, "right")) == 0) & known[1:] & known[:-1])
    follows &= series.gaps is not None
    alone, left = known & ~follows & ~np.append(follows[1:], False), known.copy()

    def line(marked: np.ndarray, **style: Any) -> Any:
        joined = marked & follows
        places = np.flatnonzero(joined | np.append(joined[1:], False))
        breaks = np.flatnonzero(~joined[places])
        x, y = np.insert(times[places], breaks, times[places[breaks]]), np.insert(values[places], breaks, np.nan)
        axes.plot(times[marked & alone], values[marked & alone], ".", markersize=3, **style)
        left[marked] = False
        return axes.plot(x, y, linewidth=1.2 if len(steps) < 1000 else 0.5, **style)[0]

    for as_labels in True, False:
        for split in source.starts:
            if (marked := left & source.has(split, steps, as_labels)).any():
                colour, alpha = f"C{splits.index(split)}", 1 if as_labels else _PALE
                line(marked, color=colour, alpha=alpha, zorder=2 + as_labels)
                key = split if as_labels else "paler: only looked back on"
                legend[key] = axes.plot([], [], color=colour if as_labels else "C0", alpha=alpha, linewidth=3)[0]
    if left.any():
        legend["in no sample"] = line(left.copy(), color=_UNUSED, zorder=1.5)
    if filled.any():
        (legend["filled in"],) = axes.plot(times[filled], values[filled], "x", color=MARK, markersize=4, zorder=4)
    if before.size:
        legend["gap"] = _shade(axes, on_axis(series.times[before]), on_axis(series.times[after]))
    return legend


def _shade(axes: Any, starts: np.ndarray, ends: np.ndarray) -> Any:
    """Shade the longest gaps. The outline keeps those visible that are narrower than a pixel."""
    longest = np.argsort(starts - ends, kind="stable")[:_GAPS_SHADED]
    starts, ends = (axes.convert_xunits(edge[longest]) for edge in (starts, ends))
    spans, across = np.stack([starts, ends - starts], 1), axes.get_xaxis_transform()
    return axes.broken_barh(spans, (0, 1), transform=across, color=MARK, alpha=0.13, linewidth=0.8, zorder=1)
