"""Smooth functions as polynomials over the primitives, so that no result depends on a CPU or its maths library.

These are evaluated in float64, to within a few units of its last place, and rounded to the input's type. A float32
result is therefore the correctly rounded one for all but about one input in a hundred million.
"""

import math
from collections.abc import Callable
from functools import reduce, wraps

from qconv.arithmetic.approximation import polynomial, with_limits_of_log
from qconv.arithmetic.expr import Term, cast, clip, equal, expect, maximum, minimum, reinterpret, sqrt, where, whole
from qconv.arithmetic.types import FLOAT64, FLOAT_TYPES, INT32, INT64

_NEGLIGIBLE = 2.0**-54  # beside 1
# Each constant is split so that a whole multiple of every part but the last is exact.
_LN_2 = tuple(map(float.fromhex, ("0x1.62e42feep-1", "0x1.a39ef35793c76p-33")))
_HALF_PI = tuple(map(float.fromhex, ("0x1.921fbp+0", "0x1.5110bp-22", "0x1.184698p-44", "0x1.3198a2e037073p-69")))
# A Chebyshev fit of (1 + 2x) * exp(x * x) * erfc(x) in t = (x - 3.75) / (x + 3.75), for x from 0 to 28.
_SCALED_ERFC = (
    -2.4673305173398474e-09, -1.0426946325267042e-09, 3.285991586679284e-08, 1.6425516608761883e-08,
    -2.523769022660705e-07, -4.8618558581362054e-08, 1.7477251828810732e-06, -9.799087408908117e-07,
    -1.144269099272344e-05, 2.238718167482791e-05, 5.164878280429463e-05, -0.00029015495463774715,
    0.0002937137007927457, 0.0017556260174230976, -0.009746579558925971, 0.028362277400184002,
    -0.05869339858980732, 0.09230432116156226, -0.10880393014173573, 0.08227673849011079,
    0.003585415485464203, -0.14024059858554666, 1.2375126308378275,
)  # fmt: skip


def in_float64(function: Callable[..., Term]) -> Callable[..., Term]:
    @wraps(function)
    def rounded(x: Term, *others: Term) -> Term:
        expect(x, FLOAT_TYPES)
        return cast(function(*(cast(term, FLOAT64) for term in (x, *others))), x.dtype)

    return rounded


def _series(x: Term, terms: int, coefficient: Callable[[int], float]) -> Term:
    return polynomial(x, [coefficient(power) for power in reversed(range(terms))])


def _power_of_two(exponent: Term) -> Term:
    return reinterpret(cast(exponent + 1023, INT64) << 52, FLOAT64)


def _split_exponential(x: Term) -> tuple[Term, Term]:
    """(k, p) with exp(x) = 2**k * (1 + p)."""
    k = whole(x * (1 / math.log(2)), "half-even")
    rest = x - k * _LN_2[0] - k * _LN_2[1]
    return cast(k, INT32), rest * _series(rest, 13, lambda power: 1 / math.factorial(power + 1))


def _with_sign(magnitude: Term, x: Term) -> Term:
    return where(reinterpret(x, INT64) < 0, -magnitude, magnitude)


@in_float64
def exp(x: Term) -> Term:
    k, p = _split_exponential(clip(x, -750, 710))
    return (p + 1) * _power_of_two(k >> 1) * _power_of_two(k - (k >> 1))


@in_float64
def expm1(x: Term) -> Term:
    k, p = _split_exponential(clip(x, -60, 710))
    half_scale = _power_of_two(k - 1)
    return where(abs(x) < _NEGLIGIBLE, x, (p * half_scale + (half_scale - 0.5)) * 2)


@in_float64
def log(x: Term) -> Term:
    tiny = x < 2.0**-1000
    bits = reinterpret(where(tiny, x * 2.0**100, x), INT64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # leaves a fraction between the roots of 1/2 and 2
    fraction = reinterpret(bits - (exponent << 52), FLOAT64)
    s, k = (fraction - 1) / (fraction + 1), cast(cast(exponent, INT32), FLOAT64) - cast(tiny, FLOAT64) * 100
    result = k * _LN_2[0] + (k * _LN_2[1] + s * _series(s * s, 11, lambda power: 2 / (2 * power + 1)))
    return with_limits_of_log(x, result)


@in_float64
def log1p(x: Term) -> Term:
    rounded = 1 + x
    return where(equal(rounded, 1), x, log(rounded) * (x / (rounded - 1)))


@in_float64
def softplus(x: Term) -> Term:
    small = exp(-abs(x))
    rounded = small + 1  # the quotient below takes out the error of this rounding
    return where(x > 0, x, 0) + where(equal(rounded, 1), small, log(rounded) * small / (rounded - 1))


@in_float64
def logistic(x: Term) -> Term:
    return 1 / (1 + exp(-x))


@in_float64
def tanh(x: Term) -> Term:
    grown = expm1(2 * minimum(abs(x), 20))
    return _with_sign(grown / (grown + 2), x)


@in_float64
def erfc(x: Term) -> Term:
    size = minimum(abs(x), 28)
    upper = polynomial((size - 3.75) / (size + 3.75), _SCALED_ERFC) / (1 + 2 * size) * exp(-size * size)
    return where(x < 0, 2 - upper, upper)


@in_float64
def erf(x: Term) -> Term:
    near_zero = x * _series(-x * x, 12, lambda n: 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1))
    return where(abs(x) < 0.5, near_zero, _with_sign(1 - erfc(abs(x)), x))


