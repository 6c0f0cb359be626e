"""Operators that only TFLite and Circle files have."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from qconv.arithmetic.fixed_point import high_product, inverse_square_root, twice_reciprocal_of_one_plus
from qconv.arithmetic.rounding import saturate, shift_right, wrap_int32
from qconv.arithmetic.types import INT32_MAX, Array, type_range
from qconv.errors import InvalidValueError
from qconv.graph.ops.tflite_only import (
    BatchMatMul,
    Bilinear,
    Divide,
    FixedPointBilinear,
    FixedPointLogSoftmax,
    FloatActivation,
    FloatBilinear,
    FloatLogSoftmax,
    GatherNd,
    Int16Softmax,
    L2Normalization,
    PlainAveragePool,
    PRelu,
    Requantize,
    Tailed,
)
from qconv.reference.engine import compute
from qconv.reference.windows import taps


def _softmax(x: Array, beta: float) -> Array:
    e = np.exp((x - x.max(axis=-1, keepdims=True)).astype(np.float64) * beta)
    return e / e.sum(axis=-1, keepdims=True)


def _log_softmax(x: Array) -> Array:
    exponents = x - x.max(axis=-1, keepdims=True)
    return exponents - np.log(np.exp(exponents).sum(axis=-1, keepdims=True))


def _in_float64(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Rounded from float64, a result does not depend on this machine's float32 routines."""
    return lambda x: function(x.astype(np.float64))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "clip": np.clip,
    "elu": _in_float64(lambda x: np.where(x < 0, np.expm1(x), x)),
    "exp": _in_float64(np.exp),
    "gelu": _in_float64(lambda x: x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2))),
    "gelu_by_tanh": _in_float64(lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "l2_normalization": lambda x: x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-6),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "log": _in_float64(np.log),
    "log_softmax": _in_float64(_log_softmax),
    "logistic": _in_float64(lambda x: 1 / (1 + np.exp(-x))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "softmax": _softmax,
    "tanh": _in_float64(np.tanh),
}


@compute.register
def _float_activation(op: FloatActivation, x: Array) -> Array:
    return np.asarray(_FUNCTIONS[op.function](x, *op.parameters)).astype(x.dtype)


