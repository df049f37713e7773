"""Find a file of raw text that is evaluated on, while an earlier split reads one with the same bytes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.loader.inspected import SHORT_DOCUMENT
from datamodules.rows.tables.record_stream import Records
from datamodules.storage.files import reading
from datamodules.storage.snapshot import content_digest, stamp
from datamodules.text.read.raw_parts import Part


class Twins(NamedTuple):
    """Two such files, by their places, since a cache entry serves for any names."""

    leaks: bool
    """Whether the short documents that both splits have of them, and that evaluation keeps, add up to a long one."""
    shard: int
    earlier_part: int
    earlier_shard: int

    def describe(self, part: Part, earlier: Sequence[Part]) -> str:
        """Name both in a message."""
        other = earlier[self.earlier_part].text.shards[self.earlier_shard]
        return f"{part.text.shards[self.shard]} has the same bytes as {other}"


def find_twins(part: Part, earlier: Sequence[Part]) -> Twins | None:
    """Return a pair of which both splits have the same documents, if possible one that leaks."""
    digests = _repeated_files([*earlier, part])
    read: dict[str, dict[range, tuple[int, int]]] = defaultdict(dict)
    for number, other in enumerate(earlier):
        for shard, digest, documents in _read_of(other, digests):
            read[digest].setdefault(documents, (number, shard))
    found = []
    for shard, digest, own in _read_of(part, digests):
        first = part.text.spans[shard].start
        for documents, place in read[digest].items():
            if both := range(first + max(own.start, documents.start), first + min(own.stop, documents.stop)):
                lengths = np.diff(part.text.file.document_starts(both))
                found.append(Twins(bool(lengths[lengths < SHORT_DOCUMENT].sum() >= SHORT_DOCUMENT), shard, *place))
    return max(found, key=lambda twins: twins.leaks, default=None)


def _repeated_files(parts: Sequence[Part]) -> dict[Path, str]:
    """Return a digest of each file that has a copy. Only those of equal size are read."""
    sizes = {shard: stamp(shard)[0] for text, _ in parts for shard in text.shards if not isinstance(shard, Records)}
    digests = {}
    for file in _repeated(sizes):
        with reading(file):
            digests[file] = content_digest(file)
    return {file: digests[file] for file in _repeated(digests)}


def _repeated(values: dict[Path, int] | dict[Path, str]) -> list[Path]:
    counts = Counter(values.values())
    return [file for file, value in values.items() if counts[value] > 1]


def _read_of(part: Part, digests: dict[Path, str]) -> Iterator[tuple[int, str, range]]:
    """Yield the number and the digest of each of those files that a part has, and which of its documents."""
    for number, shard in enumerate(part.text.shards):
        if not isinstance(shard, Records) and shard in digests and (own := part.text.within(number, part.documents)):
            yield number, digests[shard], own