def _sine(x: Term, quarter_turns: int) -> Term:
    """sin(x + quarter_turns * pi / 2). Beyond 2**31 in magnitude the angle is not reduced exactly."""
    k = whole(x * (2 / math.pi), "half-even")
    rest = clip(reduce(lambda angle, part: angle - k * part, _HALF_PI, x), -1, 1)
    quadrant = cast(k - 4 * whole(k * 0.25, "floor"), INT32) + quarter_turns
    sine = rest * _series(-rest * rest, 9, lambda power: 1 / math.factorial(2 * power + 1))
    cosine = _series(-rest * rest, 9, lambda power: 1 / math.factorial(2 * power))
    magnitude = where(equal(quadrant & 1, 0), sine, cosine)
    return where(equal(quadrant & 2, 0), magnitude, -magnitude)


@in_float64
def sin(x: Term) -> Term:
    return where(abs(x) < _NEGLIGIBLE, x, _sine(x, 0))


@in_float64
def cos(x: Term) -> Term:
    return _sine(x, 1)


@in_float64
def tan(x: Term) -> Term:
    return sin(x) / cos(x)


@in_float64
def atan(x: Term) -> Term:
    size = abs(x)
    far, middle = size > 1 + math.sqrt(2), size > math.sqrt(2) - 1
    rest = where(far, -1 / size, where(middle, (size - 1) / (size + 1), size))
    start = where(far, math.pi / 2, where(middle, math.pi / 4, 0.0))
    return _with_sign(start + rest * _series(-rest * rest, 21, lambda power: 1 / (2 * power + 1)), x)


def power(x: Term, y: Term) -> Term:
    if x.dtype != FLOAT64:
        return _power_by_logarithm(x, y)
    # With no spare bits to round away, roots and small whole powers need their own ways to come out exact.
    count, y = cast(y, INT32), cast(y, FLOAT64)
    product = whole_power(x, abs(count), 6)
    is_plain = equal(cast(count, FLOAT64), y) & (abs(y) < 64) & (abs(product) >= 2.0**-1024) & (abs(product) < math.inf)
    general = where(equal(y, 0.5) & (x > 0), sqrt(x), _power_by_logarithm(x, y))
    return where(is_plain, where(y < 0, 1 / product, product), general)


def whole_power(x: Term, count: Term, bits: int) -> Term:
    """By repeated squaring, over the low `bits` of `count`."""
    result = cast(equal(count, count), x.dtype)
    for bit in range(bits):
        result, x = where(equal(count & (1 << bit), 0), result, result * x), x * x
    return result


@in_float64
def _power_by_logarithm(x: Term, y: Term) -> Term:
    is_whole = equal(whole(y, "floor"), y)
    is_odd = is_whole & (2 * whole(y * 0.5, "floor") < y)
    magnitude = where(equal(y, 0) | equal(abs(x), 1), 1, exp(y * log(abs(x))))
    signed = where(is_odd, _with_sign(magnitude, x), magnitude)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, where(equal(x, -1) & ~equal(y, y), y, signed))


def _digits(x: Term) -> tuple[Term, Term]:
    """The integers (m, e) with |x| = m * 2**(e - 1075)."""
    bits = reinterpret(abs(x), INT64)
    exponent = maximum(bits >> 52, 1)
    return bits - ((exponent - 1) << 52), exponent


def _product_modulo(a: Term, b: Term, modulus: Term) -> Term:
    """Of either sign. The int64 product wraps, but less a float's estimate of the quotient it is small and exact."""
    rest, estimate = a * b, cast(a, FLOAT64) * cast(b, FLOAT64)
    for _ in range(2):
        rest = rest - cast(whole(estimate / cast(modulus, FLOAT64), "half-even"), INT64) * modulus
        estimate = cast(rest, FLOAT64)
    return rest


@in_float64
def fmod(x: Term, y: Term) -> Term:
    """Exact: the digits of x, times the power of two between the exponents, modulo the digits of y."""
    (digits, high), (modulus, low) = _digits(x), _digits(y)
    factor = 1 << ((high - low) >> 6 & 31)
    for bit in reversed(range(6)):
        factor = _product_modulo(factor, factor << ((high - low) >> bit & 1), modulus)
    rest = _product_modulo(digits, factor, modulus)
    size = cast(where(rest < 0, rest + modulus, rest), FLOAT64) * 2.0**-52 * _power_of_two(low - 1023)
    is_defined = (abs(x) < math.inf) & (abs(y) > 0)
    return where(is_defined, where(abs(x) < abs(y), x, _with_sign(size, x)), math.nan)
