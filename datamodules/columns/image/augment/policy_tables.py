"""Read the `policy` option: a name, a JSON file, or a list of sub-policies of `[operation, probability, level]`."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from datamodules import limits
from datamodules.columns.image.augment.operations import Operation
from datamodules.columns.image.augment.policy import NAMES, Policy, Step, named_policy
from datamodules.errors import OptionError

LevelScale = Callable[[float], float] | None


class _Kind(NamedTuple):
    """An operation, with functions from a level to its magnitude: for levels from 0 to 1, and for integers 0 to 9."""

    operation: Operation
    fractional: LevelScale = None
    whole: LevelScale = None


def _span(low: float, high: float) -> LevelScale:
    return lambda level: low + level * (high - low)


_KINDS = {
    "ShearX": _Kind(Operation.SHEAR_X, _span(-0.3, 0.3), lambda level: 0.03 * level),
    "ShearY": _Kind(Operation.SHEAR_Y, _span(-0.3, 0.3), lambda level: 0.03 * level),
    "TranslateX": _Kind(Operation.TRANSLATE_X, _span(-0.45, 0.45)),
    "TranslateY": _Kind(Operation.TRANSLATE_Y, _span(-0.45, 0.45)),
    "TranslateXAbs": _Kind(Operation.TRANSLATE_X, None, float),
    "TranslateYAbs": _Kind(Operation.TRANSLATE_Y, None, float),
    "Rotate": _Kind(Operation.ROTATE, _span(-30, 30), lambda level: 3 * level),
    "Solarize": _Kind(Operation.SOLARIZE, _span(0, 256), lambda level: 256 - 256 * level // 10),
    "Posterize": _Kind(Operation.POSTERIZE, _span(4, 8)),
    "Posterize2": _Kind(Operation.POSTERIZE, None, lambda level: 4 - 4 * level // 10),
    "Cutout": _Kind(Operation.CUTOUT, _span(0, 0.2)),
    "CutoutAbs": _Kind(Operation.CUTOUT, None, lambda level: 2 * level),
    **{
        name: _Kind(Operation[name.upper()], _span(0.1, 1.9), lambda level: 0.1 + 0.18 * level)
        for name in ("Brightness", "Color", "Contrast", "Sharpness")
    },
    "AutoContrast": _Kind(Operation.AUTO_CONTRAST),
    "Equalize": _Kind(Operation.EQUALIZE),
    "Invert": _Kind(Operation.INVERT),
}
_SPELLINGS = {name.lower(): name for name in _KINDS}
_LEVEL_FREE = "AutoContrast", "Equalize", "Invert"
_OF_SIDE = "TranslateX", "TranslateY", "Cutout"

PolicyEntry = tuple[str, float, Any]


def load_policy(option: Any) -> Policy:
    """Return the policy, or raise an error that names the step at fault."""
    if not isinstance(option, str | os.PathLike):
        return _from_table(option, "`policy`")
    if policy := named_policy(str(option)):
        return policy
    path: Any = Path(option) if isinstance(option, str) else option
    path = path.expanduser()
    if not path.is_file():
        raise OptionError(f"`policy` is {str(option)!r}, which is neither a file nor one of: {NAMES}.")
    limits.POLICY.check(path.stat().st_size, f"The `policy` file {path}")
    try:
        table = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise OptionError(f"The `policy` file {path} is not JSON: {error}.") from error
    return _from_table(table, f"The `policy` file {path}")


def _from_table(table: Any, where: str) -> Policy:
    if not _is_filled_list(table) or not all(map(_is_filled_list, table)):
        raise OptionError(f"{where} must be a list of sub-policies, each a list of [operation, probability, level].")
    entries = [[_entry(step, f"{where}, sub-policy {n}") for step in steps] for n, steps in enumerate(table, 1)]
    whole = _has_whole_levels([entry for steps in entries for entry in steps if entry[0] not in _LEVEL_FREE], where)
    return Policy([[_step(e, whole, f"{where}, sub-policy {n}") for e in steps] for n, steps in enumerate(entries, 1)])


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0


def _entry(step: Any, where: str) -> PolicyEntry:
    if not _is_filled_list(step) or len(step) != 3:
        raise OptionError(f"{where}: a step must be [operation, probability, level], not {step!r}.")
    name, probability, level = _SPELLINGS.get(str(step[0]).strip().lower()), step[1], step[2]
    if name is None:
        raise OptionError(f"{where}: {step[0]!r} is not one of {', '.join(_KINDS)}.")
    if not isinstance(probability, int | float) or not 0 <= probability <= 1:
        raise OptionError(f"{where}: the probability must be from 0 to 1, not {probability!r}.")
    if name not in _LEVEL_FREE and not (isinstance(level, int | float) and (0 <= level <= 1 or level in range(10))):
        raise OptionError(f"{where}: the level must be from 0 to 1 or a whole number up to 9, not {level!r}.")
    return name, probability, level


def _has_whole_levels(entries: list[PolicyEntry], where: str) -> bool:
    if any(level > 1 or _KINDS[name].fractional is None for name, _, level in entries):
        return True
    if entries and all(isinstance(level, int) and _KINDS[name].whole for name, _, level in entries):
        raise OptionError(
            f"{where} has only the levels 0 and 1, which fit both scales. Write 0.0 and 1.0 for levels from 0 to 1; "
            'for levels from 0 to 9, add a step that never runs, such as ["Rotate", 0, 9].'
        )
    return False


def _step(entry: PolicyEntry, whole: bool, where: str) -> Step:
    name, probability, level = entry
    kind = _KINDS[name]
    if name in _LEVEL_FREE:
        return Step(kind.operation, probability)
    scale = kind.whole if whole else kind.fractional
    if scale is None or (whole and level % 1):
        raise OptionError(
            f"{where}: {name} at level {level} does not fit this table, whose levels are whole numbers up to 9."
        )
    magnitude = scale(level)
    opposite = -magnitude if kind.operation <= Operation.ROTATE else magnitude
    return Step(kind.operation, probability, magnitude, opposite, name in _OF_SIDE)
