"""Quantized pools, means and softmaxes."""

from functools import reduce

import numpy as np

from qconv.arithmetic.fixed_point import high_product, twice_reciprocal_of_one_plus
from qconv.arithmetic.rounding import round_float, saturate, shift_right, wrap_int32
from qconv.arithmetic.types import INT32_MAX, Array, type_range
from qconv.graph.ops.reduction import (
    AveragePool,
    DividedSoftmax,
    FixedPointSoftmax,
    FloatAveragePool,
    MaxPool,
    Pool,
    ReciprocalSoftmax,
    Softmax,
    Sum,
)
from qconv.reference.engine import compute
from qconv.reference.windows import from_channels_last, taps, to_channels_last


def _window_sums(op: Pool, x: Array) -> Array:
    return reduce(np.add, taps(to_channels_last(x, op.channels_last), op.window, 0))


def _taps_inside(op: Pool, x: Array) -> Array:
    one_channel = (1, *to_channels_last(x, op.channels_last).shape[1:-1], 1)
    return np.maximum(reduce(np.add, taps(np.ones(one_channel, np.int64), op.window, 0)), 1)


def _finish(op: Pool, y: Array) -> Array:
    return from_channels_last(np.clip(y, *op.bounds) if op.bounds else y, op.channels_last)


@compute.register
def _max_pool(op: MaxPool, x: Array) -> Array:
    lowest = float(np.finfo(x.dtype).min) if x.dtype.kind == "f" else type_range(x.dtype)[0]
    return _finish(op, reduce(np.maximum, taps(to_channels_last(x, op.channels_last), op.window, lowest)))


@compute.register
def _average_pool(op: AveragePool, x: Array) -> Array:
    sums, count = _window_sums(op, x.astype(np.int64)), _taps_inside(op, x)
    return _finish(op, (np.sign(sums) * ((np.abs(sums) + count // 2) // count)).astype(x.dtype))


@compute.register
def _float_average_pool(op: FloatAveragePool, x: Array) -> Array:
    real = (x.astype(np.int32) - op.input.zero_point).astype(np.float32) * np.float32(op.input.scale)
    count = np.asarray(op.window.taps if op.counts_padding else _taps_inside(op, x), np.float32)
    steps = _window_sums(op, real) / count / np.float32(op.output.scale) + np.float32(op.output.zero_point)
    return _finish(op, saturate(np.rint(steps), x.dtype))


@compute.register
def _sum(op: Sum, x: Array) -> Array:
    sums = wrap_int32((x.astype(np.int64) - op.input_zero_point).sum(axis=op.axes, keepdims=op.keep_axes))
    return op.requantizer.apply(np.atleast_1d(sums)).reshape(sums.shape)


def _exponentials(op: Softmax, x: Array) -> Array:
    return op.exponentials[x.max(axis=-1, keepdims=True).astype(np.intp) - x]


def _sum_in_order(values: Array) -> Array:
    return np.cumsum(values, axis=-1, dtype=np.float32)[..., -1:]


@compute.register
def _reciprocal_softmax(op: ReciprocalSoftmax, x: Array) -> Array:
    e = _exponentials(op, x)
    reciprocal = np.float32(1) / (_sum_in_order(e) * np.float32(op.scale))
    return saturate(round_float(e * reciprocal, "half-away") + op.zero_point, op.dtype)


@compute.register
def _divided_softmax(op: DividedSoftmax, x: Array) -> Array:
    e = _exponentials(op, x)
    steps = np.rint(e * np.float32(op.steps) / _sum_in_order(e))
    return saturate(np.where(steps < 2.0**31, steps, -np.inf) + op.zero_point, op.dtype)


@compute.register
def _fixed_point_softmax(op: FixedPointSoftmax, x: Array) -> Array:
    e = _exponentials(op, x).astype(np.int64)
    total = np.clip(shift_right(e, 12, "half-away").sum(axis=-1, keepdims=True), 1, INT32_MAX)
    bits = np.frexp(total)[1].astype(np.int64)
    reciprocal = np.minimum(2 * twice_reciprocal_of_one_plus((total << (32 - bits)) - 2**31), INT32_MAX)
    scaled = high_product(reciprocal, e)
    return saturate(shift_right(scaled, bits + 11 - 8 * op.dtype.itemsize, "half-away") + op.zero_point, op.dtype)
