"""Turn local times into moments in UTC and back, across the changes of a zone's clock."""

import difflib
import zoneinfo
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from datamodules.errors import OptionError, RefusalError
from datamodules.extras import optional
from datamodules.index import Ints

_HOUR = np.timedelta64(1, "h")


def check_zone(name: str) -> None:
    """Refuse what is no IANA name of a zone."""
    with suppress(LookupError, ValueError, OSError):
        if name != "localtime" and zoneinfo.ZoneInfo(name):  # That one differs from machine to machine.
            return
    known = {part.lower(): zone for zone in sorted(zoneinfo.available_timezones()) for part in (zone, *zone.split("/"))}
    near = [known[part] for part in difflib.get_close_matches(name.lower(), known.keys() - {"localtime"}, 1, 0.8)]
    hint = f" Did you mean {near[0]}?" if near else "" if known else " No zones are installed: `pip install tzdata`."
    raise OptionError(f"`time_zone` must be an IANA name such as Europe/Berlin, not {name!r}.{hint}")


def local_times(moments: np.ndarray, zone: str) -> np.ndarray:
    """Return what the zone's clocks show at these moments."""
    return moments + offsets_in(moments, zoneinfo.ZoneInfo(zone))


def offsets_in(moments: np.ndarray, zone: Any) -> np.ndarray:
    """Return how far a zone is ahead of UTC at these moments. It is given as pandas or Arrow holds it."""
    return _index(moments).tz_localize("UTC").tz_convert(zone).tz_localize(None).to_numpy() - moments


def readings(local: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last moment at which the clocks show these times, or NaT if they skip them."""
    index, clocks = _index(local), zoneinfo.ZoneInfo(zone)
    both = [
        index.tz_localize(clocks, ambiguous=np.full(len(local), summer), nonexistent="NaT").tz_convert(None).to_numpy()
        for summer in (True, False)
    ]
    return np.minimum(*both), np.maximum(*both)


def spelled_offsets(offsets: np.ndarray) -> np.ndarray:
    """Spell differences from UTC as in +01:00."""
    distinct, places = np.unique(offsets // np.timedelta64(1, "m"), return_inverse=True)
    return np.array([f"{'-+'[n >= 0]}{abs(n) // 60:02}:{abs(n) % 60:02}" for n in distinct.tolist()], str)[places]


def moments_in(
    local: np.ndarray, zone: str, ids: Ints, rows: Ints, place: Callable[[int], str], are_steps: bool
) -> np.ndarray:
    """Return the moments of local times. The order of each series' `rows` tells the passes of a repeated hour apart.

    Where it does not, steps of windows are refused. Other samples take that hour's first time, and so share a split.
    """
    moments, lasts = (np.array(part) for part in readings(local, zone))
    if (skipped := rows[np.isnat(moments[rows])]).size:
        raise RefusalError(
            f"{place(int(skipped[0]))} has the time {_shown(local[skipped[0]])}, which the clocks of {zone} skipped. "
            "Correct or remove that row. If these times do not follow daylight saving, leave `time_zone` unset."
        )
    moments[np.isnat(moments)] = moments[rows[0]]  # Rows that are left out.
    rows = rows[np.argsort(ids[rows], kind="stable")]
    doubtful = np.flatnonzero(moments[rows] != lasts[rows])
    ordered = rows[np.lexsort((local[rows], ids[rows]))]
    ranks = np.empty(len(local), np.int64)
    ranks[ordered] = np.arange(len(rows))
    doubtful = doubtful[np.argsort(ranks[rows[doubtful]])]
    parted = np.diff(ids[rows[doubtful]]).astype(bool) | (np.diff(local[rows[doubtful]]) > 24 * _HOUR)

    def beside(order: Ints, places: Ints) -> list[int | None]:
        ends, series = (places.min() - 1, places.max() + 1), ids[order[places[0]]]
        return [order[n] if 0 <= n < len(order) and ids[order[n]] == series else None for n in ends]

    for places in map(np.sort, np.split(doubtful, np.flatnonzero(parted) + 1) if doubtful.size else ()):
        own = rows[places]
        (earlier, later), (above, below) = beside(ordered, ranks[own]), beside(rows, places)
        rises = (earlier is not None and above == earlier) or (later is not None and below == later)
        falls = (earlier is not None and below == earlier) or (later is not None and above == later)
        is_told = rises != falls and np.ptp(places) < len(places)
        own = own[::-1] if falls else own
        moves = np.diff(local[own]).astype(np.int64)
        turns = np.flatnonzero(moves < 0 if (moves < 0).any() else moves == 0) + 1
        if is_told and len(turns) == 1:
            moments[own[turns[0] :]] = lasts[own[turns[0] :]]
        elif (is_told and not turns.size) or len(np.unique(local[own])) == len(own):
            # One pass is absent. That is the first only if the series begins here, or goes on after a longer gap.
            wait = None if earlier is None else moments[own].min() - moments[earlier]
            if later is not None and (wait is None or moments[later] - lasts[own].max() < wait):
                moments[own] = lasts[own]
        elif are_steps:
            raise RefusalError(
                f"The clocks of {zone} showed {_shown(local[own.min()])} twice, and the order of the rows does not "
                f"tell which time {place(int(own.min()))} has. Put each series' rows in the order of their recording, "
                "or write the times with offsets such as +01:00. If there are several series, name them in `series_by`."
            )
        else:
            moments[own] = moments[own].min()
    return moments


def clock_change_advice(time: np.ndarray) -> str:
    """Name `time_zone` if a repeated time lies in a night and a season in which clocks are put back."""
    if time.dtype.kind != "M" or np.datetime_data(time.dtype)[0] in "YMWD":
        return ""
    hour, month = (time - time.astype("M8[D]")) / _HOUR, time.astype("M8[M]").astype(int) % 12 + 1
    if month in (2, 3, 4, 9, 10, 11) and (0 < hour < 4 or hour >= 23):
        return " If the clocks were put back then, name their zone in `time_zone`, such as Europe/Berlin."
    return ""


def _index(times: np.ndarray) -> Any:
    return optional("pandas", "tables").DatetimeIndex(times.astype(np.promote_types(times.dtype, "M8[s]")))


def _shown(time: np.datetime64) -> str:
    return str(time.astype("M8[s]"))
