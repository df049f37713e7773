"""Find the rows of a report that add up other rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from datamodules.rules import refuse

_WORD = r"(grand |sub[- ]?)?totals?|gesamt(summe|ergebnis)?|(zwischen)?summe|sum"
_STEMS = "otal", "OTAL", "Sum", "SUM", "summe", "esamt"
_ONLY_A_TOTAL = r"(grand |sub[- ]?)totals?:?|zwischensumme:?"
_ROUNDING = 0.001


def total_among(cells: Sequence[str], joined: str) -> str:
    """Return the SQL for a row's first cell that starts or ends with a word for a total. `joined` has all its text."""
    pattern = rf"\x1f *((({_WORD})\b[^\x1f]{{0,40}})|([^\x1f]{{1,40}} ({_WORD}):?)) *\x1f"
    parted = f"lower(concat_ws(chr(31), '', {', '.join(cells)}, ''))"
    is_likely = " OR ".join(f"contains({joined}, '{stem}')" for stem in _STEMS)  # Far quicker than the pattern.
    return f"CASE WHEN {is_likely} THEN nullif(trim(regexp_extract({parted}, '{pattern}', 1)), '') END"


def refuse_totals(database: Any, total: str, keys: Sequence[str], place: Callable[[int], str]) -> None:
    """Refuse the rows of `cells` that are called totals, and hold the sums of their neighbours in one of `keys`.

    The name alone does not tell, since a company or a category may have it. `total` is from `total_among`.
    """
    if not database.execute(f"SELECT count({total}) FROM cells").fetchall()[0][0]:
        return

    def fetch(expression: str) -> np.ndarray:
        return database.execute(f"SELECT {expression} AS result FROM cells").fetchnumpy()["result"]

    plain, bare, named = (
        fetch(f"coalesce(regexp_full_match({total}, '{pattern}'), false)")
        for pattern in (_ONLY_A_TOTAL, f"({_WORD}):?", ".*")
    )
    found = plain if 0 < plain.sum() <= max(len(plain) // 4, 1) else None
    for key in keys if found is None else ():
        values = fetch(f"coalesce(TRY_CAST(replace({key}::VARCHAR, ',', '.') AS DOUBLE), 0)")
        values = np.where(np.isfinite(values), values, 0)
        if (found := _sums(values, named)) is not None or (found := _sums(values, bare)) is not None:
            break
    if found is not None:
        refuse(
            f"{place(int(found.argmax()))} is a total of other rows, and not a sample ({found.sum():,} such here). "
            "Remove such rows."
        )


def _sums(values: np.ndarray, marked: np.ndarray) -> np.ndarray | None:
    """Mark those that add up the rows since the last one, up to the next one, or all. None if under half do."""
    rows, own = np.flatnonzero(marked), np.where(marked, 0, values)
    runs = np.cumsum(marked)
    sums, terms = (np.bincount(runs, weights, len(rows) + 1) for weights in (own, own != 0))
    fits = np.zeros(len(rows), bool)
    for total, count in (sums[:-1], terms[:-1]), (sums[1:], terms[1:]), (sums.sum(), terms.sum()):
        fitting = (np.abs(values[rows] - total) < _ROUNDING * np.abs(total)) & (count > 1)
        if np.where(fitting, count, 0).sum() > 2:  # One 1, 2 and 3 may be chance.
            fits |= fitting
    if not fits.any() or 2 * fits.sum() < len(rows):
        return None
    found = np.zeros_like(marked)
    found[rows[fits]] = True
    return found
