"""Quantized operators that work element by element."""

import numpy as np

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import fused_multiply_add, round_float, saturate, wrap_int32
from qconv.arithmetic.types import Array, type_range
from qconv.graph.ops.elementwise import Dequantize, FloatAdd, Lookup, Mul, Quantize, RescaledAdd, WeightedAdd
from qconv.graph.tensor import Quantization
from qconv.reference.engine import compute


def _centered(zero_points: tuple[int, int], a: Array, b: Array) -> tuple[Array, Array]:
    return a.astype(np.int64) - zero_points[0], b.astype(np.int64) - zero_points[1]


def _requantize(requantizer: Requantizer, values: Array) -> Array:
    return requantizer.apply(wrap_int32(values)).reshape(np.shape(values))


@compute.register
def _rescaled_add(op: RescaledAdd, a: Array, b: Array) -> Array:
    a, b = (
        _requantize(rescale, x << op.left_shift).astype(np.int64)
        for rescale, x in zip(op.rescales, _centered(op.zero_points, a, b), strict=True)
    )
    return _requantize(op.requantizer, a - b if op.subtracts else a + b)


@compute.register
def _weighted_add(op: WeightedAdd, a: Array, b: Array) -> Array:
    a, b = _centered(op.zero_points, a, b)
    return _requantize(op.requantizer, a * op.factors[0] + b * op.factors[1])


@compute.register
def _mul(op: Mul, a: Array, b: Array) -> Array:
    a, b = _centered(op.zero_points, a, b)
    return _requantize(op.requantizer, a * b)


@compute.register
def _float_add(op: FloatAdd, a: Array, b: Array) -> Array:
    total = fused_multiply_add(a, op.ratios[0], fused_multiply_add(b, op.ratios[1], op.offset))
    return saturate(np.where(total < 2.0**31, np.rint(total), -np.inf), op.dtype)


def _with_tail(body: Array, tail: Array, vector_width: int) -> Array:
    position = np.arange(body.size).reshape(body.shape)
    return np.where(position < body.size - body.size % vector_width, body, tail)


@compute.register
def _lookup(op: Lookup, x: Array) -> Array:
    index = x.astype(np.intp) - type_range(x.dtype)[0]
    if op.tail_table is None:
        return op.table[index]
    return _with_tail(op.table[index], op.tail_table[index], op.vector_width)


def _along_axis(quantization: Quantization, x: Array) -> tuple[Array, Array]:
    shape = [-1 if axis == quantization.axis else 1 for axis in range(x.ndim)]
    return quantization.scales.reshape(shape), quantization.zero_points.reshape(shape)


@compute.register
def _quantize(op: Quantize, x: Array) -> Array:
    scale, zero_point = _along_axis(op.quantization, x)
    steps = round_float(x * (np.float32(1) / scale) if op.by_reciprocal else x / scale, op.rounding)
    if op.vector_width > 1:
        steps = _with_tail(steps, round_float(x.astype(np.float64) / scale, "half-away"), op.vector_width)
    return saturate(steps + zero_point, op.dtype)


@compute.register
def _dequantize(op: Dequantize, x: Array) -> Array:
    scale, zero_point = _along_axis(op.quantization, x)
    real = (x - zero_point).astype(np.float32) * scale
    if op.vector_width == 1:
        return real
    return _with_tail(x.astype(np.float32) * scale - zero_point.astype(np.float32) * scale, real, op.vector_width)
