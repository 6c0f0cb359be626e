"""Operators with one input. On quantized values each is a table."""

import math

import numpy as np

from qconv.arithmetic import elementwise, fixed_point, functions
from qconv.arithmetic.activation import activation_bounds
from qconv.arithmetic.expr import expect
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rounding import shift_right
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT16, INT32, INT64, Array, type_range
from qconv.errors import InvalidValueError
from qconv.frontend.tflite.step import QUANTIZED_TYPES, Step, clamp_of, lowers, quantization_of
from qconv.frontend.tflite.tables import (
    all_values,
    centered_values,
    finish_quantized,
    finish_table,
    real_values,
    scale_ratio,
    times_q8,
)
from qconv.graph.ops.map import Map
from qconv.reference import run_op

_EXACT_FUNCTIONS = {
    "ABS": Map(elementwise.absolute),
    "CEIL": Map(elementwise.ceiling),
    "FLOOR": Map(elementwise.rounded, rounding="floor"),
    "NEG": Map(elementwise.negative),
    "ROUND": Map(elementwise.rounded, rounding="half-even"),
    "SQRT": Map(elementwise.square_root),
    "SQUARE": Map(elementwise.square),
}
_SMOOTH_FUNCTIONS = {
    "ELU": Map(elementwise.elu),
    "EXP": Map(functions.exp),
    "GELU": Map(elementwise.exact_gelu),
    "LOG": Map(functions.log),
    "RSQRT": Map(elementwise.inverse_square_root),
}


@lowers(*_EXACT_FUNCTIONS)
def _plain_function(step: Step) -> None:
    if step.node.kind == "ABS" and step.x.dtype in QUANTIZED_TYPES:
        ratio = quantization_of(step.x).scale / quantization_of(step.y).scale
        finish_table(step, step.requantizer(step.rules.abs, ratio).apply(np.abs(centered_values(step))))
        return
    expect(step.x, (FLOAT32, INT32, INT64) if step.node.kind in ("ABS", "NEG") else (FLOAT32,))
    if step.node.kind == "SQRT" and not step.rules.exact_square_root:
        step.fidelity = "inexact"
    step.finish(_EXACT_FUNCTIONS[step.node.kind], step.x)


@lowers(*_SMOOTH_FUNCTIONS)
def _smooth_function(step: Step) -> None:
    op = Map(elementwise.exact_gelu_by_tanh) if step.option("approximate") else _SMOOTH_FUNCTIONS[step.node.kind]
    if step.x.dtype == FLOAT32:
        step.fidelity = "inexact"
        step.finish(op, step.x)
        return
    expect(step.x, BYTE_TYPES)
    if step.node.kind == "RSQRT":
        finish_table(step, _fixed_point_rsqrt(step))
    elif step.node.kind == "ELU" and step.rules.elu == "exp":
        real = real_values(step)
        finish_quantized(step, np.where(real < 0, functions.exp(real) - 1, real))
    else:
        finish_quantized(step, run_op(op, real_values(step)))


def _fixed_point_rsqrt(step: Step) -> Array:
    """The runtimes stop at a negative input. Here it counts as 0, which gives the largest output."""
    values = centered_values(step)
    multipliers, right = fixed_point.inverse_square_root(values)
    in_q20 = fixed_point.high_product(multipliers, 1 << (20 - right))
    real = 1 / float(np.sqrt(np.float32(quantization_of(step.x).scale)) * np.float32(quantization_of(step.y).scale))
    rescaled = step.requantizer(step.rules.rsqrt, real / 2**20).apply(in_q20)
    return np.where(values > 0, rescaled, type_range(step.y.dtype)[1])


