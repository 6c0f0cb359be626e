"""The float32 approximations of ONNX Runtime's maths library, operation for operation."""

from collections.abc import Sequence
from functools import reduce

from qconv.arithmetic.expr import Term, cast, clip, fma, maximum, minimum, reinterpret, where
from qconv.arithmetic.types import FLOAT32, INT32, INT32_MIN

_ROUNDER = 1.5 * 2**23
_LOG2_E, _MINUS_LN_2 = 1.44269504088896341, (-6.93145752e-1, -1.42860677e-6)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """By Horner's rule with fused steps, from the highest power."""
    return reduce(lambda total, coefficient: fma(total, x, coefficient), coefficients)


def _rational(x: Term, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Term:
    x = clip(cast(x, FLOAT32), -limit, limit)
    square = x * x
    return x * _polynomial(square, numerator) / _polynomial(square, denominator)


def _exponential(x: Term, coefficients: Sequence[float]) -> Term:
    """For x from about -88 to 0."""
    biased = fma(x, _LOG2_E, _ROUNDER)
    k = biased - _ROUNDER
    rest = fma(k, _MINUS_LN_2[1], fma(k, _MINUS_LN_2[0], x))
    return _polynomial(rest, coefficients) * reinterpret((reinterpret(biased, INT32) << 23) + 0x3F800000, FLOAT32)


def rational_logistic(x: Term) -> Term:
    numerator = (4.37031012579801e-11, 1.15627324459942e-07, 6.08574864600143e-05, 8.51377133304701e-03,
                 2.48287947061529e-01)  # fmt: skip
    denominator = (6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06, 1.70198817374094e-03,
                   1.16817656904453e-01, 9.93151921023180e-01)  # fmt: skip
    return cast(clip(_rational(x, 18, numerator, denominator) + 0.5, 0, 1), x.dtype)


def rational_tanh(x: Term) -> Term:
    numerator = (-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08,
                 1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03)  # fmt: skip
    denominator = (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
    return cast(_rational(x, 9, numerator, denominator), x.dtype)


def polynomial_erf(x: Term) -> Term:
    bits = reinterpret(cast(x, FLOAT32), INT32)
    size = minimum(abs(cast(x, FLOAT32)), 3.925)
    near = (-5.99104969e-4, 4.99339588e-3, -2.67667342e-2, 1.12818025e-1, -3.76124859e-1, 1.28379151e-1)
    far = (1.72948930e-5, -3.83208680e-4, 3.88393435e-3, -2.42545605e-2, 1.06777847e-1, 6.34846687e-1, 1.28717512e-1)
    series = (1.38319808e-3, 8.37550033e-3, 4.16689515e-2, 1.66664466e-1, 4.99999851e-1, 1, 1)
    complement = _exponential(-fma(_polynomial(size, far), size, size), series)
    magnitude = where(size > 0.921875, 1 - complement, fma(_polynomial(size * size, near), size, size))
    return cast(reinterpret(reinterpret(magnitude, INT32) | (bits & INT32_MIN), FLOAT32), x.dtype)


def softmax_exp(x: Term) -> Term:
    """exp(x) for x of at most 0."""
    series = [*map(float.fromhex, ("0x1.694p-10", "0x1.125edcp-7", "0x1.555b5ap-5", "0x1.55545p-3", "0x1.fffff6p-2"))]
    return cast(_exponential(maximum(cast(x, FLOAT32), -88.3762626647949), (*series, 1, 1)), x.dtype)
