"""What the float32 functions of the runtimes' maths libraries are built from."""

import math
from collections.abc import Callable, Sequence
from functools import reduce, wraps

from qconv.arithmetic.expr import Term, cast, equal, expect, fma, reinterpret, where
from qconv.arithmetic.types import FLOAT32, FLOAT64, FLOAT_TYPES, INT32

Function = Callable[[Term], Term]

LOG2_E = 1 / math.log(2)
_MINUS_LN_2 = -6.93145752e-1, -1.42860677e-6


def in_float32(for_float64: Function) -> Callable[[Function], Function]:
    """Widens float16 for the decorated function, and leaves float64 to a more precise one."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def typed(x: Term) -> Term:
            expect(x, FLOAT_TYPES)
            return for_float64(x) if x.dtype == FLOAT64 else cast(function(cast(x, FLOAT32)), x.dtype)

        return typed

    return decorate


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """By Horner's rule, from the highest power."""
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients)


def fused_polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    return reduce(lambda total, coefficient: fma(total, x, coefficient), coefficients)


def less_doublings(x: Term, k: Term) -> Term:
    """x - k * ln(2), in two fused steps."""
    return fma(k, _MINUS_LN_2[1], fma(k, _MINUS_LN_2[0], x))


def power_of_two(k: Term) -> Term:
    """For an int32 from -126 to 127. It gives 0 for -127."""
    return reinterpret((k + 127) << 23, FLOAT32)


def doubled(x: Term, k: Term) -> Term:
    """x * 2**k with one rounding, for x near 1 and a whole float k of at most 250 in magnitude."""
    k = cast(k, INT32)
    return x * power_of_two(k >> 1) * power_of_two(k - (k >> 1))


def logarithm(x: Term, join: Callable[[Term, Term], Term]) -> Term:
    """join(f, k), where x = (1 + f) * 2**k and 1 + f lies between the roots of 1/2 and 2."""
    tiny = x < 2.0**-126
    bits = reinterpret(where(tiny, x * 2.0**24, x), INT32)
    k = (bits - 0x3F3504F3) >> 23
    result = join(reinterpret(bits - (k << 23), FLOAT32) - 1, cast(k, FLOAT32) - cast(tiny, FLOAT32) * 24)
    return with_limits_of_log(x, result)


def with_limits_of_log(x: Term, result: Term) -> Term:
    return where(x > 0, where(x < math.inf, result, x), where(equal(x, 0), -math.inf, x * math.nan))
