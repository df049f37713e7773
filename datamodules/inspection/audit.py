"""Count and check a DataModule's splits."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from datamodules.core import BaseDataModule, Split
from datamodules.index import Ints, as_array, epoch_key, hashes
from datamodules.index.lengths import LengthOrder
from datamodules.inspection.periods import Periods, find_periods
from datamodules.inspection.scans import Scan, scan_split
from datamodules.loader import TokenCounts
from datamodules.loader.inspected import CountsTokens, DrawsTexts, HoldsClips, columns_of
from datamodules.rows.copies import find_copies, is_distribution

_NAMED_AT_MOST = 10_000  # For each kind of finding, and for the samples in one set of equals.


@dataclass
class Findings:
    """Findings of one kind. All are counted, and the first are listed."""

    count: int = 0
    listed: list[Any] = field(default_factory=list)

    def add(self, finding: Any) -> None:
        """Note one more."""
        self.count += 1
        if len(self.listed) < _NAMED_AT_MOST:
            self.listed.append(finding)


@dataclass
class Report:
    """What `inspect` prints, and writes as JSON."""

    module: str
    class_names: list[str] | None
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each split, its `samples`, `class_counts` and `statistics`, and for texts that are padded `tokens`. Columns
    of text have theirs in `column_tokens`, and columns of sound their durations in `column_clips`, by key."""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """For each `source` of a mix: its `samples` in train, its `share`, and its `passes` in an epoch."""
    series: list[dict[str, Any]] = field(default_factory=list)
    """For each of the `data` in time: its `series`, `steps` and `gaps`. Its splits have their `period`."""
    unreadable: Findings = field(default_factory=Findings)
    leaks: Findings = field(default_factory=Findings)
    """Sets of identical samples that span splits."""
    repeats: Findings = field(default_factory=Findings)
    """Sets of identical samples within a split, and of very short documents anywhere."""
    surplus_samples: int = 0
    """How many samples equal an earlier one."""
    non_finite: Findings = field(default_factory=Findings)
    missing_classes: Findings = field(default_factory=Findings)
    too_long: Findings = field(default_factory=Findings)
    """Clips that the model cannot take."""
    pictures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """Whether every sample can be read, and none is in two splits."""
        return not (self.unreadable.count or self.leaks.count)


def named_splits(module: BaseDataModule) -> dict[str, tuple[str, Split]]:
    """Return each split that has indices, with its name, under a label such as `val`, `val[1]` or `val[web]`."""
    found: dict[str, tuple[str, Split]] = {}
    for name in ("train", "val", "test"):
        splits = [] if name in module.streams() else module.splits_named(name)
        own = module.loader_names(name) or range(len(splits))
        found |= {name if len(splits) == 1 else f"{name}[{own[n]}]": (name, split) for n, split in enumerate(splits)}
    return found


def periods_of(module: BaseDataModule) -> list[Periods]:
    """Return the series of each source that has a time, with the splits that lie in them."""
    return find_periods(module, {label: split for label, (_, split) in named_splits(module).items()})


def tokens_by_column(module: BaseDataModule, name: str, split: Split) -> dict[str, TokenCounts]:
    """Return the lengths of a split's texts. The key is empty unless the source joins columns."""
    if (counts := module.token_counts(name, module.splits_named(name).index(split))) is not None:
        return {"": counts}
    columns = columns_of(split.source).items()
    return {key: own.counted_tokens(as_array(split.indices)) for key, own in columns if isinstance(own, CountsTokens)}


