"""A shorter formula for TFLite's ADD and SUB of bytes, which take three rescales.

There are only 65,536 pairs of bytes, so a sum of two products is used where it gives the same result for every one.
"""

from itertools import product

import numpy as np

from qconv.arithmetic.expr import Term, cast, clip, saturate
from qconv.arithmetic.types import BYTE_TYPES, INT32, Array, DType, every_value, type_range
from qconv.graph.ops.map import Map
from qconv.graph.quantized import rescaled_add
from qconv.graph.tensor import Tensor
from qconv.reference import run_op

_FEWEST_ELEMENTS = 256  # the proof takes milliseconds
_NUDGES = sorted(product(range(-2, 3), repeat=2), key=lambda pair: abs(pair[0]) + abs(pair[1]))
"""Of the two factors. Rounding them moves a few results that lie very near a tie, and a neighbour may not."""


def shifted_sum(
    a: Term, b: Term, *, factors: tuple[int, int], offset: int, shift: int, bounds: tuple[int, int], dtype: DType
) -> Term:
    total = saturate((cast(a, INT32) * factors[0] + cast(b, INT32) * factors[1] + offset) >> shift, dtype)
    return total if bounds == type_range(dtype) else clip(total, *bounds)


def shortened(op: Map, a: Tensor, output: Tensor) -> Map:
    """`op` itself, unless it is such an ADD and a shorter formula equals it."""
    is_of_bytes = a.dtype in BYTE_TYPES and output.dtype in BYTE_TYPES
    if op.formula is not rescaled_add or not is_of_bytes or output.size < _FEWEST_ELEMENTS:
        return op
    last, rescales = op.settings["requantizer"], op.settings["rescales"]
    if any(each.depends_on_channel for each in (last, *rescales)):
        return op
    ratios = [each.real_multipliers[0] * last.real_multipliers[0] * 2 ** op.settings["left_shift"] for each in rescales]
    ratios[1] *= -1 if op.settings["subtracts"] else 1
    reach = 256 * (abs(ratios[0]) + abs(ratios[1]) + 1)
    if not reach < 2**16:
        return op
    shift, values, bounds = 31 - int(reach).bit_length(), every_value(a.dtype), (last.low, last.high)
    factors = round(ratios[0] * 2**shift), round(ratios[1] * 2**shift)
    table = run_op(op, values[:, None], values)
    if not (fitted := _fit(table, values.astype(np.int64), factors, shift, bounds)):
        return op
    short = Map(shifted_sum, factors=fitted[:2], offset=fitted[2], shift=shift, bounds=bounds, dtype=output.dtype)
    return short if np.array_equal(run_op(short, values[:, None], values), table) else op


def _fit(
    table: Array, values: Array, factors: tuple[int, int], shift: int, bounds: tuple[int, int]
) -> tuple[int, int, int] | None:
    """Factors near the given ones, and an offset that puts every pair's sum within its step of the table."""
    least = (table.astype(np.int64) << shift) - values[:, None] * factors[0] - values * factors[1]
    # A clamped result binds the offset on one side only. Only the tightest pairs matter.
    sides = []
    for needed, binds in ((least, table > bounds[0]), (1 - 2**shift - least, table < bounds[1])):
        if not binds.any():
            return None
        first, second = np.nonzero(binds & (needed >= needed[binds].max() - 4 * 2 * 256))
        sides.append((needed[first, second], values[first], values[second]))
    for nudges in _NUDGES:
        above, below = (
            int((needed - sign * (nudges[0] * a + nudges[1] * b)).max())
            for sign, (needed, a, b) in zip((1, -1), sides, strict=True)
        )
        if above <= -below:
            return factors[0] + nudges[0], factors[1] + nudges[1], above
    return None
