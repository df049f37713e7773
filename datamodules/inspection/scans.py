"""Read every stored sample of a split once, before any augmentation, keeping only hashes and running statistics."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from datamodules.generators import seeded
from datamodules.index import Floats, Keys, Tags, as_array, derive, hashes, pick, row_hashes
from datamodules.loader import Documents, Recipe, Source, Split, as_numpy
from datamodules.loader.inspected import (
    SHORT_DOCUMENT,
    ComparesDocuments,
    ComparesInThreads,
    ComparesRows,
    ComparesSamples,
    JoinsColumns,
    MeasuresRows,
)
from datamodules.storage.neighbours import joined
from datamodules.storage.reads import IN_FLIGHT, fetching

_BYTES_AT_ONCE = 1 << 22
_SEPARATE_SAMPLES_AT_ONCE = 32


@dataclass(frozen=True)
class Moments:
    """For each channel: the count of finite values, their mean, and `spread`, their sum of squared deviations."""

    count: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """Measure an array of shape (channels, ...). Complex values count by their modulus."""
        rows = np.array(np.abs(values) if values.dtype.kind == "c" else values, np.float64, order="C")
        rows = rows.reshape(len(rows), -1)
        count = np.full(len(rows), float(rows.shape[1]))
        if values.dtype.kind in "fc" and (odd := ~np.isfinite(rows)).any():
            count -= odd.sum(axis=1)
            rows[odd] = 0
            mean = rows.sum(axis=1) / np.maximum(count, 1)
            return cls(count, mean, np.square(np.where(odd, 0, rows - mean[:, None])).sum(axis=1))
        mean = rows.sum(axis=1) / np.maximum(count, 1)
        rows -= mean[:, None]
        return cls(count, mean, np.einsum("ij,ij->i", rows, rows))

    @classmethod
    def of_bytes(cls, histograms: np.ndarray) -> "Moments":
        """Measure pixels, on the 0 to 1 scale, from each channel's 256-bin histogram."""
        levels, count = np.arange(256) / 255, histograms.sum(axis=1).astype(np.float64)
        mean = (histograms * levels).sum(axis=1) / count
        return cls(count, mean, (histograms * np.square(levels - mean[:, None])).sum(axis=1))

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(count, self.mean + gap * share, self.spread + other.spread + gap * gap * self.count * share)

    @property
    def std(self) -> Floats:
        """The population standard deviation."""
        return np.sqrt(self.spread / np.maximum(self.count, 1))


class Fault(NamedTuple):
    """What is wrong with a sample, or with one of its columns."""

    sample: str
    detail: str
    """Why it cannot be read, or which of its arrays has values that are not finite."""


@dataclass
class Scan:
    """What reading a split found. A sample is known here by its position in the split."""

    hashes: Keys
    describe: Callable[[int], str]
    column: str = ""
    """The key of the column that was read, if the source joins several."""
    moments: dict[str, Moments] = field(default_factory=dict)
    unreadable: dict[int, list[Fault]] = field(default_factory=dict)
    non_finite: dict[int, list[Fault]] = field(default_factory=dict)
    too_short: np.ndarray | None = None
    """Marks samples so short that being equal to another says nothing about a leak."""

    def measure(self, name: str, moments: Moments) -> None:
        """Add to the moments of this name."""
        known = self.moments.get(name := self._in_full(name))
        if known is None or len(known.count) == len(moments.count):
            self.moments[name] = moments if known is None else known + moments

    def note_non_finite(self, place: int, name: str) -> None:
        """Note that a sample's array has NaN or infinity, unless an earlier one of its arrays has."""
        if place not in self.non_finite:
            self.non_finite[place] = [Fault(self.describe(place), self._in_full(name))]

    def _in_full(self, name: str) -> str:
        return ": ".join(filter(None, (self.column, name))) or "input"


def scan_split(split: Split, label: str) -> Scan:
    """Go through a split, with a progress bar."""
    source = split.source
    if isinstance(source, JoinsColumns):
        columns = source.column_sources().items()
        scans = {key: _scan_source(replace(split, source=own), f"{label}: {key}", key) for key, own in columns}
        identifying = source.identifying_columns()
        scan = _joined(scans, identifying or list(scans))
        targets = Recipe(source, split.source_labels).targets
        if not identifying and targets is not None:
            key, indices = derive("labels"), as_array(split.indices)
            scan.hashes += (
                targets.row_hashes(key)[indices] if isinstance(targets, Tags) else row_hashes(key, targets[indices])
            )
        return scan
    if isinstance(source, ComparesDocuments):
        return _scan_documents(source.compared_documents(), label)
    return _scan_source(split, label, "")


def _joined(scans: Mapping[str, Scan], identifying: Sequence[str]) -> Scan:
    """Join the columns' scans. Two samples are equal if all their identifying columns are."""
    first = scans[identifying[0]]
    joined = Scan(np.zeros_like(first.hashes), first.describe)
    for key, scan in scans.items():
        if key in identifying:
            joined.hashes += hashes(derive(key), scan.hashes.view(np.int64))
        joined.moments |= scan.moments
        for all_faults, own in (joined.unreadable, scan.unreadable), (joined.non_finite, scan.non_finite):
            for place, faults in own.items():
                all_faults.setdefault(place, []).extend(faults)
    return joined


