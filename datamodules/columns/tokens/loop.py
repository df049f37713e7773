"""The loop that tokenises: it gathers texts in bundles, encodes those beside the reading, and writes the cache."""

import hashlib
import json
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from datamodules.columns.tokens.entries import opened_entry
from datamodules.columns.tokens.token_rows import TokenRows
from datamodules.index import run_starts
from datamodules.storage.files import save_array
from datamodules.storage.snapshot import Snapshot, content_digest

_CHARACTERS_A_CORE = 1 << 17

Item = TypeVar("Item")
Result = TypeVar("Result")


class EncodedRows(NamedTuple):
    """What a bundle of items becomes. An item may give several rows."""

    ids: list[np.ndarray]
    per_token: Mapping[str, list[np.ndarray]]
    """Arrays as long as each row's ids, such as a loss mask or type ids. They count in the digest."""
    per_row: Mapping[str, np.ndarray]
    """Arrays with one value for each row, such as its length before it was cut."""


class Bar(NamedTuple):
    """What the progress bar shows."""

    origin: str
    unit: str
    total: int | None = None


def cached_rows(
    folder: Path,
    made_from: Snapshot,
    *,
    read: Callable[[dict[str, Any]], Iterable[Item]],
    characters: Callable[[Item], int],
    encode: Callable[[list[Item]], EncodedRows],
    progress: Bar,
) -> TokenRows:
    """Open a cache entry of token rows. If it is missing, tokenise them first.

    Args:
        folder: The entry. Its name must change with all that the rows depend on.
        made_from: The files that `read` reads.
        read: Yields the items. It is given the entry's facts, and may add plain values to them.
        characters: Returns the length of an item's text.
        encode: Tokenises a bundle of items. It runs in two threads at once.
        progress: What to show meanwhile.
    """

    def build(unfinished: Path) -> None:
        facts: dict[str, Any] = {}
        title = f"Tokenising {Path(progress.origin).name}"
        with tqdm(read(facts), title, progress.total, unit=f" {progress.unit}", delay=1) as items:
            written = _write(unfinished, encode_in_bundles(items, characters, encode))
        (unfinished / "facts.json").write_text(json.dumps(facts | written))

    return opened_entry(folder, build, TokenRows, made_from)


def encode_in_bundles(
    items: Iterable[Item], characters: Callable[[Item], int], encode: Callable[[list[Item]], Result]
) -> Iterator[Result]:
    """Yield each bundle's result, in order. Two are encoded while the next is read and the last result is used."""
    with ThreadPoolExecutor(2) as pool:
        running: deque[Future[Result]] = deque()
        for bundle in _bundles(items, characters):
            running.append(pool.submit(encode, bundle))
            if len(running) > 2:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def _bundles(items: Iterable[Item], characters: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Gather enough text at a time to keep the tokenizer busy on every core."""
    from joblib import cpu_count

    bundle: list[Item] = []
    size, enough = 0, _CHARACTERS_A_CORE * cpu_count()
    for item in items:
        bundle.append(item)
        if (size := size + characters(item)) >= enough:
            yield bundle
            bundle, size = [], 0
    if bundle:
        yield bundle


def _write(folder: Path, bundles: Iterable[EncodedRows]) -> dict[str, Any]:
    """Write the arrays and the rows' bounds. Return the facts that describe them."""
    lengths, summary, types = array("q"), hashlib.sha256(), dict[str, str]()
    for bundle in bundles:
        lengths.extend(map(len, bundle.ids))
        ids = np.concatenate(bundle.ids, dtype=np.int32)
        beside = {name: np.concatenate(rows) for name, rows in bundle.per_token.items()}
        summary.update(_digested(ids, list(beside.values())).data)
        for name, values in {"ids": ids, **beside, **bundle.per_row}.items():
            with (folder / f"{name}.bin").open("ab") as file:
                file.write(np.ascontiguousarray(values, types.setdefault(name, values.dtype.str)).data)
    save_array(folder / "bounds.npy", run_starts(np.array([*lengths, 0], np.int64)))
    return {"types": types, "digest": summary.hexdigest()[:12] + content_digest(folder / "bounds.npy")[:12]}


def _digested(ids: np.ndarray, beside: list[np.ndarray]) -> np.ndarray:
    """Return what is hashed for these tokens. Checkpoints hold such digests, so this must not change."""
    if len(beside) == 1 and beside[0].itemsize == 1:
        return np.where(beside[0], ~ids, ids)
    return np.column_stack([ids, *beside])
