"""Scan text by documents. Samples are cut at arbitrary places, so a repeated document would give no repeated sample."""

import hashlib
from bisect import bisect_right
from itertools import accumulate, pairwise

import numpy as np
from tqdm import tqdm

from datamodules.inspection.moments import Moments
from datamodules.inspection.scans import Scan
from datamodules.text.module import TextDataModule

SHORT_DOCUMENT = 128
"""Documents with fewer tokens, such as headings, repeat in any corpus."""


def scan_documents(module: TextDataModule, name: str) -> Scan:
    """Go through the documents of a split, with a progress bar."""
    parts = module.documents(name)
    firsts = [0, *accumulate(len(documents) for _, _, documents in parts)]

    def describe(place: int) -> str:
        part = bisect_right(firsts, place) - 1
        path, _, documents = parts[part]
        siblings = [file.prefix for other, file, _ in parts if other == path]
        which = f" (its file {siblings.index(parts[part][1].prefix)})" if len(siblings) > 1 else ""
        return f"document {documents[place - firsts[part]]} of {path}{which}"

    scan, lengths = Scan(np.zeros(firsts[-1], np.uint64), describe), []
    with tqdm(desc=name, total=firsts[-1], unit=" documents") as progress:
        for first, (_, file, documents) in zip(firsts, parts, strict=False):
            bounds = file.document_starts(documents)
            lengths.append(np.diff(bounds))
            for place, (start, stop) in enumerate(pairwise(bounds), first):
                digest = hashlib.sha256(file.tokens[start:stop].astype(np.int64).data).digest()
                scan.hashes[place] = int.from_bytes(digest[:8], "little")
                progress.update()
    scan.too_short = np.concatenate(lengths) < SHORT_DOCUMENT
    scan.measure("tokens in a document", Moments.of(np.concatenate(lengths)[None]))
    return scan