@lowers("RELU", "RELU6", "RELU_N1_TO_1")
def _relu(step: Step) -> None:
    activation = step.node.kind.lower()
    if step.x.dtype == FLOAT32:
        step.finish(clamp_of(activation), step.x)
        return
    x, y = quantization_of(step.x), quantization_of(step.y)
    if activation == "relu6" and not step.rules.relu6_rescales:
        bounds = activation_bounds(activation, x.scale, x.zero_point, step.x.dtype, step.rules.relu6_bounds)
        finish_table(step, np.clip(all_values(step.x.dtype), *bounds))
    else:
        finish_table(
            step, step.requantizer(step.rules.relu, x.scale / y.scale, activation).apply(centered_values(step))
        )


@lowers("RELU_0_TO_1")
def _unit_relu(step: Step) -> None:
    if step.x.dtype == FLOAT32:
        step.finish(Map(elementwise.clamp, low=0, high=1), step.x)
        return
    x, y = quantization_of(step.x), quantization_of(step.y)
    rescaled = step.requantizer(step.rules.relu, x.scale / y.scale, "relu_n1_to_1").apply(centered_values(step))
    finish_table(step, np.maximum(rescaled, y.zero_point))


@lowers("LEAKY_RELU")
def _leaky_relu(step: Step) -> None:
    if not math.isfinite(alpha := step.option("alpha", 0.0)):
        raise InvalidValueError(f"alpha: expected a finite number, got {alpha}")
    if step.x.dtype == FLOAT32:
        step.finish(Map(elementwise.leaky_relu, slope=alpha), step.x)
        return
    x, y, values = quantization_of(step.x), quantization_of(step.y), centered_values(step)
    if (rule := step.rules.leaky_relu) is None:
        above, below = times_q8(values, scale_ratio(step)), times_q8(values, scale_ratio(step) * np.float32(alpha))
    else:
        sign = -1 if alpha < 0 and not (step.x.dtype == INT16 and step.rules.signed_int16_slope) else 1
        above, below = (
            Requantizer.of(rule, rule.real_multipliers(x.scale, slope, y.scale), 0, INT32).apply(values).astype(INT64)
            for slope in (1, sign * alpha)
        )
        below *= sign
    finish_table(step, np.where(values >= 0, above, below) + y.zero_point)


@lowers("HARD_SWISH")
def _hard_swish(step: Step) -> None:
    if step.x.dtype == FLOAT32:
        step.fidelity = "inexact"
        step.finish(Map(elementwise.hard_swish_by_division), step.x)
        return
    expect(step.x, BYTE_TYPES)
    fine, fine_scale = centered_values(step) << 7, np.float32(quantization_of(step.x).scale) / np.float32(128)
    y, rule = quantization_of(step.y), step.rules.hard_swish
    output_factor, output_shift = _short_multiplier(rule, fine_scale / np.float32(y.scale))
    gate_factor, gate_shift = _short_multiplier(rule, fine_scale / np.float32(3 / 32768))
    if output_shift > 0:
        raise InvalidValueError(f"scales: expected input / output below 128, got {scale_ratio(step)}")
    # The gate is x / 3 in Q0.15, saturated, then mapped from -1..1 to 0..1.
    gate = np.clip(fine << min(max(gate_shift - 1, 0), 16), *type_range(INT16))
    gate = shift_right(gate * gate_factor, 15, rule.rounding)
    gate = np.clip(gate * 2, *type_range(INT16)) if gate_shift > 0 else _shift_int16(gate, -gate_shift)
    product = shift_right(((gate + 2**15) >> 1) * shift_right(fine * output_factor, 15, rule.rounding), 15, "truncate")
    finish_table(step, (_shift_int16(product, -output_shift) + y.zero_point).astype(INT16))


def _shift_int16(values: Array, shift: int) -> Array:
    """Rounds half away. From 16 bits on, the runtimes' rounding mask overflows and leaves only the sign."""
    return shift_right(values, shift, "half-away") if shift < 16 else np.where(values < 0, -1, 1)


def _short_multiplier(rule: Rescale, real: np.float32) -> tuple[int, int]:
    requantizer = Requantizer.of(rule, real, 0, INT16)
    return int(requantizer.fixed_point()[1][0]), int(requantizer.shifts[0])
