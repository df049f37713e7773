"""Spell float32 as NumPy does, many times as fast. Importing numba is slow, so this module is imported on first use."""

from itertools import chain

import numpy as np

from datamodules.loader.compiling import kernel

_TENS = np.array([float(10**power) for power in range(56)])
_HALF_GAPS = np.ldexp(1.0, np.maximum(np.arange(256), 1) - 151)
"""For each stored exponent, half the way to the next float32."""
_DOUBT = 1e-4
"""Far more than float64 can be off by in a number under 1e10."""
_LONGEST = len("-0.000123456789,")
_ZERO, _POINT, _MINUS, _E, _COMMA, _END, _LEFT_OUT = b"0.-e,\n?"


def spelled_rows(values: np.ndarray) -> list[str]:
    """Return each row of a table of float32 as text, with commas between its numbers."""
    values = np.ascontiguousarray(values)
    out, left_out = np.empty(values.size * _LONGEST, np.uint8), np.zeros(values.shape, bool)
    text = str(out[: _spell(values, values.view(np.int32), out, left_out) - 1].data, "ascii")
    if left_out.any():
        others = [*values[left_out].astype(str).tolist(), ""]
        text = "".join(chain.from_iterable(zip(text.split(chr(_LEFT_OUT)), others, strict=True)))
    return text.split("\n")


@kernel()
def _spell(values: np.ndarray, bits: np.ndarray, out: np.ndarray, left_out: np.ndarray) -> int:
    """Write the text, and return its length. Leave to NumPy what is in doubt, or what its versions lay out unalike."""
    at = 0
    for row in range(values.shape[0]):
        for column in range(values.shape[1]):
            size, digits, power = abs(np.float64(values[row, column])), 0, 0
            if not size < 1e6 or abs(size - 1e-4) < 1e-10:
                digits = -1
            elif size:
                digits, power = _shortest(size, bits[row, column])
            if digits < 0:
                out[at], left_out[row, column] = _LEFT_OUT, True
                at += 1
            else:
                out[at] = _MINUS
                at = _lay_out(digits, power, 0 < size < 1e-4, out, at + (bits[row, column] < 0))
            out[at] = _COMMA
            at += 1
        out[at - 1] = _END
    return at


@kernel(inline="always")
def _shortest(size: float, bits: int) -> tuple[int, int]:
    """Return the fewest digits that give a float32 back, and the power of ten of the last. In doubt, they are -1."""
    exponent = bits >> 23 & 255
    shift = 8 - ((exponent - 127) * 1233 >> 12)
    while size * _TENS[shift] < 1e8:
        shift += 1
    above = _HALF_GAPS[exponent]
    below = above / 2 if exponent > 1 and not bits & 0x7FFFFF else above
    low, high = (size - below) * _TENS[shift], (size + above) * _TENS[shift]
    least, most, dropped = int(low) + 1, int(high), 0
    if abs(least - low - 0.5) > 0.5 - _DOUBT or abs(high - most - 0.5) > 0.5 - _DOUBT:
        return -1, 0
    while (least + 9) // 10 <= most // 10:
        least, most, dropped = (least + 9) // 10, most // 10, dropped + 1
    exact = size * _TENS[shift] / _TENS[dropped]
    if abs(exact - int(exact) - 0.5) * _TENS[dropped] < _DOUBT:
        return -1, 0
    return min(max(int(exact + 0.5), least), most), dropped - shift


@kernel(inline="always")
def _lay_out(digits: int, power: int, has_exponent: bool, out: np.ndarray, at: int) -> int:
    """Write `digits` times ten to the `power`, and return where it ends."""
    count = 1
    while digits >= _TENS[count]:
        count += 1
    decimals = count - 1 if has_exponent else max(-power, 1)
    if not has_exponent:
        digits *= int(_TENS[power + decimals])
    whole = 1 if has_exponent else max(count + power, 1)
    end = at + whole + decimals + (decimals > 0)
    for place in range(end - 1, at - 1, -1):
        if place == at + whole:
            out[place] = _POINT
        else:
            out[place] = _ZERO + digits % 10
            digits //= 10
    if not has_exponent:
        return end
    exponent = 1 - count - power
    out[end], out[end + 1], out[end + 2], out[end + 3] = _E, _MINUS, _ZERO + exponent // 10, _ZERO + exponent % 10
    return end + 4
