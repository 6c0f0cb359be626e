"""What each primitive of the expression language means, in NumPy. No result depends on the CPU."""

from collections.abc import Callable

import numpy as np

from qconv.arithmetic.types import FLOAT32, FLOAT64, INT32, INT64, Array, DType, type_range
from qconv.errors import InvalidValueError

_DROPPED_BITS = 2**29 - 1  # of a float64, on the way to float32
_SMALLEST_NORMAL = np.finfo(FLOAT32).tiny


def _fma(a: Array, b: Array, c: Array) -> Array:
    with np.errstate(all="ignore"):
        product = a.astype(FLOAT64) * b  # exact
        total = np.asarray(product + c)
        result = total.astype(FLOAT32)
        # Rounding twice can go wrong only on a float32 tie, or where float32 has fewer bits than usual.
        doubtful = (total.view(INT64) & _DROPPED_BITS) == 2**28
        if (small := np.abs(result) <= _SMALLEST_NORMAL).any():
            doubtful |= small & (total != 0)
        if doubtful.any():
            product, c, total = (np.broadcast_to(x, total.shape)[doubtful] for x in (product, c, total))
            part = total - product
            lost = (product - (total - part)) + (c - part)
            # Rounding the float64 sum to odd keeps the second rounding from adding an error of its own.
            nudge = (lost != 0) & (total.view(INT64) % 2 == 0)
            result[doubtful] = np.where(nudge, np.nextafter(total, np.copysign(np.inf, lost)), total)
    return result


def _divide(a: Array, b: Array) -> Array:
    """An integer quotient rounds toward zero, and is 0 for a divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _is_plain_bound(b: Array) -> bool:
    """NumPy's own functions are quicker, and differ only on NaN and on the sign of 0."""
    return b.dtype.kind != "f" or (b.ndim == 0 and abs(b.item()) > 0)


def _minimum(a: Array, b: Array) -> Array:
    return np.minimum(a, b) if _is_plain_bound(b) else np.where(b < a, b, a)


def _maximum(a: Array, b: Array) -> Array:
    return np.maximum(a, b) if _is_plain_bound(b) else np.where(b > a, b, a)


def cast_passage(dtype: DType) -> DType:
    """The integer type through which a float reaches `dtype`."""
    return INT32 if dtype.itemsize < 4 or dtype == INT32 else INT64


def _cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "f" and dtype.kind in "iu":
        lowest = FLOAT64.type(type_range(passage := cast_passage(dtype))[0])
        fits = lowest < x.min(initial=0) and x.max(initial=0) < -lowest
        x = (x if fits else np.where(np.abs(x) < -lowest, x, lowest)).astype(passage)
    return (x.astype(FLOAT32) if dtype == np.float16 else x).astype(dtype, copy=False)


def _saturate(x: Array, dtype: DType) -> Array:
    low, high = type_range(dtype)
    return np.asarray(np.fmin(np.fmax(x.astype(FLOAT64), low), high)).astype(dtype)


def _require(x: Array, condition: Array, message: str) -> Array:
    x, condition = np.broadcast_arrays(x, condition)
    if not condition.all():
        raise InvalidValueError(message.format(x[~condition].flat[0]))
    return x


_ROUNDINGS: dict[str, np.ufunc] = {"half-even": np.rint, "floor": np.floor, "truncate": np.trunc}

MEANINGS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "fma": _fma,
    "sqrt": np.sqrt,
    "round": lambda x, rounding: _ROUNDINGS[rounding](x),
    "minimum": _minimum,
    "maximum": _maximum,
    "less": np.less,
    "less or equal": np.less_equal,
    "equal": np.equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift left": np.left_shift,
    "shift right": np.right_shift,
    "where": np.where,
    "cast": _cast,
    "saturate": _saturate,
    "reinterpret": lambda x, dtype: x.view(dtype),
    "lookup": lambda index, table: table[index],
    "requantize": lambda sums, requantizer: requantizer.apply(np.atleast_1d(sums)).reshape(sums.shape),
    "require": _require,
    "broadcast": np.broadcast_to,
}
"""Each takes the operands and then, if the primitive has one, its detail."""