@compute.register
def _divide(op: Divide, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.floor(a.astype(np.float64) / b).astype(a.dtype) if op.floors else a / b
    if not b.all():
        raise InvalidValueError("division: expected integer divisors other than 0")
    return a // b if op.floors else (a - np.fmod(a, b)) // b


@compute.register
def _requantize(op: Requantize, x: Array) -> Array:
    return op.requantizer.apply(x).reshape(x.shape)


@compute.register
def _tailed(op: Tailed, *inputs: Array) -> Array:
    body = compute(op.body, *inputs)
    in_body = np.arange(body.size).reshape(body.shape) % op.run < op.run - op.run % op.vector_width
    return np.where(in_body, body, compute(op.tail, *inputs))


@compute.register
def _prelu(op: PRelu, x: Array, slopes: Array) -> Array:
    x, slopes = np.broadcast_arrays(x.astype(np.int64) - op.zero_points[0], slopes.astype(np.int64) - op.zero_points[1])
    return np.where(x >= 0, op.above.apply(x), op.below.apply(wrap_int32(x * slopes))).reshape(x.shape)


@compute.register
def _batch_matmul(op: BatchMatMul, a: Array, b: Array) -> Array:
    sums = ((a.astype(np.float64) - op.zero_points[0]) @ (b.astype(np.float64) - op.zero_points[1])).astype(np.int64)
    return op.requantizer.apply(sums if a.itemsize > 1 else wrap_int32(sums))


@compute.register
def _int16_softmax(op: Int16Softmax, x: Array) -> Array:
    e = op.exponentials[x.max(axis=-1, keepdims=True).astype(np.intp) - x].astype(np.int64)
    total = e.sum(axis=-1, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    fraction = np.clip(shift_right(total << 17, bits, "half-up") - 2**16, 0, 2**16 - 1)
    return np.clip(shift_right(e * op.reciprocals[fraction], bits - 1, "half-up"), 0, 32767).astype(np.int16)


@compute.register
def _l2_normalization(op: L2Normalization, x: Array) -> Array:
    centered = x.astype(np.int64) - op.zero_point
    multipliers, right = inverse_square_root(wrap_int32((centered**2).sum(axis=-1, keepdims=True)))
    if x.dtype == np.uint8:
        return saturate(shift_right(high_product(centered << 7, multipliers), right, "half-away") + 128, x.dtype)
    product = high_product(centered << np.maximum(7 - right, 0), multipliers)
    return saturate(shift_right(product, np.maximum(right - 7, 0), "half-away"), x.dtype)


@compute.register
def _plain_average_pool(op: PlainAveragePool, x: Array) -> Array:
    return reduce(np.add, taps(x, op.window, 0)) / reduce(np.add, taps(np.ones_like(x[..., :1]), op.window, 0))


def _corners(op: Bilinear, x: Array, one: int) -> list[tuple[Array, Array, Array]]:
    """The values, row weights and column weights of the four neighbours, row by row."""
    rows, columns = (((axis.first, one - axis.weight), (axis.second, axis.weight)) for axis in (op.rows, op.columns))
    return [(x[:, i[:, None], j], u[:, None, None], v[:, None]) for i, u in rows for j, v in columns]


@compute.register
def _fixed_point_bilinear(op: FixedPointBilinear, x: Array) -> Array:
    total = sum(values * (u * v) for values, u, v in _corners(op, x, 1 << op.bits))
    return shift_right(total, 2 * op.bits, op.rounding).astype(x.dtype)


@compute.register
def _float_bilinear(op: FloatBilinear, x: Array) -> Array:
    corners = _corners(op, x, 1)
    if op.weights_first:
        total = reduce(np.add, (values * (u * v) for values, u, v in corners))
    else:
        total = reduce(np.add, (values * u * v for values, u, v in corners[::2] + corners[1::2]))
    return total if x.dtype.kind == "f" else (total + np.float32(0.5)).astype(x.dtype)


@compute.register
def _gather_nd(op: GatherNd, x: Array, indices: Array) -> Array:
    if (outside := indices[((indices < 0) | (indices >= x.shape[: indices.shape[-1]])).any(axis=-1)]).size:
        raise InvalidValueError(f"gather: expected positions inside shape {x.shape}, got {outside[0].tolist()}")
    return x[tuple(np.moveaxis(indices, -1, 0))]


def _logarithm(values: Array) -> Array:
    """From Q12, at least 1, to Q5: a power of two, and a rational function about 2^(-1/4) for the rest."""

    def times(a: Array, real: float) -> Array:
        return high_product(a, round(real * 2**31))

    def headroom(a: Array) -> Array:
        return 31 - np.frexp(a)[1].astype(np.int64)

    # Of two ways to normalize, half an octave apart, one lands within a quarter of an octave of the centre.
    root, first, second = 2**0.25, headroom(values), headroom(times(values, 2**-0.5))
    rest = np.minimum(np.minimum(2 * times(values << first, 2**-0.5), values << second), INT32_MAX)
    octaves = np.maximum(4 * (11 - first) + 1, 4 * (12 - second) - 1) << 23
    centre = round(2**31 / root)
    mean, step = (rest + centre + 1) >> 1, 2 * (rest - centre)
    square = high_product(step, step)
    numerator = high_product(step, rest) + times(high_product(step, square), 11 / 240 * root)
    slope = round((2 / root - root) * 2**31) + step + times(square, root / 20)
    excess = high_product(mean, slope) + times(step, root / 4)
    reciprocal = np.minimum(2 * twice_reciprocal_of_one_plus(excess), INT32_MAX)
    return 2 * (times(octaves, math.log(2)) + high_product(shift_right(numerator, 6, "half-away"), reciprocal))


@compute.register
def _fixed_point_log_softmax(op: FixedPointLogSoftmax, x: Array) -> Array:
    distances = x.max(axis=-1, keepdims=True).astype(np.int64) - x
    terms = shift_right(op.exponentials[distances].astype(np.int64), 12, "half-away")
    logarithms = _logarithm(np.minimum(terms.sum(axis=-1, keepdims=True), INT32_MAX))
    sixteenths = shift_right(op.exponents[distances] - logarithms, 22, "half-away")
    return saturate(sixteenths + type_range(x.dtype)[1], x.dtype)


@compute.register
def _float_log_softmax(op: FloatLogSoftmax, x: Array) -> Array:
    top, input_scale, scale = x.max(axis=-1, keepdims=True), np.float32(op.input_scale), np.float32(op.scale)
    sums = np.cumsum(op.exponentials[top.astype(np.int64) - x], axis=-1)[..., -1:]
    offsets = (input_scale * top + np.log(sums.astype(np.float64)).astype(np.float32)) / scale
    return saturate(np.rint(input_scale / scale * x - offsets) + op.zero_point, x.dtype)