def audit(module: BaseDataModule) -> tuple[Report, dict[str, Scan]]:
    """Read all the data once."""
    report, scans = Report(type(module).__name__, module.class_names), {}
    for name in sorted(module.streams() - {"predict"}):
        report.splits[name] = {"samples": None, "class_counts": None, "statistics": {}}
        report.notes.append(f"The {name} data is a stream, and is not audited.")
    for label, (name, split) in (named := named_splits(module)).items():
        scan = scans[label] = scan_split(split, label)
        classes = report.class_names or []
        counts = None if not classes or (found := split.class_counts(classes)) is None else found.tolist()
        statistics = {part: {"mean": m.mean.tolist(), "std": m.std.tolist()} for part, m in scan.moments.items()}
        report.splits[label] = {"samples": len(split), "class_counts": counts, "statistics": statistics}
        for key, tokens in tokens_by_column(module, name, split).items():
            figures, own = tokens.figures(size := module.global_batch(name)), columns_of(split.source)[key]
            if isinstance(own, DrawsTexts):
                order = _in_order(module, name, split)
                keys = hashes(epoch_key(module.seed_of(name), 0), np.arange(len(order))) if name == "train" else None
                figures["share_padded"] = own.padding(order, keys, size)
            elif name == "train" and module.group_by_length and (lengths := own.sample_lengths()) is not None:
                figures["share_padded"] = tokens.padding(lengths[_in_order(module, name, split)], size)
            if key:
                report.splits[label].setdefault("column_tokens", {})[key] = figures
            else:
                report.splits[label]["tokens"] = figures
        _add_clips(report, label, module, name, split)
        for class_name, count in zip(classes, counts or (), strict=False):
            if not count:
                report.missing_classes.add({"split": label, "class": class_name})
        for place in sorted(scan.unreadable):
            for sample, reason in scan.unreadable[place]:
                report.unreadable.add({"split": label, "sample": sample, "reason": reason})
        for place in sorted(scan.non_finite):
            for sample, part in scan.non_finite[place]:
                report.non_finite.add({"split": label, "sample": sample, "in": part})
    report.sources = module.source_shares() if "train" in named else []
    for periods in periods_of(module):
        report.series.append(periods.figures())
        for label in periods.starts:
            report.splits[label]["period"] = periods.period(label)
    splits = [split for _, split in named.values()]
    if splits and all(split.source.identities for split in splits):
        _find_equals(alike := Report("", None), scans)
        _know_by_identities(splits, list(scans.values()), module.group_repeats is True)
        _find_equals(report, scans)
        if alike.leaks.count and not report.leaks.count:
            example = " and ".join({one["split"]: one["sample"] for one in alike.leaks.listed[0]}.values())
            report.notes.append(
                f"{alike.leaks.count:,} sets of samples in different splits look the same to a model, but do not "
                f"count as copies, such as {example}. If those are one thing, remove all but one, or join them with "
                "`group_by` or `groups`."
            )
    elif splits:
        _find_equals(report, scans)
    return report, scans


def _in_order(module: BaseDataModule, name: str, split: Split) -> Ints:
    """Return a split's samples as its first pass takes them."""
    if name != "train":
        return as_array(split.indices)
    order = module.train_order(split)
    if module.group_by_length and (lengths := split.source.sample_lengths()) is not None:
        order = LengthOrder(order, lengths, module.global_batch(name))
    return order.arrange(module.seed_of(name), 0)(np.arange(len(order)))


def _add_clips(report: Report, label: str, module: BaseDataModule, name: str, split: Split) -> None:
    for key, source in columns_of(split.source).items():
        if not isinstance(source, HoldsClips):
            continue
        clips, size = source.durations(indices := as_array(split.indices)), module.global_batch(name)
        padding = source.durations(_in_order(module, name, split)).padding(size)
        if figures := clips.figures():
            report.splits[label].setdefault("column_clips", {})[key] = figures | {"share_padded": padding}
        for index, seconds in zip(
            indices[clips.too_long].tolist(), clips.seconds[clips.too_long].tolist(), strict=True
        ):
            report.too_long.add({"split": label, "sample": source.describe(index), "seconds": seconds})


def _know_by_identities(splits: list[Split], scans: list[Scan], insists: bool) -> None:
    """Make equal the hashes of exactly those samples that splitting takes for copies. No cache is trusted."""
    sources = list({id(split.source): split.source for split in splits}.values())
    numbers, first = {}, sum(map(len, sources))
    found = find_copies(sources, None)
    are_copies = insists or not is_distribution(sources[0], found[0])
    for source, copies in zip(sources, found, strict=True):
        own = numbers[id(source)] = np.arange(first, first := first + len(source), dtype=np.uint64)
        if are_copies:
            own[copies.indices] = copies.sets
    for split, scan in zip(splits, scans, strict=True):
        scan.hashes = numbers[id(split.source)][as_array(split.indices)]


def _find_equals(report: Report, scans: dict[str, Scan]) -> None:
    labels = list(scans)
    readable = [np.delete(np.arange(len(scan.hashes)), list(scan.unreadable)) for scan in scans.values()]
    owners, places = np.repeat(np.arange(len(labels)), list(map(len, readable))), np.concatenate(readable)
    digests = np.concatenate([scan.hashes[kept] for scan, kept in zip(scans.values(), readable, strict=True)])
    order = np.argsort(digests, kind="stable")
    _, starts, sizes = np.unique(digests[order], return_index=True, return_counts=True)
    report.surplus_samples = len(digests) - len(starts)
    starts, sizes = starts[sizes > 1], sizes[sizes > 1]
    for group in np.argsort(order[starts]):
        members = order[starts[group] : starts[group] + sizes[group]]
        short = scans[labels[owners[members[0]]]].too_short
        spans = len({labels[owner].partition("[")[0] for owner in np.unique(owners[members])}) > 1
        findings = report.leaks if spans and (short is None or not short[places[members[0]]]) else report.repeats
        if len(findings.listed) == _NAMED_AT_MOST:
            findings.count += 1
            continue
        named = [(labels[owners[member]], places[member]) for member in members[:_NAMED_AT_MOST]]
        findings.add([{"split": label, "sample": scans[label].describe(place)} for label, place in named])
