"""The ways to drop a fraction, for floats and for integers."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.types import Array, DType, type_range

Rounding: TypeAlias = Literal["half-up", "half-away", "half-even", "floor", "truncate"]


def round_float(values: ArrayLike, rounding: Rounding) -> Array:
    """Round to whole numbers, exactly: adding 0.5 first would itself round."""
    values = np.asarray(values)
    if rounding == "half-even":
        return np.rint(values)
    if rounding == "floor":
        return np.floor(values)
    whole = np.trunc(values)
    if rounding == "truncate":
        return whole
    with np.errstate(invalid="ignore"):
        fraction = values - whole
    down = fraction <= -0.5 if rounding == "half-away" else fraction < -0.5
    return whole + (fraction >= 0.5) - down


def shift_right(values: ArrayLike, shift: ArrayLike, rounding: Rounding) -> Array:
    """Divide int64 values by 2**shift."""
    values, shift = np.asarray(values, np.int64), np.asarray(shift, np.int64)
    half = (1 << shift) >> 1
    if rounding == "floor":
        return values >> shift
    if rounding == "truncate":
        return (values + (values < 0) * ((1 << shift) - 1)) >> shift
    if rounding == "half-up":
        return (values + half) >> shift
    tie_goes_down = values < 0 if rounding == "half-away" else (values >> shift) % 2 == 0
    return (values + half - (tie_goes_down & (shift > 0))) >> shift


def wrap_int32(values: ArrayLike) -> Array:
    """What a 32-bit register keeps of each value, as int64."""
    return np.asarray(values, np.int64).astype(np.int32).astype(np.int64)


def fused_multiply_add(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Array:
    """a * b + c on float32 operands with a single rounding."""
    a, b, c = (np.asarray(operand, np.float32).astype(np.float64) for operand in (a, b, c))
    with np.errstate(all="ignore"):
        product = a * b  # exact
        total = np.asarray(product + c)
        part = total - product
        lost = (product - (total - part)) + (c - part)
        # Rounding the float64 sum to odd keeps the second rounding, to float32, from adding an error of its own.
        nudge = (lost != 0) & np.isfinite(total) & (total.view(np.int64) % 2 == 0)
        return np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(np.float32)


def saturate(values: ArrayLike, dtype: DType) -> Array:
    """Clamp whole numbers to an integer type. NaN gives its minimum, as x86 does."""
    low, high = type_range(dtype)
    return np.asarray(np.fmin(np.fmax(np.asarray(values, np.float64), low), high)).astype(dtype)
