"""Read every stored sample of a split once, before any augmentation, keeping only a hash of each."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from PIL import Image
from tqdm import tqdm

from datamodules.core import Split
from datamodules.generators import seeded
from datamodules.index import Keys, derive, hashes, pick
from datamodules.inspection.moments import Moments
from datamodules.loader import Documents, Source, as_numpy

SHORT_DOCUMENT = 128
"""Documents with fewer tokens, such as headings, repeat in any corpus."""
_BYTES_AT_ONCE = 1 << 22
_SEPARATE_SAMPLES_AT_ONCE = 32


@dataclass
class Scan:
    """What reading a split found. A sample is known here by its position in the split."""

    hashes: Keys
    describe: Callable[[int], str]
    moments: dict[str, Moments] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)
    non_finite: dict[int, str] = field(default_factory=dict)
    too_short: np.ndarray | None = None
    """Marks samples so short that being equal to another says nothing about a leak."""

    def measure(self, name: str, moments: Moments) -> None:
        """Add to the moments of this name."""
        known = self.moments.get(name)
        if known is None or len(known.count) == len(moments.count):
            self.moments[name] = moments if known is None else known + moments


def scan_split(split: Split, label: str) -> Scan:
    """Go through a split, with a progress bar."""
    from joblib import cpu_count

    source = split.source
    scan = Scan(np.zeros(len(split), np.uint64), lambda place: source.describe(int(split.indices[place])))
    start, size = 0, 1
    with tqdm(desc=label, total=len(split), unit=" samples") as progress, ThreadPoolExecutor(cpu_count()) as pool:
        while start < len(split):
            indices = pick(split.indices, np.arange(start, min(start + size, len(split))))
            if (arrays := source.compared_rows(indices)) is not None:
                size = max(_BYTES_AT_ONCE * len(indices) // _scan_rows(scan, start, source, arrays), 1)
            else:
                each = pool.map if source.compared_in_threads else map
                for place, result in enumerate(each(lambda index: _look_at(source, index), indices.tolist()), start):
                    _note(scan, place, result)
                size = _SEPARATE_SAMPLES_AT_ONCE
            start += len(indices)
            progress.update(len(indices))
    return scan


def _scan_rows(scan: Scan, start: int, source: Source, arrays: Mapping[str, np.ndarray]) -> int:
    """Hash and measure many samples of one shape at once, and return their size in bytes."""
    for name, rows in arrays.items():
        flat = np.ascontiguousarray(rows).reshape(len(rows), -1)
        octets = flat.view(np.uint8)
        words = np.pad(octets, [(0, 0), (0, -octets.shape[1] % 8)]).view(np.uint64)
        salted = words ^ hashes(derive(name), np.arange(words.shape[1]))
        scan.hashes[start : start + len(rows)] += hashes(0, salted.view(np.int64)).sum(axis=1)
        if (channels := source.measured_rows(name, rows)) is not None:
            scan.measure(name, Moments.of(channels))
        if flat.dtype.kind in "fc":
            for row in np.flatnonzero(~np.isfinite(flat).all(axis=1)).tolist():
                scan.non_finite.setdefault(start + row, name)
    return max(sum(rows.nbytes for rows in arrays.values()), 1)


@dataclass
class _Sample:
    digest: int
    moments: dict[str, Moments]
    non_finite: list[str]


def _look_at(source: Source, index: int) -> _Sample | Exception:
    try:
        parts = dict(_leaves("", _one_sample(source, index)))
    except Exception as error:  # Whatever a user's Dataset raises is a finding.
        return error
    summary, found = hashlib.sha256(), _Sample(0, {}, [])
    for name, part in parts.items():
        array = np.ascontiguousarray(part)
        summary.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
        if isinstance(part, Image.Image) and part.mode in ("L", "RGB"):
            found.moments["pixels"] = Moments.of_bytes(np.reshape(part.histogram(), (-1, 256)))
        elif array.dtype.kind in "fc" and array.size:
            is_image = not name and array.ndim == 3 and len(array) <= 4
            found.moments[name or "input"] = Moments.of(array if is_image else array[None])
            found.non_finite += [name or "input"] * (not np.isfinite(array).all())
    found.digest = int.from_bytes(summary.digest()[:8], "little")
    return found


def _one_sample(source: Source, index: int) -> Any:
    if source.compared_in_threads:
        return source.compared_sample(index)
    with seeded(derive(source.describe(index))):
        return source.compared_sample(index)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    value = value.to_dict() if hasattr(value, "to_dict") else value  # A graph.
    if isinstance(value, Mapping | tuple | list):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{name}.{key}" if name else str(key), inner)
    elif isinstance(value, torch.Tensor):
        yield name, as_numpy(value.to_dense())
    elif isinstance(value, Image.Image) or not np.asarray(value).dtype.hasobject:
        yield name, value
    else:
        yield name, repr(value)


def _note(scan: Scan, place: int, result: _Sample | Exception) -> None:
    if isinstance(result, Exception):
        cause = result.__cause__ or result
        scan.unreadable[place] = str(getattr(cause, "strerror", None) or cause) or type(cause).__name__
        return
    scan.hashes[place] = result.digest
    for name, moments in result.moments.items():
        scan.measure(name, moments)
    if result.non_finite:
        scan.non_finite[place] = result.non_finite[0]


def scan_documents(parts: Sequence[Documents], label: str) -> Scan:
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
