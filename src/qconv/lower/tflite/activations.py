"""Operators with one input. On quantized values each is a table."""

import math

import numpy as np

from qconv.arithmetic.activation import ACTIVATIONS, activation_bounds
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import DOUBLE, SHORT, split_multipliers
from qconv.arithmetic.rounding import Array, round_float, shift_right, type_range
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import expect_dtype
from qconv.graph.ops.general import Ufunc
from qconv.graph.ops.tflite_only import FloatActivation
from qconv.graph.tensor import BYTE_TYPES, FLOAT32, INT8, INT16, INT32, INT64
from qconv.lower.tflite import fixed_point
from qconv.lower.tflite.step import Step, lowers, quantization_of
from qconv.lower.tflite.tables import all_values, centered_values, finish_table, scale_ratio, times_q8
from qconv.reference import run_op

_EXACT_FUNCTIONS = {
    "ABS": "absolute",
    "CEIL": "ceil",
    "FLOOR": "floor",
    "NEG": "negative",
    "ROUND": "rint",
    "SQRT": "sqrt",
    "SQUARE": "square",
}
# The knots of the runtimes' int16 logistic that lie one above the rounded curve, to centre the error of their chords.
_RAISED_KNOTS = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43, 44, 45, 46,
    49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
)  # fmt: skip


@lowers(*_EXACT_FUNCTIONS)
def _plain_function(step: Step) -> None:
    if step.node.kind == "ABS" and step.x.quantization:
        ratio = float(scale_ratio(step))
        finish_table(step, step.requantizer(DOUBLE, ratio).apply(np.abs(centered_values(step))))
        return
    expect_dtype(step.x, (FLOAT32, INT32, INT64) if step.node.kind in ("ABS", "NEG") else (FLOAT32,))
    if step.node.kind == "SQRT" and not step.rules.exact_square_root:
        step.fidelity = "inexact"
    step.finish(Ufunc(_EXACT_FUNCTIONS[step.node.kind]), step.x)


@lowers("ELU", "EXP", "GELU", "LOG", "RSQRT")
def _smooth_function(step: Step) -> None:
    op = FloatActivation("gelu_by_tanh" if step.option("approximate") else step.node.kind.lower())
    if step.x.dtype == FLOAT32 or step.node.kind in ("LOG", "RSQRT"):
        step.fidelity = "inexact"
        step.finish(op, step.x)
        return
    expect_dtype(step.x, BYTE_TYPES)
    _finish_quantized(step, run_op(op, _real_values(step)))


def _real_values(step: Step) -> Array:
    return centered_values(step).astype(np.float32) * np.float32(quantization_of(step.x).scale)


def _finish_quantized(step: Step, real: Array) -> None:
    y = quantization_of(step.y)
    steps = real.astype(np.float32) * (np.float32(1) / np.float32(y.scale))
    if step.rules.sigmoid == "float64":
        finish_table(step, np.rint(steps + np.float32(y.zero_point)))
    else:
        finish_table(step, round_float(steps, "half-away") + y.zero_point)


@lowers("RELU", "RELU6", "RELU_N1_TO_1")
def _relu(step: Step) -> None:
    activation = step.node.kind.lower()
    if step.x.dtype == FLOAT32:
        step.finish(FloatActivation("clip", ACTIVATIONS[activation]), step.x)
        return
    x, y = quantization_of(step.x), quantization_of(step.y)
    if activation == "relu6" and not step.rules.relu6_rescales:
        bounds = activation_bounds(activation, x.scale, x.zero_point, step.x.dtype, "half-away")
        finish_table(step, np.clip(all_values(step.x.dtype), *bounds))
    else:
        finish_table(step, step.requantizer(DOUBLE, x.scale / y.scale, activation).apply(centered_values(step)))


@lowers("LEAKY_RELU")
def _leaky_relu(step: Step) -> None:
    if not math.isfinite(alpha := step.option("alpha", 0.0)):
        raise InvalidValueError(f"alpha: expected a finite number, got {alpha}")
    if step.x.dtype == FLOAT32:
        step.finish(FloatActivation("leaky_relu", (alpha,)), step.x)
        return
    x, y, values = quantization_of(step.x), quantization_of(step.y), centered_values(step)
    if (rule := step.rules.leaky_relu) is None:
        above, below = times_q8(values, scale_ratio(step)), times_q8(values, scale_ratio(step) * np.float32(alpha))
    else:
        above, below = (
            Requantizer.of(rule, rule.real_multipliers(x.scale, slope, y.scale), 0, INT32).apply(values).astype(INT64)
            for slope in (1, abs(alpha))
        )
        below = -below if alpha < 0 else below
    finish_table(step, np.where(values >= 0, above, below) + y.zero_point)


