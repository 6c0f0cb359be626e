"""The fixed-point functions that microcontroller runtimes use.

Values are held in int64, and have a sign and `bits` more bits. Qm has m integer bits, so Q0 spans -1 to 1.
"""

import math

import numpy as np

from qconv.arithmetic.expr import Term, bit_length, maximum, minimum, where
from qconv.arithmetic.rounding import shift_right
from qconv.arithmetic.types import INT32_MAX, Array


def high_product(a: Term, b: Term, bits: int = 31) -> Term:
    return shift_right(a * b, bits, "half-up")


def _q0(value: float, bits: int = 31) -> int:
    return round(value * 2**bits)


def exp_of_negative(a: Array, integer_bits: int, bits: int = 31) -> Array:
    """exp(a) in Q0, for a <= 0: a polynomial within the last quarter, times a factor for each bit of the rest."""
    quarter, one, centre = 1 << (bits - 2 - integer_bits), 2**bits - 1, _q0(math.exp(-1 / 8), bits)
    within = (a & (quarter - 1)) - quarter
    x = (within << integer_bits) + _q0(1 / 8, bits)  # the Taylor series is taken around -1/8
    square = high_product(x, x, bits)
    higher = shift_right(high_product(square, square, bits), 2, "half-away") + high_product(square, x, bits)
    terms = shift_right(high_product(higher, _q0(1 / 3, bits), bits) + square, 1, "half-away")
    result = np.minimum(centre + high_product(x + terms, centre, bits), one)
    for bit in range(integer_bits + 2):
        scaled = high_product(result, _q0(math.exp(-(2.0 ** (bit - 2))), bits), bits)
        result = np.where((within - a) & (quarter << bit), scaled, result)
    return np.where(a == 0, one, result)


def twice_reciprocal_of_one_plus(u: Term, bits: int = 31) -> Term:
    """2 / (1 + u) in Q2, for u in Q0: three Newton-Raphson steps on half the denominator."""
    half, one = (u + 2**bits) >> 1, 2 ** (bits - 2)
    estimate = round(48 / 17 * one) + high_product(half, round(-32 / 17 * one), bits)
    for _ in range(3):
        estimate = estimate + 4 * high_product(estimate, one - high_product(half, estimate, bits), bits)
    return estimate


def logistic(a: Array, integer_bits: int, bits: int = 31) -> Array:
    """The result is Q0."""
    one, e = 2**bits - 1, exp_of_negative(-np.abs(a), integer_bits, bits)
    positive = np.minimum(2 * twice_reciprocal_of_one_plus(e, bits), one)
    return np.select([a > 0, a < 0], [positive, one - positive], 2 ** (bits - 1))


def tanh(a: Array, integer_bits: int, bits: int = 31) -> Array:
    """The result is Q0. Reading the input with one more integer bit doubles the exponent."""
    e = exp_of_negative(-np.abs(a), integer_bits + 1, bits)
    return np.sign(a) * np.minimum(4 * twice_reciprocal_of_one_plus(e, bits) - 2**bits, 2**bits - 1)


def reciprocal_of_one_plus(u: Term) -> Term:
    """1 / (1 + u) in Q0, for u in Q0."""
    return minimum(2 * twice_reciprocal_of_one_plus(u), INT32_MAX)


def inverse_square_root(values: Term) -> tuple[Term, Term]:
    """(m, right) with 1 / sqrt(value) = m * 2**(-31 - right): five Newton-Raphson steps in Q3."""
    pairs = (bit_length(maximum(values, 1)) - 28) >> 1  # brings a value to 28 or 29 bits
    scaled = where(pairs > 0, values >> maximum(2 * pairs, 0), values << maximum(-2 * pairs, 0))
    half, x = shift_right(scaled >> 1, 1, "half-away"), 2**28
    for _ in range(5):
        cube = minimum(high_product(high_product(x, x), x) << 6, INT32_MAX)
        x = (high_product(x, 3 * 2**27) - high_product(half, cube)) << 3
    multipliers = high_product(x, _q0(math.sqrt(0.5))) << maximum(-11 - pairs, 0)
    return where(values > 1, multipliers, INT32_MAX), where(values > 1, maximum(11 + pairs, 0), 0)


def logarithm(values: Term) -> Term:
    """From Q12, at least 1, to Q5: a power of two, and a rational function about 2^(-1/4) for the rest."""

    def times(a: Term, real: float) -> Term:
        return high_product(a, _q0(real))

    # Of two ways to normalize, half an octave apart, one lands within a quarter of an octave of the centre.
    root, first, second = 2**0.25, 31 - bit_length(values), 31 - bit_length(times(values, 2**-0.5))
    rest = minimum(minimum(2 * times(values << first, 2**-0.5), values << second), INT32_MAX)
    octaves = maximum(4 * (11 - first) + 1, 4 * (12 - second) - 1) << 23
    centre = _q0(1 / root)
    mean, step = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = high_product(step, step)
    numerator = high_product(step, rest) + times(high_product(step, square), 11 / 240 * root)
    slope = _q0(2 / root - root) + step + times(square, root / 20)
    reciprocal = reciprocal_of_one_plus(high_product(mean, slope) + times(step, root / 4))
    return 2 * (times(octaves, math.log(2)) + high_product(shift_right(numerator, 6, "half-away"), reciprocal))


def input_radius(integer_bits: int, shift: int) -> int:
    """The largest input that stays inside Q`integer_bits` after a left shift."""
    return math.floor(((1 << integer_bits) - 1) * 2.0 ** (31 - integer_bits - shift))
