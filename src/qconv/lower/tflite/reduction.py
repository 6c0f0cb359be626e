"""Pools, means, softmaxes and the other operators that combine values along axes."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic.requantizer import Requantizer
from qconv.graph.ops.general import ArgMax
from qconv.graph.ops.reduction import AveragePool, MaxPool, Sum
from qconv.graph.tensor import BYTE_TYPES, INT32, INT64
from qconv.lower.tflite.step import Step, axis_index, lowers, quantization_of


@lowers("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(step: Step) -> None:
    step.expect_rank(step.x, 4)
    window = step.window((step.option("filter_height"), step.option("filter_width")), step.x.shape[1:3])
    pool = MaxPool if step.node.kind == "MAX_POOL_2D" else AveragePool
    bounds = None if step.activation == "none" else step.bounds()
    step.finish(pool(window=window, channels_last=True, bounds=bounds), step.x)


def _axes(step: Step) -> tuple[int, ...]:
    return tuple(sorted({axis_index(axis, len(step.x.shape)) for axis in step.integers(1)}))


@lowers("MEAN", "SUM", inputs=2)
def _mean(step: Step) -> None:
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
    elif rules.mean.is_fixed_point:
        requantizer = _divided(step.requantizer(rules.mean, x.scale / y.scale), count)
    else:
        requantizer = step.requantizer(rules.mean, float(input_scale / output_scale / np.float32(count)))
    step.finish(Sum(axes=axes, keep_axes=keeps, input_zero_point=zero_point, requantizer=requantizer), step.x)


def _divided(requantizer: Requantizer, count: int) -> Requantizer:
    """The division is done on the integer multiplier, which it leaves rounded down and not normalized."""
    shift = min(count.bit_length() - 1, 32, 31 + int(requantizer.shifts[0]))
    return replace(
        requantizer,
        real_multipliers=requantizer.real_multipliers / count,
        multipliers=((requantizer.multipliers.astype(INT64) << shift) // count).astype(INT32),
        shifts=requantizer.shifts - shift,
    )


@lowers("ARG_MAX", inputs=2)
def _arg_max(step: Step) -> None:
    axis = axis_index(step.integers(1, 1)[0], len(step.x.shape))
    step.finish(ArgMax(axis, INT64 if step.y.dtype == INT64 else INT32), step.x)
