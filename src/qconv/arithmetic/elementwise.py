"""The plain elementwise operators, which all formats share. Each is a formula for a `Map`."""

import math

from qconv.arithmetic import functions
from qconv.arithmetic.contraction import multiply_add
from qconv.arithmetic.expr import (
    Term,
    broadcast_to,
    cast,
    clip,
    equal,
    expect,
    maximum,
    minimum,
    reinterpret,
    require,
    sqrt,
    where,
)
from qconv.arithmetic.rounding import Rounding, round_float
from qconv.arithmetic.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType, type_range


def copy(x: Term) -> Term:
    return x


def convert(x: Term, *, dtype: DType) -> Term:
    return cast(x, dtype)


def expand(x: Term, *, shape: tuple[int, ...]) -> Term:
    return broadcast_to(x, shape)


def add(a: Term, b: Term) -> Term:
    return a + b


def subtract(a: Term, b: Term) -> Term:
    return a - b


def multiply(a: Term, b: Term) -> Term:
    return a * b


def divide(a: Term, b: Term) -> Term:
    """Integers round toward zero, and must not be divided by 0."""
    if a.dtype.kind != "f":
        b = require(b, ~equal(b, 0), "division: expected integer divisors other than 0")
    return a / b


def fmod(a: Term, b: Term) -> Term:
    """The remainder with the sign of `a`."""
    expect(b, (a.dtype,))
    return functions.fmod(a, b) if a.dtype.kind == "f" else where(equal(b, 0), 0, a - a / b * b)


def remainder(a: Term, b: Term) -> Term:
    """The remainder with the sign of `b`."""
    rest = fmod(a, b)
    return where(equal(rest, 0) | ~((rest < 0) ^ (b < 0)), rest, rest + b)


def floor_divide(a: Term, b: Term) -> Term:
    if a.dtype.kind == "f":
        expect(b, (a.dtype,))
        return cast(round_float(cast(a, FLOAT64) / cast(b, FLOAT64), "floor"), a.dtype)
    return divide(a, b) - ~equal(fmod(a, b), remainder(a, b))


def power(base: Term, exponent: Term) -> Term:
    if base.dtype.kind == "f":
        return functions.power(base, exponent)
    result = functions.whole_power(base, exponent, 8 * exponent.dtype.itemsize - (exponent.dtype.kind == "i"))
    return where((exponent < 0) & ~equal(abs(base), 1), 0, result)


def larger(a: Term, b: Term) -> Term:
    """NaN if either is."""
    return where(equal(b, b), maximum(a, b), b) if a.dtype.kind == "f" else maximum(a, b)


def smaller(a: Term, b: Term) -> Term:
    """NaN if either is."""
    return where(equal(b, b), minimum(a, b), b) if a.dtype.kind == "f" else minimum(a, b)


def clamp(x: Term, *, low: float = -math.inf, high: float = math.inf) -> Term:
    lowest, highest = (-math.inf, math.inf) if x.dtype.kind == "f" else type_range(x.dtype)
    x = maximum(x, min(low, highest)) if low > lowest else x
    return minimum(x, max(high, lowest)) if high < highest else x


def negative(x: Term) -> Term:
    return -x


def absolute(x: Term) -> Term:
    return abs(x)


def sign(x: Term) -> Term:
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


def square(x: Term) -> Term:
    return x * x


def cube(x: Term) -> Term:
    return x * x * x


def squared_difference(a: Term, b: Term) -> Term:
    return square(a - b)


def reciprocal(x: Term) -> Term:
    return 1 / x


def square_root(x: Term) -> Term:
    return sqrt(x) if x.dtype.kind == "f" else cast(sqrt(cast(x, FLOAT64)), x.dtype)


def inverse_square_root(x: Term) -> Term:
    return 1 / sqrt(x)


def rounded(x: Term, *, rounding: Rounding) -> Term:
    return round_float(x, rounding)


def ceiling(x: Term) -> Term:
    return -round_float(-x, "floor")


def mean(total: Term, *, count: int) -> Term:
    return total / count


def less(a: Term, b: Term) -> Term:
    return a < b


def less_or_equal(a: Term, b: Term) -> Term:
    return a <= b


def greater(a: Term, b: Term) -> Term:
    return a > b


def greater_or_equal(a: Term, b: Term) -> Term:
    return a >= b


def both(a: Term, b: Term) -> Term:
    return cast(a, BOOL) & cast(b, BOOL)


def either(a: Term, b: Term) -> Term:
    return cast(a, BOOL) | cast(b, BOOL)


def just_one(a: Term, b: Term) -> Term:
    return cast(a, BOOL) ^ cast(b, BOOL)


def logical_not(x: Term) -> Term:
    return ~cast(x, BOOL)


def sort_key(x: Term, *, descending: bool, nan_first: bool = False) -> Term:
    """An integer that sorts as `x` does."""
    if x.dtype.kind != "f":
        key = cast(x, UINT8) if x.dtype == BOOL else x
        return ~key if descending else key
    real, whole = (FLOAT64, INT64) if x.dtype == FLOAT64 else (FLOAT32, INT32)
    size = reinterpret(abs(cast(x, real)), whole)
    return where(equal(x, x), where((x < 0) ^ descending, -size, size), type_range(whole)[not nan_first])


def leaky_relu(x: Term, *, slope: float) -> Term:
    return maximum(x, x * slope) if 0 < slope <= 1 else prelu(x, slope)


def prelu(x: Term, slope: Term) -> Term:
    return where(x < 0, x * slope, x)


def thresholded_relu(x: Term, *, threshold: float) -> Term:
    return where(x > threshold, x, 0)


def hard_sigmoid(x: Term, *, slope: float, offset: float, fused: bool = False) -> Term:
    return clip(multiply_add(x, slope, offset, fused), 0, 1)


def hard_swish(x: Term, *, fused: bool = False) -> Term:
    return x * hard_sigmoid(x, slope=1 / 6, offset=0.5, fused=fused)


def hard_swish_by_division(x: Term) -> Term:
    return x * clip(x + 3, 0, 6) / 6


def softsign(x: Term) -> Term:
    return x / (abs(x) + 1)


def elu(x: Term, *, alpha: float = 1, expm1: Term = functions.expm1) -> Term:
    return where(x < 0, expm1(x) * alpha, x)


def celu(x: Term, *, alpha: float, expm1: Term = functions.expm1) -> Term:
    return where(x < 0, expm1(x / alpha) * alpha, x)


def selu(x: Term, *, alpha: float, gamma: float) -> Term:
    return elu(x, alpha=alpha) * gamma


def swish(x: Term, *, alpha: float, logistic: Term) -> Term:
    return x * logistic(x * alpha)


def mish(x: Term, *, tanh: Term, softplus: Term = functions.softplus) -> Term:
    return x * tanh(softplus(x))


def gelu(x: Term, *, erf: Term) -> Term:
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def gelu_by_tanh(x: Term, *, tanh: Term) -> Term:
    return x * 0.5 * (tanh((x + cast(cube(cast(x, FLOAT64)), x.dtype) * 0.044715) * math.sqrt(2 / math.pi)) + 1)


@functions.in_float64
def exact_gelu(x: Term) -> Term:
    return x / 2 * functions.erfc(-x / math.sqrt(2))


@functions.in_float64
def exact_gelu_by_tanh(x: Term) -> Term:
    return gelu_by_tanh(x, tanh=functions.tanh)