def _scan_source(split: Split, label: str, column: str) -> Scan:
    from joblib import cpu_count

    source = split.source
    scan = Scan(np.zeros(len(split), np.uint64), lambda place: source.describe(int(split.indices[place])), column)
    in_threads = isinstance(source, ComparesInThreads) and source.compared_in_threads
    start, size = 0, 1
    with tqdm(desc=label, total=len(split), unit=" samples") as progress, ThreadPoolExecutor(cpu_count()) as pool:
        while start < len(split):
            indices = pick(split.indices, np.arange(start, min(start + size, len(split))))
            if isinstance(source, ComparesRows):
                arrays = source.compared_rows(indices)
                size = max(_BYTES_AT_ONCE * len(indices) // _scan_rows(scan, start, source, arrays), 1)
            else:
                each = pool.map if in_threads else map
                reads = joined(source.remote_reads(indices)) if source.reads_remotely else ()
                scan_one = fetching(partial(_scan_sample, scan, source, in_threads), reads)
                # Added up here, in order, so that the rounding does not depend on the threads.
                for found in each(scan_one, count(start), indices.tolist()):
                    for name, moments in found.items():
                        scan.measure(name, moments)
                size = IN_FLIGHT if reads else _SEPARATE_SAMPLES_AT_ONCE
            start += len(indices)
            progress.update(len(indices))
    return scan


def _scan_rows(scan: Scan, start: int, source: Source, arrays: Mapping[str, np.ndarray]) -> int:
    """Hash and measure many samples of one shape at once, and return their size in bytes."""
    for name, rows in arrays.items():
        scan.hashes[start : start + len(rows)] += row_hashes(derive(name), rows)
        channels = source.measured_rows(name, rows) if isinstance(source, MeasuresRows) else rows[None]
        if channels is not None:
            scan.measure(name, Moments.of(channels))
        if rows.dtype.kind in "fc":
            for row in np.flatnonzero(~np.isfinite(rows).reshape(len(rows), -1).all(axis=1)).tolist():
                scan.note_non_finite(start + row, name)
    return max(sum(rows.nbytes for rows in arrays.values()), 1)


def _scan_sample(scan: Scan, source: Source, in_threads: bool, place: int, index: int) -> dict[str, Moments]:
    """Note one sample's hash and faults at its place in the scan, and return its moments."""
    try:
        with nullcontext() if in_threads else seeded(derive(source.describe(index))):
            compares = _answers(type(source), ComparesSamples)
            sample = (
                cast(ComparesSamples, source).compared_sample(index) if compares else source.read(np.array([index]))
            )
        summary, moments = hashlib.sha256(), dict[str, Moments]()
        for name, part in _leaves("", sample):
            array = np.ascontiguousarray(part)
            summary.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
            if isinstance(part, Image.Image) and part.mode in ("L", "RGB"):
                moments["pixels"] = Moments.of_bytes(np.reshape(part.histogram(), (-1, 256)))
            elif array.size and (channels := _channels(source, name, array)) is not None:
                moments[name] = moments[name] + Moments.of(channels) if name in moments else Moments.of(channels)
            if array.dtype.kind in "fc" and not np.isfinite(array).all():
                scan.note_non_finite(place, name)
    except Exception as error:  # Whatever a user's Dataset raises is a finding.
        cause = error.__cause__ or error
        reason = cause.strerror if isinstance(cause, OSError) and cause.strerror else str(cause)
        scan.unreadable[place] = [Fault(scan.describe(place), reason or type(cause).__name__)]
        return {}
    scan.hashes[place] = int.from_bytes(summary.digest()[:8], "little")
    return moments


def _channels(source: Source, name: str, array: np.ndarray) -> np.ndarray | None:
    """Arrange one sample's array as (channels, ...). By default only floats are measured, as integers may be ids."""
    if _answers(type(source), MeasuresRows):
        return cast(MeasuresRows, source).measured_rows(name, array[None])
    if array.dtype.kind not in "fc":
        return None
    is_image = not name and array.ndim == 3 and len(array) <= 4
    return array if is_image else array[None]


_answers = cache(issubclass)
"""Whether a class answers a protocol. `isinstance` takes too long to ask for each sample."""


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    value = value.to_dict() if hasattr(value, "to_dict") else value  # A graph, or a row of pandas.
    if isinstance(value, Mapping | tuple | list):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}.{key}" if name else str(key), inner)
    elif isinstance(value, Generator) and not name:
        yield from ((name, piece) for piece in value)
    elif isinstance(value, torch.Tensor):
        yield name, as_numpy(value.to_dense())
    elif isinstance(value, Image.Image) or not np.asarray(value).dtype.hasobject:
        yield name, value
    else:
        yield name, repr(value)


def _scan_documents(parts: Sequence[Documents], label: str) -> Scan:
    """Go through a text split by documents. Its samples are cut at arbitrary places, and would hide a repeat."""
    firsts = [0, *accumulate(len(part.numbers) for part in parts)]

    def describe(place: int) -> str:
        part = bisect_right(firsts, place) - 1
        return f"document {parts[part].numbers[place - firsts[part]]} of {parts[part].origin}"

    scan, lengths = Scan(np.zeros(firsts[-1], np.uint64), describe), []
    with tqdm(desc=label, total=firsts[-1], unit=" documents") as progress:
        for first, (tokens, bounds, _, _) in zip(firsts, parts, strict=False):
            lengths.append(np.diff(bounds))
            for place, (start, stop) in enumerate(pairwise(bounds), first):
                digest = hashlib.sha256(tokens[start:stop].astype(np.int64).data).digest()
                scan.hashes[place] = int.from_bytes(digest[:8], "little")
                progress.update()
    scan.too_short = np.concatenate(lengths) < SHORT_DOCUMENT
    scan.measure("tokens in a document", Moments.of(np.concatenate(lengths)[None]))
    return scan
