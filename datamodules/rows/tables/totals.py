"""Find the rows of a report that add up other rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from datamodules.extras import optional
from datamodules.rules import refuse

_WORD = r"(grand |sub[- ]?)?totals?|gesamt(summe|ergebnis)?|(zwischen)?summe|sum"
_STEMS = "otal", "OTAL", "Sum", "SUM", "summe", "esamt"
_NAMED = rf"({_WORD})\b[^\x1f]*|[^\x1f]* ({_WORD})"
_ONLY_A_TOTAL = r"(grand |sub[- ]?)totals?|zwischensumme"
_ROUNDING = 0.001


def likely_totals(cells: Sequence[str], joined: str) -> str:
    """Return the SQL for the cells of a row that may be a total, and NULL for most. `joined` has all its text."""
    is_likely = " OR ".join(f"contains({joined}, '{stem}')" for stem in _STEMS)  # Far quicker than a pattern.
    return f"CASE WHEN {is_likely} THEN lower(concat_ws(chr(31), '', {', '.join(cells)}, '')) END"


def may_name_totals(texts: Any) -> bool:
    """Whether an Arrow array has a text that `likely_totals` would mark."""
    compute = optional("pyarrow.compute", "tables")
    distinct = getattr(texts, "dictionary", None) or texts.cast("large_string").unique()
    return bool(compute.any(compute.match_substring_regex(distinct, "|".join(_STEMS))).as_py())


def mentions_totals(text: str) -> bool:
    """Whether a text has any of the words that totals go by."""
    text = text.lower()
    return any(stem in text for stem in ("total", "sum", "gesamt")) and bool(re.search(rf"(?a)\b({_WORD})\b", text))


def amounts(database: Any, key: str) -> np.ndarray:
    """Return a column of `cells` as numbers, with 0 for what is none."""
    query = f"SELECT coalesce(TRY_CAST(replace({key}::VARCHAR, ',', '.') AS DOUBLE), 0) AS result FROM cells"
    return database.execute(query).fetchnumpy()["result"]


def refuse_totals(database: Any, likely: str, columns: Iterable[np.ndarray], place: Callable[[int], str]) -> None:
    """Refuse the rows of `cells` that are called totals, and hold the sums of their neighbours in one of `columns`.

    The name alone does not tell, since a company or a category may have it. `likely` is from `likely_totals`.
    """

    def fetch(expression: str) -> np.ndarray:
        return database.execute(f"SELECT {expression} AS result FROM cells").fetchnumpy()["result"]

    def having(cell: str) -> np.ndarray:
        return fetch(rf"coalesce(regexp_matches({likely}, '\x1f *({cell}):? *\x1f'), false)")

    if not fetch(f"count({likely})")[0] or not (named := having(_NAMED)).any():
        return
    plain, bare = having(_ONLY_A_TOTAL), having(_WORD)
    found = plain if 0 < plain.sum() <= max(len(plain) // 4, 1) else None
    for values in columns if found is None else ():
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
