"""The tables of LOGISTIC and TANH."""

import math

import numpy as np

from qconv.arithmetic import fixed_point, functions
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rounding import shift_right
from qconv.arithmetic.types import INT8, INT16, INT32, INT64, Array, type_range
from qconv.frontend.tflite.node import TfliteNode, quantization_of
from qconv.frontend.tflite.tables import centered_values, finish_quantized, finish_table, real_values
from qconv.graph.ops.map import Map
from qconv.reference import run_op

# The knots of the runtimes' int16 logistic that lie one above the rounded curve, to centre the error of their chords.
_RAISED_KNOTS = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41, 43, 44, 45, 46,
    49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
)  # fmt: skip


def sigmoid(node: TfliteNode, op: Map) -> None:
    is_tanh, method = node.kind == "TANH", node.rules.sigmoid
    values, scale = centered_values(node), quantization_of(node.x).scale
    if node.x.dtype == INT16:
        finish_table(node, _int16_sigmoid(values, scale, is_tanh, node.rules.polynomial_int16_sigmoid))
    elif method == "fixed-point" and node.x.dtype == INT8:
        finish_table(node, _fixed_point_sigmoid(node.rules.sigmoid_input, values, scale, is_tanh))
    elif is_tanh or method == "float64":
        finish_quantized(node, run_op(op, real_values(node)))
    else:
        finish_quantized(node, 1 / (1 + functions.exp(-real_values(node))))


def _fixed_point_sigmoid(rule: Rescale, values: Array, scale: float, is_tanh: bool) -> Array:
    """The output's scale is taken to be the standard one, whatever the file says."""
    to_q4 = Requantizer.of(rule, scale * 2.0**27, 0, INT32)
    radius, a = fixed_point.input_radius(4, int(to_q4.shifts[0])), to_q4.apply(values).astype(INT64)
    if is_tanh:
        inside = shift_right(fixed_point.tanh(a, 4), 24, "half-away")
    else:
        inside = shift_right(fixed_point.logistic(a, 4), 23, "half-away") - 128
    return np.select([values <= -radius, values >= radius], [-128, 127], inside)


def _int16_sigmoid(values: Array, scale: float, is_tanh: bool, has_polynomial: bool) -> Array:
    """The result is Q0.15. An input scale near 2**-12, or 2**-11 for tanh, counts as exactly that."""
    exponent = round(math.log2(scale))
    if abs(math.log2(scale) - exponent) >= 1e-3 or exponent not in ((-12, -11) if is_tanh else (-12,)):
        return interpolated_sigmoid(values, scale, is_tanh)
    if not has_polynomial:
        return interpolated_sigmoid(values, 2.0**exponent, is_tanh)
    function = fixed_point.tanh if is_tanh else fixed_point.logistic
    return function(np.clip(values << (exponent + 12), *type_range(INT16)), 3, bits=15)


def interpolated_sigmoid(values: Array, scale: float, is_tanh: bool) -> Array:
    """Chords between the knots of the logistic curve, whose upper half also gives tanh."""
    shift = next((shift for shift in range(31) if scale * 3 * 4096 * 2**shift > 32767 / 2), 31)
    a = shift_right(values * int(min(scale * 3 * 4096 * 2**shift, 2**31)), shift, "half-up")
    bits = 8 if is_tanh else 9
    knot, offset = np.minimum(np.abs(a) >> bits, 255), np.abs(a) & ((1 << bits) - 1)
    knots = np.rint(65536 / (1 + functions.exp(-np.arange(257) / 24))).astype(INT64)
    knots[list(_RAISED_KNOTS)] += 1
    upper = (knots[knot] << bits) + offset * np.diff(knots)[knot]
    if is_tanh:
        return np.sign(a) * shift_right(np.where(knot < 255, upper, 0xFFFF << 8) - 2**23, 8, "half-up")
    upper = shift_right(np.where(knot < 255, upper, 0x7FFF << 10), 10, "half-up")
    return np.where(a >= 0, upper, 2**15 - upper)
