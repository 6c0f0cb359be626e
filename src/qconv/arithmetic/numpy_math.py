"""The functions of `onnx.reference`, over NumPy's float32 approximations for x86 with AVX2 or AVX-512."""

import math

from qconv.arithmetic import functions
from qconv.arithmetic.approximation import LOG2_E, doubled, fused_polynomial, in_float32, less_doublings, logarithm
from qconv.arithmetic.expr import Term, clip, fma, where, whole


@in_float32(functions.exp)
def exp(x: Term) -> Term:
    x = clip(x, -104, 89)
    k = whole(x * LOG2_E, "half-even")
    rest = less_doublings(x, k)
    numerator = (5.08276252759e-4, 6.75789699053e-3, 5.11451208164e-2, 0.247361543490, 0.725766461323, 1)
    denominator = (2.15950937569e-2, -0.274233539041, 1)
    return doubled(fused_polynomial(rest, numerator) / fused_polynomial(rest, denominator), k)


def _joined_logarithm(f: Term, k: Term) -> Term:
    numerator = (2.58997911791e-2, 0.380883774139, 1.48000063358, 2.11267754307, 1, 0)
    denominator = (5.87509540312e-3, 0.154647637498, 0.986494295852, 2.45300607178, 2.61267754307, 1)
    return fma(k, math.log(2), fused_polynomial(f, numerator) / fused_polynomial(f, denominator))


@in_float32(functions.log)
def log(x: Term) -> Term:
    return logarithm(x, _joined_logarithm)


def logistic(x: Term) -> Term:
    small = exp(-abs(x))
    return where(x > 0, 1, small) / (small + 1)


def plain_logistic(x: Term) -> Term:
    """As Swish has it."""
    return 1 / (exp(-x) + 1)


def gelu(x: Term) -> Term:
    return x * 0.5 * (functions.erf(x / math.sqrt(2)) + 1)
