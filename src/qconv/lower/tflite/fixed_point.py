"""The fixed-point exponential, logistic and tanh that microcontroller runtimes use, for filling tables.

Values are 32-bit, held in int64 arrays. Qm has m integer bits, so Q0 spans -1 to 1.
"""

import math

import numpy as np

from qconv.arithmetic.rounding import INT32_MAX, Array, shift_right
from qconv.reference.reduction import _high_product as high_product

_ONE = INT32_MAX


def _q0(value: float) -> int:
    return round(value * 2**31)


def exp_of_negative(a: Array, integer_bits: int) -> Array:
    """exp(a) in Q0, for a <= 0: a polynomial within the last quarter, times a factor for each bit of the rest."""
    quarter = 1 << (29 - integer_bits)
    within = (a & (quarter - 1)) - quarter
    x = (within << integer_bits) + (1 << 28)  # the Taylor series is taken around -1/8
    square = high_product(x, x)
    cube, fourth = high_product(square, x), high_product(square, square)
    terms = shift_right(high_product(shift_right(fourth, 2, "half-away") + cube, _q0(1 / 3)) + square, 1, "half-away")
    result = _q0(math.exp(-1 / 8)) + high_product(x + terms, _q0(math.exp(-1 / 8)))
    for bit in range(integer_bits + 2):
        is_set = (within - a) & (quarter << bit)
        result = np.where(is_set, high_product(result, _q0(math.exp(-(2.0 ** (bit - 2))))), result)
    return np.where(a == 0, _ONE, result)


def _twice_reciprocal_of_one_plus(u: Array) -> Array:
    """2 / (1 + u) in Q2, for u in Q0."""
    half = (u + 2**31) >> 1
    estimate = round(48 / 17 * 2**29) + high_product(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        estimate = estimate + 4 * high_product(estimate, 2**29 - high_product(half, estimate))
    return estimate


def logistic(a: Array) -> Array:
    """From Q4 to Q0."""
    positive = np.minimum(2 * _twice_reciprocal_of_one_plus(exp_of_negative(-np.abs(a), 4)), _ONE)
    return np.select([a > 0, a < 0], [positive, _ONE - positive], 2**30)


def tanh(a: Array) -> Array:
    """From Q4 to Q0. Reading the same bits as Q5 doubles the exponent."""
    return np.sign(a) * np.minimum(4 * (_twice_reciprocal_of_one_plus(exp_of_negative(-np.abs(a), 5)) - 2**29), _ONE)


def input_radius(integer_bits: int, shift: int) -> int:
    """The largest input that stays inside Q`integer_bits` after a left shift."""
    return math.floor(((1 << integer_bits) - 1) * 2.0 ** (31 - integer_bits - shift))


def exp32(values: Array) -> Array:
    """exp in float32, by way of float64 so that it does not depend on this machine's vector routines."""
    return np.exp(values.astype(np.float64)).astype(np.float32)
