"""The tables that operators with one input become on quantized values. Each is given the operator on floats."""

from collections.abc import Callable
from functools import partial

import numpy as np

from qconv.arithmetic import fixed_point, functions
from qconv.arithmetic.activation import activation_bounds
from qconv.arithmetic.expr import expect, saturate
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rounding import Rounding, shift_right
from qconv.arithmetic.types import BYTE_TYPES, INT16, INT32, INT64, Array, type_range
from qconv.errors import InvalidValueError
from qconv.frontend.tflite.node import TfliteNode, quantization_of
from qconv.frontend.tflite.tables import (
    all_values,
    centered_values,
    finish_quantized,
    finish_table,
    finish_tables,
    real_values,
    scale_ratio,
    times_q8,
)
from qconv.graph.ops.map import Map
from qconv.reference import run_op


def through_floats(node: TfliteNode, op: Map) -> None:
    expect(node.x, BYTE_TYPES)
    finish_quantized(node, run_op(op, real_values(node)))


def absolute(node: TfliteNode, op: Map) -> None:
    ratio = quantization_of(node.x).scale / quantization_of(node.y).scale
    finish_table(node, node.requantizer(node.rules.abs, ratio).apply(np.abs(centered_values(node))))


def elu(node: TfliteNode, op: Map) -> None:
    expect(node.x, BYTE_TYPES)
    real, by_exp = real_values(node), node.rules.elu == "exp"
    finish_quantized(node, np.where(real < 0, functions.exp(real) - 1, real) if by_exp else run_op(op, real))


def inverse_square_root(node: TfliteNode, op: Map) -> None:
    """The runtimes stop at a negative input. Here it counts as 0, which gives the largest output."""
    expect(node.x, BYTE_TYPES)
    values = centered_values(node)
    multipliers, right = fixed_point.inverse_square_root(values)
    in_q20 = fixed_point.high_product(multipliers, 1 << (20 - right))
    real = 1 / float(np.sqrt(np.float32(quantization_of(node.x).scale)) * np.float32(quantization_of(node.y).scale))
    rescaled = node.requantizer(node.rules.rsqrt, real / 2**20).apply(in_q20)
    finish_table(node, np.where(values > 0, rescaled, type_range(node.y.dtype)[1]))


def relu(node: TfliteNode, op: Map) -> None:
    activation = node.kind.lower()
    x, y = quantization_of(node.x), quantization_of(node.y)
    if activation == "relu6" and not node.rules.relu6_rescales:
        bounds = activation_bounds(activation, x.scale, x.zero_point, node.x.dtype, node.rules.relu6_bounds)
        finish_table(node, np.clip(all_values(node.x.dtype), *bounds))
    else:
        finish_table(
            node, node.requantizer(node.rules.relu, x.scale / y.scale, activation).apply(centered_values(node))
        )


def unit_relu(node: TfliteNode, op: Map) -> None:
    x, y = quantization_of(node.x), quantization_of(node.y)
    rescaled = node.requantizer(node.rules.relu, x.scale / y.scale, "relu_n1_to_1").apply(centered_values(node))
    finish_table(node, np.maximum(rescaled, y.zero_point))


def leaky_relu(node: TfliteNode, op: Map) -> None:
    alpha = op.settings["slope"]
    x, y, values = quantization_of(node.x), quantization_of(node.y), centered_values(node)
    if (rule := node.rules.leaky_relu) is None:
        above, below = times_q8(values, scale_ratio(node)), times_q8(values, scale_ratio(node) * np.float32(alpha))
    else:
        sign = -1 if alpha < 0 and not (node.x.dtype == INT16 and node.rules.signed_int16_slope) else 1
        above, below = (
            Requantizer.of(rule, rule.real_multipliers(x.scale, slope, y.scale), 0, INT32).apply(values).astype(INT64)
            for slope in (1, sign * alpha)
        )
        below *= sign
    finish_table(node, np.where(values >= 0, above, below) + y.zero_point)


def hard_swish(node: TfliteNode, op: Map) -> None:
    expect(node.x, BYTE_TYPES)
    fine, fine_scale = centered_values(node) << 7, np.float32(quantization_of(node.x).scale) / np.float32(128)
    y, rule = quantization_of(node.y), node.rules.hard_swish
    output_factor, output_shift = _short_multiplier(rule, fine_scale / np.float32(y.scale))
    gate_factor, gate_shift = _short_multiplier(rule, fine_scale / np.float32(3 / 32768))
    if output_shift > 0:
        raise InvalidValueError(f"scales: expected input / output below 128, got {scale_ratio(node)}")

    def table(shifted: Callable[[Array, int], Array], product_rounding: Rounding) -> Array:
        # The gate is x / 3 in Q0.15, saturated, then mapped from -1..1 to 0..1.
        gate = np.clip(fine << min(max(gate_shift - 1, 0), 16), *type_range(INT16))
        gate = shift_right(gate * gate_factor, 15, rule.rounding)
        gate = np.clip(gate * 2, *type_range(INT16)) if gate_shift > 0 else shifted(gate, -gate_shift)
        product = ((gate + 2**15) >> 1) * shift_right(fine * output_factor, 15, rule.rounding)
        steps = shifted(shift_right(product, 15, product_rounding), -output_shift) + y.zero_point
        return saturate(steps.astype(INT16), node.y.dtype)

    scalar, width = table(_shift_int16, "truncate"), node.rules.hard_swish_width
    vector = table(partial(shift_right, rounding="half-up"), "floor") if width > 1 else scalar
    finish_tables(node, vector, scalar, width)


def _shift_int16(values: Array, shift: int) -> Array:
    """Rounds half away. From 16 bits on, the runtimes' rounding mask overflows and leaves only the sign."""
    return shift_right(values, shift, "half-away") if shift < 16 else np.where(values < 0, -1, 1)


def _short_multiplier(rule: Rescale, real: np.float32) -> tuple[int, int]:
    requantizer = Requantizer.of(rule, real, 0, INT16)
    return int(requantizer.fixed_point()[1][0]), int(requantizer.shifts[0])
