"""Operators that only ONNX files have."""

import math
from functools import reduce

import numpy as np

from qconv.arithmetic.rounding import fused_multiply_add, wrap_int32
from qconv.arithmetic.types import Array
from qconv.graph.ops.elementwise import Dequantize, Quantize
from qconv.graph.ops.onnx_only import (
    Compare,
    Curve,
    Expand,
    FloatConv,
    FloatMean,
    GatherElements,
    IntegerMatMul,
    Interpolate,
    LayerNorm,
    MatMul,
    TopIndices,
    Where,
    WindowSum,
)
from qconv.reference.conv import grouped_dot
from qconv.reference.engine import compute
from qconv.reference.general import check_indices
from qconv.reference.windows import from_channels_last, overlap, taps, to_channels_last

# Each approximation is x * p(x * x) / q(x * x) inside a range: (range, p, q), highest power first.
_LOGISTIC = (
    18,
    (4.37031012579801e-11, 1.15627324459942e-07, 6.08574864600143e-05, 8.51377133304701e-03, 2.48287947061529e-01),
    (6.10247389755681e-13, 5.76102136993427e-09, 6.29106785017040e-06, 1.70198817374094e-03, 1.16817656904453e-01,
     9.93151921023180e-01),
)  # fmt: skip
_TANH = (
    9,
    (-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08, 1.48572235717979e-05,
     6.37261928875436e-04, 4.89352455891786e-03),
    (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03),
)  # fmt: skip


def _rational(x: Array, limit: float, *polynomials: tuple[float, ...]) -> Array:
    x = np.clip(x.astype(np.float32), -limit, limit)
    square = x * x
    p, q = (
        reduce(lambda total, term: fused_multiply_add(total, square, term), rest, np.asarray(first))
        for first, *rest in polynomials
    )
    return x * p / q


@compute.register
def _curve(op: Curve, x: Array) -> Array:
    match op.function:
        case "erf":
            y = np.vectorize(math.erf, otypes=[np.float64])(x)
        case "logistic":
            y = np.where(x > 0, 1 / (1 + np.exp(-x)), np.exp(x) / (1 + np.exp(x)))
        case "rational-logistic":
            y = np.clip(_rational(x, *_LOGISTIC) + np.float32(0.5), 0, 1)
        case "rational-tanh":
            y = _rational(x, *_TANH)
    return np.asarray(y, x.dtype)


@compute.register
def _compare(op: Compare, a: Array, b: Array) -> Array:
    return getattr(np, op.function)(a, b)


@compute.register
def _where(op: Where, condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition, a, b)


@compute.register
def _expand(op: Expand, x: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, op.shape))


@compute.register
def _gather_elements(op: GatherElements, x: Array, indices: Array) -> Array:
    check_indices(indices, x.shape[op.axis])
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[op.axis] = indices
    return x[*places]


@compute.register
def _top_indices(op: TopIndices, x: Array) -> Array:
    keys = x if not op.largest else -x if x.dtype.kind == "f" else ~x
    return np.take(np.argsort(keys, op.axis, kind="stable"), range(op.count), op.axis).astype(np.int64)


@compute.register
def _layer_norm(op: LayerNorm, x: Array, scale: Array, bias: Array) -> Array:
    """In the order of ONNX Runtime's AVX2 kernel: squares in eight lanes, then the rest, four of them unfused."""
    count = math.prod(x.shape[op.axis :])
    rows = x.astype(np.float32).reshape(-1, count)
    centred = rows - rows.mean(axis=1, dtype=np.float64, keepdims=True).astype(np.float32)
    whole = count - count % 8
    squares = np.zeros((len(rows), 8), np.float32)
    for first in range(0, whole, 8):
        squares = fused_multiply_add(part := centred[:, first : first + 8], part, squares)
    for half in (4, 2, 1):
        squares = squares[:, :half] + squares[:, half:]
    for first in range(whole, count):
        part, fused = centred[:, first : first + 1], first >= count - count % 4
        squares = fused_multiply_add(part, part, squares) if fused else part * part + squares
    standard = centred * (1 / np.sqrt(squares / np.float32(count) + np.float32(op.epsilon)))
    return fused_multiply_add(standard.reshape(x.shape), scale, bias).astype(x.dtype)


@compute.register
def _float_mean(op: FloatMean, x: Array) -> Array:
    sums = compute(op.sum, compute(Dequantize(quantization=op.input), x))
    means = np.asarray(sums / np.float32(math.prod(x.shape[axis] for axis in op.sum.axes)))
    return compute(Quantize(quantization=op.output, dtype=op.dtype, rounding="half-even"), means)


@compute.register
def _window_sum(op: WindowSum, x: Array) -> Array:
    return from_channels_last(reduce(np.add, taps(to_channels_last(x, False), op.window, 0)), False)


@compute.register
def _float_conv(op: FloatConv, x: Array) -> Array:
    image = to_channels_last(x, False).astype(np.float64)
    size = (op.window.transposed_size if op.transposed else op.window.output_size)(x.shape[2:])
    sums = np.zeros((len(x), *size, len(op.weights)))
    for tap in np.ndindex(op.window.kernel):
        if op.transposed:
            inputs, outputs = overlap(op.window, tap, x.shape[2:], size)
        else:
            outputs, inputs = overlap(op.window, tap, size, x.shape[2:])
        sums[outputs] += grouped_dot(image[inputs], op.weights[:, *tap].astype(np.float64), op.groups)
    return from_channels_last(sums.astype(x.dtype), False)


@compute.register
def _matmul(op: MatMul, a: Array, b: Array) -> Array:
    return np.asarray(a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)


@compute.register
def _integer_matmul(op: IntegerMatMul, a: Array, b: Array, a_zero_point: Array, b_zero_point: Array) -> Array:
    a, b = a.astype(np.float64), b.astype(np.float64)
    sums = (a - a_zero_point) @ (b - b_zero_point)
    for first in range(0, a.shape[-1] if op.clips_pairs else 0, 2):
        pair = slice(first, first + 2)
        products = a[..., pair] @ (b[pair] if b.ndim == 1 else b[..., pair, :])
        sums += np.clip(products, -32768, 32767) - products
    sums = wrap_int32(sums)
    return op.requantizer.apply(np.atleast_1d(sums)).reshape(sums.shape) if op.requantizer else sums.astype(np.int32)


@compute.register
def _interpolate(op: Interpolate, x: Array) -> Array:
    def term(corner: tuple[int, ...]) -> Array:
        values, factors = x, []
        for axis, neighbour, indices, weights in zip(op.axes, corner, op.indices, op.weights, strict=True):
            values = np.take(values, indices[neighbour], axis)
            factors.append(weights[neighbour].reshape(-1, *[1] * (x.ndim - 1 - axis)))
        return reduce(np.multiply, reversed(factors)) * values

    return reduce(np.add, map(term, np.ndindex(tuple(map(len, op.indices))))).astype(x.dtype)
