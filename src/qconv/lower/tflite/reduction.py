"""Pools, means and the other operators that combine values along axes."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import FLOAT
from qconv.arithmetic.rounding import saturate, type_range
from qconv.graph.ops.base import expect_dtype
from qconv.graph.ops.elementwise import Quantize
from qconv.graph.ops.general import ArgMax, Cast, Ufunc
from qconv.graph.ops.reduction import AveragePool, MaxPool, Sum
from qconv.graph.ops.tflite_only import PlainAveragePool, PlainReduce
from qconv.graph.tensor import BYTE_TYPES, FLOAT32, INT32, INT64, Quantization
from qconv.lower.tflite.step import QUANTIZED_TYPES, Step, axis_index, lowers, quantization_of, same_quantization

_MOST_CHECKED_TERMS = 1024


@lowers("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(step: Step) -> None:
    step.expect_rank(step.x, 4)
    window = step.window((step.option("filter_height"), step.option("filter_width")), step.x.shape[1:3])
    is_max = step.node.kind == "MAX_POOL_2D"
    if step.x.dtype == FLOAT32:
        step.fidelity = None if is_max else "inexact"
        step.finish_plain(MaxPool(window=window, channels_last=True) if is_max else PlainAveragePool(window), step.x)
        return
    if not same_quantization(step.x, step.y):  # TFLite Micro refuses this, and LiteRT ignores the scales
        step.fidelity = "borrowed"
    bounds = None if step.activation == "none" else step.bounds()
    step.finish((MaxPool if is_max else AveragePool)(window=window, channels_last=True, bounds=bounds), step.x)


def _axes(step: Step) -> tuple[int, ...]:
    return tuple(sorted({axis_index(axis, len(step.x.shape)) for axis in step.integers(1)}))


@lowers("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", inputs=2)
def _plain_reduce(step: Step) -> None:
    function = step.node.kind.removeprefix("REDUCE_").lower()
    if function not in ("max", "min"):
        expect_dtype(step.x, (FLOAT32,) if function == "mean" else (FLOAT32, INT32, INT64))
        step.fidelity = "inexact" if step.x.dtype == FLOAT32 else None
    step.finish(PlainReduce(function, _axes(step), bool(step.option("keep_dims"))), step.x)


@lowers("MEAN", "SUM", inputs=2)
def _mean(step: Step) -> None:
    if step.x.dtype not in QUANTIZED_TYPES:
        _plain_reduce(step)
        return
    axes, keeps, is_mean = _axes(step), bool(step.option("keep_dims")), step.node.kind == "MEAN"
    x, y, rules = quantization_of(step.x), quantization_of(step.y), step.rules
    count = max(math.prod(step.x.shape[axis] for axis in axes), 1) if is_mean else 1
    input_scale, output_scale, zero_point = np.float32(x.scale), np.float32(y.scale), x.zero_point
    is_spatial = is_mean and keeps and axes == (1, 2) and len(step.x.shape) == 4 and step.x.dtype in BYTE_TYPES
    if rules.spatial_mean and is_spatial:
        shift = np.float32(x.zero_point) * input_scale / output_scale
        offset = int(np.clip(shift + np.copysign(np.float32(0.5), shift), -(2.0**30), 2.0**30))
        real, zero_point = input_scale / (np.float32(count) * output_scale), 0
        requantizer = Requantizer.of(rules.spatial_mean, real, y.zero_point - offset, step.y.dtype)
    elif rules.mean:
        requantizer = _divided(step.requantizer(rules.mean, x.scale / y.scale), count)
    else:
        _finish_float_mean(step, axes, keeps, input_scale / output_scale * (np.float32(1) / np.float32(count)))
        return
    step.finish(Sum(axes=axes, keep_axes=keeps, input_zero_point=zero_point, requantizer=requantizer), step.x)


def _finish_float_mean(step: Step, axes: tuple[int, ...], keeps: bool, factor: np.float32) -> None:
    """half-even(raw sum * factor + offset) in float32, where the offset holds both zero points."""
    x, y, dtype = quantization_of(step.x), quantization_of(step.y), step.y.dtype
    count = math.prod(step.x.shape[axis] for axis in axes)
    offset = np.float32(y.zero_point) - np.float32(count * x.zero_point) * factor
    if count <= _MOST_CHECKED_TERMS:
        # Nearly always a plain rescale gives the same byte for every possible sum, and that has a native kernel.
        low, high = type_range(step.x.dtype)
        sums = np.arange(count * low, count * high + 1)
        wanted = saturate(np.rint(sums.astype(FLOAT32) * factor + offset), dtype)
        plain = step.requantizer(replace(FLOAT, zero_point_first=True), float(factor))
        if np.array_equal(plain.apply(sums - count * x.zero_point), wanted):
            step.finish(Sum(axes=axes, keep_axes=keeps, input_zero_point=x.zero_point, requantizer=plain), step.x)
            return
    total = step.inner(PlainReduce("sum", axes, keeps), step.inner(Cast(INT32), step.x))
    scaled = step.inner(Ufunc("multiply"), step.inner(Cast(FLOAT32), total), step.constant(factor, FLOAT32))
    shifted = step.inner(Ufunc("add"), scaled, step.constant(offset, FLOAT32))
    step.finish(Quantize(quantization=Quantization.of(1), dtype=dtype, rounding="half-even"), shifted)


def _divided(requantizer: Requantizer, count: int) -> Requantizer:
    """The division is done on the integer multiplier, which it leaves rounded down and not normalized."""
    shift = min(count.bit_length() - 1, 32, 31 + int(requantizer.shifts[0]))
    return replace(
        requantizer,
        real_multipliers=requantizer.real_multipliers / count,
        multipliers=((requantizer.multipliers.astype(INT64) << shift) // count).astype(INT32),
        shifts=requantizer.shifts - shift,
    )


@lowers("ARG_MAX", "ARG_MIN", inputs=2)
def _arg_max(step: Step) -> None:
    x, axis = step.x, axis_index(step.integers(1, 1)[0], len(step.x.shape))
    if step.node.kind == "ARG_MIN":
        x = step.inner(Ufunc("negative" if x.dtype.kind == "f" else "invert"), x)
    step.finish(ArgMax(axis, INT64 if step.y.dtype == INT64 else INT32), x)
