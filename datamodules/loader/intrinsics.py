"""SIMD and prefetch operations for numba kernels, written in LLVM IR. They take raw addresses and check nothing."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
"""How many values one SIMD operation handles."""
LINE = 64
"""The bytes of a cache line."""

# Division is the kernel's slowest step. For every byte, byte * a + byte * b with these two equals byte / 255 exactly.
_OVER_255 = 257 / 65536, 1 / 255 - 257 / 65536

_INT = ir.IntType(32)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_LINE = ir.VectorType(ir.IntType(64), LINE // 8)
_LANE_NUMBERS = ir.VectorType(_INT, LANES)


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, lanes)([0] * lanes))


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading the cache line at `address`, without waiting for it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, _INT, _INT, _INT])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(hint, [builder.inttoptr(args[0], pointer), _INT(0), _INT(2), _INT(1)])  # To read data soon.

    return numba.void(numba.int64), build


@intrinsic
def fill_lanes(typing: Any, target: Any, value: Any) -> Any:
    """Write one float `LANES` times."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(_spread(builder, args[1], LANES), builder.inttoptr(args[0], _FLOATS.as_pointer()), align=4)

    return numba.void(numba.int64, numba.float32), build


@intrinsic
def normalise_lanes(typing: Any, target: Any, source: Any, mean: Any, std: Any, backwards: Any) -> Any:
    """Write `(byte / 255 - mean) / std` for `LANES` bytes at once.

    LLVM leaves loops as short as an image row mostly scalar, which is three times slower.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source, mean, std, backwards = args

        lanes = builder.load(builder.inttoptr(source, _BYTES.as_pointer()), align=1)
        mirrored = builder.shuffle_vector(lanes, lanes, _LANE_NUMBERS(list(range(LANES))[::-1]))
        floats = builder.uitofp(builder.select(backwards, mirrored, lanes), _FLOATS)
        floats = builder.fadd(*(builder.fmul(floats, _FLOATS([part] * LANES)) for part in _OVER_255))
        floats = builder.fdiv(builder.fsub(floats, _spread(builder, mean, LANES)), _spread(builder, std, LANES))
        builder.store(floats, builder.inttoptr(target, _FLOATS.as_pointer()), align=4)

    return numba.void(numba.int64, numba.int64, numba.float32, numba.float32, numba.boolean), build


@intrinsic
def blend_pixels(typing: Any, target: Any, pixels: Any, weights: Any, taps: Any) -> Any:
    """Write the weighted sum of `taps` consecutive RGB float pixels. It reads and writes one float past the last."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, pixels, weights, taps = args
        single, quad = ir.FloatType(), ir.VectorType(ir.FloatType(), 4)
        total = cgutils.alloca_once_value(builder, quad([0.5] * 4))  # So that truncating the sum rounds it.
        with cgutils.for_range(builder, taps) as tap:
            weight = builder.load(builder.gep(builder.inttoptr(weights, single.as_pointer()), [tap.index]))
            address = builder.add(pixels, builder.mul(tap.index, taps.type(12)))
            pixel = builder.load(builder.inttoptr(address, quad.as_pointer()), align=4)
            builder.store(builder.fadd(builder.load(total), builder.fmul(pixel, _spread(builder, weight, 4))), total)
        builder.store(builder.load(total), builder.inttoptr(target, quad.as_pointer()), align=4)

    return numba.void(numba.int64, numba.int64, numba.int64, numba.int64), build


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy between two stretches of memory that do not overlap."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return numba.void(numba.int64, numba.int64, numba.int64), build


@intrinsic
def copy_line(typing: Any, target: Any, source: Any) -> Any:
    """Copy `LINE` bytes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, _LINE.as_pointer()) for address in args)
        builder.store(builder.load(source, align=1), target, align=1)

    return numba.void(numba.int64, numba.int64), build
