"""MEAN and SUM, for which the runtimes have four different kernels."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic import contraction, elementwise
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import BYTE_TYPES, INT32, INT64, type_range
from qconv.frontend.compositions.pooling import rescaled_sum
from qconv.frontend.tflite.node import QUANTIZED_TYPES, TfliteNode, lowers, quantization_of
from qconv.frontend.tflite.reduction import plain_reduce, reduced_axes
from qconv.frontend.tflite.tables import scale_ratio
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Reduce
from qconv.graph.quantized import rescale_in_floats
from qconv.reference import run_op

_MOST_CHECKED_SUMS = 2**18


@lowers("MEAN", "SUM", inputs=2, constants=(1,))
def _mean(node: TfliteNode) -> None:
    if node.x.dtype not in QUANTIZED_TYPES:
        plain_reduce(node)
        return
    x, y, rules, is_mean = quantization_of(node.x), quantization_of(node.y), node.rules, node.kind == "MEAN"
    axes, keeps = reduced_axes(node), bool(node.option("keep_dims"))
    count = max(math.prod(node.x.shape[axis] for axis in axes), 1)
    requantizer = node.requantizer(rules.fixed_point_mean if is_mean else rules.fixed_point_sum, x.scale / y.scale)
    is_spatial = is_mean and keeps and axes == (1, 2) and len(node.x.shape) == 4 and node.x.dtype in BYTE_TYPES
    if rules.spatial_mean and is_spatial:
        node.finish(rescaled_sum(axes, keeps, 0, _spatial(node, rules.spatial_mean, count)), node.x)
    elif (method := rules.mean if is_mean else rules.sum) == "fixed-point":
        node.finish(rescaled_sum(axes, keeps, x.zero_point, _divided(requantizer, count if is_mean else 1)), node.x)
    elif method == "float":
        factor = scale_ratio(node) * (np.float32(1) / np.float32(count if is_mean else 1))
        _finish_in_floats(node, count, factor, (-np.float32(count * x.zero_point), factor), rules.float_sum)
    else:
        offset = np.float32(-x.zero_point) * scale_ratio(node), np.float32(count)
        _finish_in_floats(node, count, scale_ratio(node), offset, rules.float_half_away_sum)


def _divided(requantizer: Requantizer, count: int) -> Requantizer:
    """The division is done on the integer multiplier, which it leaves rounded down and not normalized."""
    shift = min(count.bit_length() - 1, 32, 31 + int(requantizer.shifts[0]))
    return replace(
        requantizer,
        real_multipliers=requantizer.real_multipliers / count,
        multipliers=((requantizer.multipliers.astype(INT64) << shift) // count).astype(INT32),
        shifts=requantizer.shifts - shift,
    )


def _spatial(node: TfliteNode, rule: Rescale, count: int) -> Requantizer:
    """Rescales the raw sum. The input's zero point is rounded on its own, and joins the output's."""
    x, y = quantization_of(node.x), quantization_of(node.y)
    input_scale, output_scale = np.float32(x.scale), np.float32(y.scale)
    shift = np.float32(x.zero_point) * input_scale / output_scale
    offset = int(np.clip(shift + np.copysign(np.float32(0.5), shift), -(2.0**30), 2.0**30))
    return Requantizer.of(rule, input_scale / (np.float32(count) * output_scale), y.zero_point - offset, node.y.dtype)


def _finish_in_floats(
    node: TfliteNode, count: int, factor: np.float32, offset: tuple[np.float32, np.float32], rule: Rescale
) -> None:
    """round(raw sum * factor + the product `offset`) in float32. `rule` gives the ties and the zero point's place."""
    late, fused = quantization_of(node.y).zero_point, node.rules.fuses_floats
    early, late = (late, 0) if rule.zero_point_first else (0, late)
    finish = Map(
        rescale_in_floats,
        factor=factor,
        offset=np.float32(contraction.multiply_add(*offset, np.float32(early), fused)),
        rounding=rule.rounding,
        zero_point=late,
        dtype=node.y.dtype,
        fused=fused,
    )
    axes, keeps, (low, high) = reduced_axes(node), bool(node.option("keep_dims")), type_range(node.x.dtype)
    if count * (high - low) <= _MOST_CHECKED_SUMS:
        # Often a plain rescale gives the same byte for every possible sum, and `diff` can take that one apart.
        sums, zero_point = np.arange(count * low, count * high + 1), quantization_of(node.x).zero_point
        plain = node.requantizer(rule, float(factor))
        if np.array_equal(plain.apply(sums - count * zero_point), run_op(finish, sums)):
            node.finish(rescaled_sum(axes, keeps, zero_point, plain), node.x)
            return
    node.finish(Reduce("sum", axes, keeps, terms=Map(elementwise.convert, dtype=INT32), finish=finish), node.x)