@lowers("HARD_SWISH")
def _hard_swish(step: Step) -> None:
    if step.x.dtype == FLOAT32:
        step.fidelity = "inexact"
        step.finish(FloatActivation("hard_swish"), step.x)
        return
    expect_dtype(step.x, BYTE_TYPES)
    fine, fine_scale = centered_values(step) << 7, np.float32(quantization_of(step.x).scale) / np.float32(128)
    y = quantization_of(step.y)
    output_factor, output_shift = _short_multiplier(fine_scale / np.float32(y.scale))
    gate_factor, gate_shift = _short_multiplier(fine_scale / np.float32(3 / 32768))
    if output_shift > 0:
        raise InvalidValueError(f"scales: expected input / output below 128, got {scale_ratio(step)}")
    # The gate is x / 3 in Q0.15, saturated, then mapped from -1..1 to 0..1.
    gate = np.clip(fine << min(max(gate_shift - 1, 0), 16), *type_range(INT16))
    gate = shift_right(gate * gate_factor, 15, "half-up")
    gate = np.clip(gate * 2, *type_range(INT16)) if gate_shift > 0 else shift_right(gate, -gate_shift, "half-away")
    product = shift_right(((gate + 2**15) >> 1) * shift_right(fine * output_factor, 15, "half-up"), 15, "truncate")
    finish_table(step, (shift_right(product, -output_shift, "half-away") + y.zero_point).astype(INT16))


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    requantizer = Requantizer.of(SHORT, real, 0, INT16)
    return int(requantizer.fixed_point()[1][0]), int(requantizer.shifts[0])


@lowers("LOGISTIC", "TANH")
def _sigmoid(step: Step) -> None:
    if step.x.dtype == FLOAT32:
        step.fidelity = "inexact"
        step.finish(FloatActivation(step.node.kind.lower()), step.x)
        return
    is_tanh, method = step.node.kind == "TANH", step.rules.sigmoid
    values, scale = centered_values(step), quantization_of(step.x).scale
    if step.x.dtype == INT16:
        finish_table(step, _interpolated_sigmoid(values, scale, is_tanh))
    elif method == "fixed-point" and step.x.dtype == INT8:
        finish_table(step, _fixed_point_sigmoid(values, scale, is_tanh))
    elif is_tanh or method == "float64":
        _finish_quantized(step, run_op(FloatActivation(step.node.kind.lower()), _real_values(step)))
    else:
        _finish_quantized(step, 1 / (1 + fixed_point.exp32(-_real_values(step))))


def _fixed_point_sigmoid(values: Array, scale: float, is_tanh: bool) -> Array:
    """The output's scale is taken to be the standard one, whatever the file says."""
    radius = fixed_point.input_radius(4, int(split_multipliers(scale * 2.0**27)[1]))
    a = Requantizer.of(DOUBLE, scale * 2.0**27, 0, INT32).apply(values).astype(INT64)
    if is_tanh:
        inside = shift_right(fixed_point.tanh(a), 24, "half-away")
    else:
        inside = shift_right(fixed_point.logistic(a), 23, "half-away") - 128
    return np.select([values <= -radius, values >= radius], [-128, 127], inside)


def _interpolated_sigmoid(values: Array, scale: float, is_tanh: bool) -> Array:
    """Chords between the knots of the logistic curve, whose upper half also gives tanh. The result is Q0.15."""
    exponent = round(math.log2(scale))
    if abs(math.log2(scale) - exponent) < 1e-3 and exponent in ((-12, -11) if is_tanh else (-12,)):
        scale = 2.0**exponent
    shift = next((shift for shift in range(31) if scale * 3 * 4096 * 2**shift > 32767 / 2), 31)
    a = shift_right(values * int(min(scale * 3 * 4096 * 2**shift, 2**31)), shift, "half-up")
    bits = 8 if is_tanh else 9
    knot, offset = np.minimum(np.abs(a) >> bits, 255), np.abs(a) & ((1 << bits) - 1)
    knots = np.rint(65536 / (1 + np.exp(-np.arange(257) / 24))).astype(INT64)
    knots[list(_RAISED_KNOTS)] += 1
    upper = (knots[knot] << bits) + offset * np.diff(knots)[knot]
    if is_tanh:
        return np.sign(a) * shift_right(np.where(knot < 255, upper, 0xFFFF << 8) - 2**23, 8, "half-up")
    upper = shift_right(np.where(knot < 255, upper, 0x7FFF << 10), 10, "half-up")
    return np.where(a >= 0, upper, 2**15 - upper)
