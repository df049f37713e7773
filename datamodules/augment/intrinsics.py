"""Two machine operations that numba has no name for. Both take raw addresses and check nothing."""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

LANES = 8

_INT = ir.IntType(32)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_LANE_NUMBERS = ir.VectorType(_INT, LANES)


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
def normalise_lanes(typing: Any, target: Any, source: Any, mean: Any, std: Any, backwards: Any) -> Any:
    """Write `(byte / 255 - mean) / std` for `LANES` bytes at once.

    LLVM leaves loops as short as an image row mostly scalar, which is three times slower.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source, mean, std, backwards = args

        def spread(value: Any) -> Any:
            first = builder.insert_element(_FLOATS(ir.Undefined), value, _INT(0))
            return builder.shuffle_vector(first, first, _LANE_NUMBERS([0] * LANES))

        lanes = builder.load(builder.inttoptr(source, _BYTES.as_pointer()), align=1)
        mirrored = builder.shuffle_vector(lanes, lanes, _LANE_NUMBERS(list(range(LANES))[::-1]))
        floats = builder.uitofp(builder.select(backwards, mirrored, lanes), _FLOATS)
        floats = builder.fdiv(floats, _FLOATS([255.0] * LANES))
        floats = builder.fdiv(builder.fsub(floats, spread(mean)), spread(std))
        builder.store(floats, builder.inttoptr(target, _FLOATS.as_pointer()), align=4)

    return numba.void(numba.int64, numba.int64, numba.float32, numba.float32, numba.boolean), build
