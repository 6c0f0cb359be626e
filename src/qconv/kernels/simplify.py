"""Rewrites an expression into what vector code does well, using bounds on its values. No result changes.

Two primitives come out that exist only here. "narrow" rounds, adds a zero point and saturates by packing. "rescale" is
a requantization in a quick form.
"""

import math
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.expr import Expr, cast, clip, constant, minimum, reinterpret, where
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import FLOAT16, FLOAT32, FLOAT64, INT32, INT32_MAX, INT64, UINT16, DType, type_range
from qconv.codegen.vector.types import BOOL
from qconv.kernels.narrowing import Limit
from qconv.kernels.rescaling import Rescaling

Bounds = tuple[float, float]
_ANY_FLOAT = (-math.inf, math.inf)
"""NaN included."""
_LARGEST_ZERO_POINT = 2**14


def is_number(part: Expr) -> bool:
    return part.primitive == "constant" and part.detail.size == 1


class Simplifier:
    def __init__(self, sums: Expr | None = None, largest_sums: ArrayLike = 0) -> None:
        """`sums` is what a kernel's accumulators hold, with a bound for each channel, if only one rescale reads it."""
        self._sums, self._largest_sums = sums, largest_sums
        self._bounds: dict[Expr, Bounds] = {}
        self.sum_offset = 0
        """What the kernel must add to those sums."""

    def __call__(self, expr: Expr) -> Expr:
        return expr.rewritten(self._part)

    def bounds(self, part: Expr) -> Bounds:
        if part not in self._bounds:
            whole = type_range(part.dtype) if part.dtype.kind in "iu" else (0, 1) if part.dtype == BOOL else _ANY_FLOAT
            found = self._derived(part)
            fits = found and whole[0] <= found[0] <= found[1] <= whole[1] and max(map(abs, found)) < 2**53
            self._bounds[part] = found if found and fits else whole
        return self._bounds[part]

    def _derived(self, part: Expr) -> Bounds | None:
        if part.primitive == "constant":
            return float(part.detail.min()), float(part.detail.max())
        operands = [self.bounds(operand) for operand in part.operands]
        if part.primitive == "rescale":
            requantizer = part.detail[0]
            reach = float(requantizer.reach(part.detail[2]).max()) + abs(requantizer.zero_point) + 3
            return max(requantizer.low, -reach), min(requantizer.high, reach)
        if _ANY_FLOAT in operands or not (function := _MONOTONE.get(part.primitive)):
            return None
        if part.primitive.startswith("shift") and not 0 <= operands[1][0] <= operands[1][1] < 64:
            return None
        corners = [function(*corner) for corner in product(*operands)]
        slack = part.dtype.kind == "f" or part.operands[0].dtype.kind == "f"  # for rounding
        return min(corners) - slack * (1 + abs(min(corners)) / 256), max(corners) + slack * (
            1 + abs(max(corners)) / 256
        )

    def _part(self, part: Expr) -> Expr:
        if part.primitive == "cast" and FLOAT16 in (part.dtype, part.operands[0].dtype):
            part = self(_through_float32(part.operands[0], part.dtype))
        elif part.primitive == "saturate":
            part = self._saturate(part.operands[0], part.dtype)
        elif part.primitive == "requantize":
            part = self._requantize(part.operands[0], part.detail)
        elif part.primitive == "broadcast":
            part = part.operands[0]
        self.bounds(part)  # now, while its operands' are at hand, so that a long chain does not recurse
        return part

    def _saturate(self, x: Expr, dtype: DType) -> Expr:
        low, high = type_range(dtype)
        if dtype.itemsize > 2 or x.dtype not in (FLOAT32, INT32):
            if x.dtype.kind != "f":
                return cast(clip(cast(x, INT64), low, high), dtype)
            x = cast(x, FLOAT64)
            return self(cast(where(x >= low, minimum(x, high), low), dtype))
        zero_point = 0
        if x.dtype == FLOAT32 and x.primitive == "add" and is_number(x.operands[1]):
            number = x.operands[1].detail.item()
            if number.is_integer() and abs(number) <= _LARGEST_ZERO_POINT * dtype.itemsize**2:
                x, zero_point = x.operands[0], int(number)
        if x.primitive == "round" and x.detail == "half-even":
            x = x.operands[0]
        may_overflow = max(map(abs, self.bounds(x))) >= 2**30
        return Expr("narrow", (x,), dtype, x.shape, (Limit(dtype, zero_point), may_overflow))

    def _requantize(self, sums: Expr, requantizer: Requantizer) -> Expr:
        is_own = sums is self._sums
        largest = self._largest_sums if is_own else max(map(abs, self.bounds(sums)))
        quick = sums.dtype == INT32 and (is_own or not requantizer.depends_on_channel)
        if not (rescaling := Rescaling.of(requantizer, largest) if quick else None):
            return self(requantizer.stages(sums)["output"])
        if is_own and sums.primitive == "input":
            self.sum_offset = rescaling.sum_offset
        elif rescaling.sum_offset and sums.primitive == "add" and is_number(addend := sums.operands[1]):
            sums = sums.operands[0] + constant(addend.detail.item() + rescaling.sum_offset, INT32)
        elif rescaling.sum_offset:
            sums += rescaling.sum_offset
        return Expr("rescale", (sums,), requantizer.dtype, sums.shape, (requantizer, rescaling, float(np.max(largest))))


_MONOTONE: dict[str, Callable[..., float]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
    "minimum": min,
    "maximum": max,
    "shift left": lambda a, count: a * 2**count,
    "shift right": lambda a, count: a // 2**count,
    "cast": lambda a: a,
    "round": lambda a: a,
}
"""The primitives whose extremes lie at the corners of their operands' bounds."""


def _through_float32(x: Expr, dtype: DType) -> Expr:
    """Conversions to and from float16 on the bits, since not every instruction set has them."""
    if x.dtype == FLOAT16:
        bits = cast(reinterpret(x, UINT16), INT32)
        size = (bits & 0x7FFF) << 13
        finite = reinterpret(reinterpret(size, FLOAT32) * 2.0**112, INT32)
        return cast(
            reinterpret(where(size < 0x7C00 << 13, finite, size | 0x7F800000) | (bits >> 15 << 31), FLOAT32), dtype
        )
    bits = reinterpret(cast(x, FLOAT32), INT32)
    size = bits & INT32_MAX
    subnormal = reinterpret(reinterpret(size, FLOAT32) + 0.5, INT32) - 0x3F000000
    normal = (size + (0xFFF - (112 << 23)) + ((size >> 13) & 1)) >> 13
    beyond = where(size > 0x7F800000, np.int32(0x7E00), 0x7C00)
    half = where(size < 0x38800000, subnormal, where(size < 0x47800000, normal, beyond))
    return reinterpret(cast(half | ((bits >> 16) & 0x8000), UINT16), FLOAT16)
