"""The ways to drop a fraction, for floats and for integers."""

from typing import Literal, TypeAlias

import numpy as np

from qconv.arithmetic.expr import Term, cast, equal, where, whole
from qconv.arithmetic.types import INT32, INT64

Rounding: TypeAlias = Literal["half-up", "half-away", "half-even", "floor", "truncate"]


def round_float(values: Term, rounding: Rounding) -> Term:
    """Round to whole numbers, exactly: adding 0.5 first would itself round."""
    if rounding == "half-even" or rounding == "floor" or rounding == "truncate":
        return whole(values, rounding)
    truncated = whole(values, "truncate")
    with np.errstate(invalid="ignore"):
        fraction = values - truncated
    down = fraction <= -0.5 if rounding == "half-away" else fraction < -0.5
    return truncated + (fraction >= 0.5) - down


def shift_right(values: Term, shift: Term, rounding: Rounding, addend: Term = None) -> Term:
    """Divide signed integers by 2**shift. There must be room to add that much to them.

    With an `addend`, it rounds the quotient as it would round the quotient plus that integer.
    """
    half = (1 << shift) >> 1
    signed = values if addend is None else (values >> shift) + addend
    if rounding == "floor":
        return values >> shift
    if rounding == "truncate":
        return where(signed < 0, values + ((1 << shift) - 1), values) >> shift
    if rounding == "half-up":
        return (values + half) >> shift
    below = values >> shift if addend is None else signed
    tie_goes_down = signed < 0 if rounding == "half-away" else equal(below & 1, 0)
    return (values + half - (tie_goes_down & (shift > 0))) >> shift


def wrap_int32(values: Term) -> Term:
    """What a 32-bit register keeps of each integer, as int64."""
    return cast(cast(values, INT32), INT64)
