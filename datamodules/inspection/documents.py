"""Scan text by documents. Samples are cut at arbitrary places, so a repeated document would give no repeated sample."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from tqdm import tqdm

from datamodules.inspection.moments import Moments
from datamodules.inspection.scans import Scan
from datamodules.loader.source import Documents

SHORT_DOCUMENT = 128
"""Documents with fewer tokens, such as headings, repeat in any corpus."""


def scan_documents(parts: Sequence[Documents], label: str) -> Scan:
    """Go through the documents of a split, with a progress bar."""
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
