"""The float32 approximations of Eigen, as ONNX Runtime builds it for x86: with no fused multiply-add.

The runtime leaves the last one to three values of a tensor, which fill no vector, to the system's maths library.
"""

import math
from functools import reduce

from qconv.arithmetic import functions
from qconv.arithmetic.approximation import LOG2_E, doubled, in_float32, logarithm, polynomial
from qconv.arithmetic.expr import Term, cast, clip, equal, reinterpret, where, whole
from qconv.arithmetic.types import FLOAT32, INT32, INT32_MIN

_MINUS_HALF_PI = -1.5703125, -4.83989715576e-4, 1.62865035236e-7, 5.56443155442e-11


@in_float32(functions.exp)
def exp(x: Term) -> Term:
    x = clip(x, -104, 88.723)
    k = whole(x * LOG2_E + 0.5, "floor")
    rest = k * 2.12194440e-4 + (k * -0.693359375 + x)
    square = rest * rest
    even = polynomial(square, (1.37449637987e-3, 4.16696518660e-2, 0.499999880791))
    odd = polynomial(square, (8.36894474924e-3, 0.166665181518))
    return doubled(square * (rest * odd + even) + (rest + 1), k)


@in_float32(functions.expm1)
def expm1(x: Term) -> Term:
    return exp(x) - 1


def _joined_logarithm(f: Term, k: Term) -> Term:
    numerator = polynomial(f, (0.18256296349849254, 1, 1))
    return k * math.log(2) + f * numerator / polynomial(f, (0.049616247954120038, 0.59923249590823520, 1.5, 1))


@in_float32(functions.log)
def log(x: Term) -> Term:
    return logarithm(x, _joined_logarithm)


@in_float32(functions.softplus)
def softplus(x: Term) -> Term:
    small = exp(-abs(x))
    rounded = small + 1
    return where(x > 0, x, 0) + where(equal(rounded, 1), small, small * (log(rounded) / (rounded - 1)))


def selu(x: Term, *, alpha: float, gamma: float) -> Term:
    return where(x > 0, x * gamma, expm1(x) * (alpha * gamma))


def softsign(x: Term) -> Term:
    return 1 / (abs(x) + 1) * x


def _sine(size: Term, quarter_turns: int) -> Term:
    k = whole(size * (2 / math.pi), "half-even")
    rest = reduce(lambda angle, part: k * part + angle, _MINUS_HALF_PI, size)
    square, quadrant = rest * rest, cast(k, INT32) + quarter_turns
    sine = polynomial(square, (-1.95923411408e-4, 8.33268736556e-3, -0.166666620398)) * square * rest + rest
    cosine = polynomial(square, (2.43722661253e-5, -1.38865201734e-3, 4.16666194797e-2, -0.5, 1))
    magnitude = where(equal(quadrant & 1, 0), sine, cosine)
    return where(equal(quadrant & 2, 0), magnitude, -magnitude)


@in_float32(functions.sin)
def sin(x: Term) -> Term:
    """Eigen reduces a large angle in another way, for which the precise function stands in. Likewise in `cos`."""
    signed = reinterpret(reinterpret(_sine(abs(x), 0), INT32) ^ (reinterpret(x, INT32) & INT32_MIN), FLOAT32)
    return where(abs(x) < 25966, signed, functions.sin(x))


@in_float32(functions.cos)
def cos(x: Term) -> Term:
    return where(abs(x) < 18838, _sine(abs(x), 1), functions.cos(x))
