"""Format the report of `inspect` as text for the terminal."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from datamodules.inspection.audit import Findings, Report

_SHOWN = 10
_CLASSES_SHOWN = 40
_TOKENS = {
    "median": "median length",
    "longest": "longest",
    "samples_cut": "samples cut",
    "samples_left_out": "samples left out",
    "share_lost": "lost in those",
    "share_scored": "carrying loss",
    "share_padded": "padding in batches",
    "share_padded_if_packed": "padding with `packing`",
}
_SOURCES = {
    "samples": ("in train", ","),
    "share": ("share", ".1%"),
    "passes": ("passes in an epoch", ",.2f"),
    "tokens": ("of the tokens", ".1%"),
    "passes_if_packed": ("with `packing`: passes", ",.2f"),
    "tokens_if_packed": ("of the tokens", ".1%"),
}
_PERIOD = "series", "first_input", "first_label", "last_label"
_CLIPS = {
    "total_seconds": "seconds in all",
    "least_seconds": "shortest",
    "median_seconds": "median",
    "longest_seconds": "longest",
    "share_padded": "padding in batches",
    "sample_rates": "files' sample rates",
    "channels": "files' channels",
}


def printable(text: str) -> str:
    """Escape control characters in users' text, so that it stays on its line and cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Align the first `left` columns to the left, and the others to the right."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = (
        [c.ljust(w) if n < left else c.rjust(w) for n, (c, w) in enumerate(zip(row, widths, strict=True))]
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in cells)


def as_text(report: Report, title: str) -> str:
    """Return the counts, the statistics and the findings."""
    blocks = [
        title,
        _counts(report),
        _periods(report),
        _sources(report),
        _statistics(report),
        *_tokens(report),
        *_clips(report),
        "\n".join(_findings(report)),
        "\n".join(map(printable, report.notes)),
    ]
    if report.pictures:
        blocks.append("Pictures: " + ", ".join(report.pictures))
    return "\n\n".join(filter(None, blocks))


def _counts(report: Report) -> str:
    splits, classes = report.splits.values(), report.class_names or []
    rows = [
        ["", *report.splits],
        ["samples", *("a stream" if s["samples"] is None else f"{s['samples']:,}" for s in splits)],
    ]
    for number, name in enumerate(classes[:_CLASSES_SHOWN]):
        rows.append([f"  {name}", *(f"{s['class_counts'][number]:,}" if s["class_counts"] else "" for s in splits)])
    more = len(classes) - _CLASSES_SHOWN
    return table(rows) + (f"\n  and {more:,} more classes, in report.json" if more > 0 else "")


def _periods(report: Report) -> str:
    found = {label: split["period"] for label, split in report.splits.items() if "period" in split}
    rows = [[f"  {key.replace('_', ' ')}", *(str(own[key]) for own in found.values())] for key in _PERIOD]
    lines = [table([["in time", *found], *rows])] if found else []
    for own in report.series:
        gaps = f", {own['gaps']:,} gap{'s' * (own['gaps'] != 1)}" if "gaps" in own else ""
        gaps += f" in {own['series_with_gaps']:,} series" if own.get("gaps") and own["series"] > 1 else ""
        filled = f", filled with {own['filled_steps']:,} of those steps" if own.get("filled_steps") else ""
        lines.append(printable(f"{own['data']}: {own['series']:,} series, {own['steps']:,} steps{gaps}{filled}"))
    return "\n".join(lines)


def _sources(report: Report) -> str:
    keys = [key for key in _SOURCES if report.sources and key in report.sources[0]]
    rows = [[f"  {own['source']}", *(format(own[key], _SOURCES[key][1]) for key in keys)] for own in report.sources]
    return table([["mix", *(_SOURCES[key][0] for key in keys)], *rows]) if rows else ""


def _statistics(report: Report) -> str:
    label, split = next(((label, s) for label, s in report.splits.items() if s["statistics"]), ("", None))
    if split is None:
        return ""
    rows = [
        [name, *(" ".join(f"{v:.4g}" for v in s[key]) for key in ("mean", "std"))]
        for name, s in split["statistics"].items()
    ]
    return table([[f"{label}, as stored", "mean", "std"], *rows])


def _tokens(report: Report) -> Iterator[str]:
    by_title: dict[str, dict[str, dict[str, float]]] = {}
    for label, split in report.splits.items():
        if "tokens" in split:
            by_title.setdefault("tokens", {})[label] = split["tokens"]
        for column, figures in split.get("column_tokens", {}).items():
            by_title.setdefault(f"{column}: tokens", {})[label] = figures
    for title, found in by_title.items():
        rows = [
            [f"  {_TOKENS[key]}", *(format(own[key], ".1%" if "share" in key else ",.0f") for own in found.values())]
            for key in _TOKENS
            if all(key in own for own in found.values())
        ]
        yield table([[title, *found], *rows])


def _clips(report: Report) -> Iterator[str]:
    def cell(key: str, value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(own + f" ({count:,})" * (len(value) > 1) for own, count in value.items())
        return format(value, ".1%" if "share" in key else ",.2f")

    clips = {label: split.get("column_clips", {}) for label, split in report.splits.items()}
    for column in dict.fromkeys(column for own in clips.values() for column in own):
        found = {label: own[column] for label, own in clips.items() if column in own}
        rows = [[f"  {title}", *(cell(key, own[key]) for own in found.values())] for key, title in _CLIPS.items()]
        yield table([[f"{column}: clips", *found], *rows])


def _findings(report: Report) -> list[str]:
    def equals(members: list[dict[str, str]]) -> str:
        firsts = list({member["split"]: member for member in reversed(members)}.values())[::-1]
        shown = firsts if len(firsts) > 1 else members[:3]
        more = len(members) - len(shown)
        return " = ".join(f"{m['sample']} ({m['split']})" for m in shown) + (f", and {more:,} more" if more else "")

    lines = [
        *_kind("Unreadable samples", report.unreadable, "{sample} ({split}): {reason}".format_map),
        *_kind("Leaks, sets of identical samples across splits", report.leaks, equals),
        *_kind("Repeats, other sets of identical samples", report.repeats, equals),
        *_kind("Samples with non-finite values", report.non_finite, "{sample} ({split}), in {in}".format_map),
        *_kind("Classes missing from a split", report.missing_classes, "{class} is not in {split}".format_map),
    ]
    if report.too_long.count:
        lines += _kind(
            "Clips too long for the model", report.too_long, "{sample} ({split}): {seconds:.7g} s".format_map
        )
    if report.surplus_samples:
        lines.append(f"In all, {report.surplus_samples:,} samples repeat an earlier one.")
    return lines


def _kind(heading: str, findings: Findings, describe: Callable[[Any], str]) -> list[str]:
    lines = [f"{heading}: {f'{findings.count:,}' if findings.count else 'none'}"]
    lines += [f"  {printable(describe(finding))}" for finding in findings.listed[:_SHOWN]]
    if findings.count > _SHOWN:
        lines.append(f"  and {findings.count - _SHOWN:,} more; see report.json")
    return lines
