"""Softmax. Its exponentials depend only on the distance from the row's maximum, so they are tables."""

import math
from collections.abc import Callable

import numpy as np

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import DOUBLE
from qconv.arithmetic.rounding import INT32_MAX, Array, round_float, saturate, type_range
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op
from qconv.graph.ops.reduction import FixedPointSoftmax, ReciprocalSoftmax
from qconv.graph.ops.tflite_only import FloatActivation, Int16Softmax
from qconv.graph.tensor import FLOAT32, INT16, INT32, INT64
from qconv.lower.tflite import fixed_point
from qconv.lower.tflite.step import Step, lowers, quantization_of


@lowers("SOFTMAX")
def _softmax(step: Step) -> None:
    if not 0 <= (beta := step.option("beta", 0.0)) < math.inf:
        raise InvalidValueError(f"beta: expected a finite number that is not negative, got {beta}")
    if step.x.dtype == FLOAT32:
        step.fidelity = "inexact"
        step.finish(FloatActivation("softmax", (beta,)), step.x)
        return
    scale, y, dtype = quantization_of(step.x).scale, quantization_of(step.y), step.y.dtype
    op: Op
    if step.x.dtype == INT16:
        op = _int16_softmax(scale * beta)
    elif step.rules.softmax == "float":
        exponentials = fixed_point.exp32(-np.float32(scale) * np.float32(beta) * np.arange(256, dtype=np.float32))
        op = ReciprocalSoftmax(exponentials=exponentials, zero_point=y.zero_point, dtype=dtype, scale=y.scale)
    else:
        exponentials = _fixed_point_exponentials(scale * beta)
        op = FixedPointSoftmax(exponentials=exponentials, zero_point=type_range(dtype)[0], dtype=dtype)
    step.finish(op, step.x)


def _fixed_point_exponentials(scale: float) -> Array:
    to_q5 = Requantizer.of(DOUBLE, min(scale * 2.0**26, INT32_MAX), 0, INT32)
    distances = np.arange(256)
    inside = distances <= fixed_point.input_radius(5, int(to_q5.shifts[0]))
    return (inside * fixed_point.exp_of_negative(to_q5.apply(-distances * inside).astype(INT64), 5)).astype(INT32)


def _int16_softmax(scale: float) -> Int16Softmax:
    """The exponential covers -10 to 0, and the reciprocal 1 / (1 + u) covers 0 to 1."""
    exponentials = _interpolated(fixed_point.exp32, np.float32(10) / np.float32(65535), 32767)
    reciprocals = _interpolated(lambda u: 1 / (1 + u), np.float32(1) / np.float32(65535), -32768)
    scaled = Requantizer.of(DOUBLE, scale / (10 / 65535), 0, INT32).apply(-np.arange(65536)).astype(INT64)
    return Int16Softmax(exponentials=exponentials[np.clip(scaled + 65535, 0, 65535)], reciprocals=reciprocals)


def _interpolated(function: Callable[[Array], Array], scale: np.float32, zero_point: int) -> Array:
    """`function` in Q0.15 at every int16, by 512 chords. Each is moved by half of its error at the midpoint."""
    low, high = (scale * np.float32(end - zero_point) for end in type_range(INT16))
    output_scale = np.float32(2) / np.float32(65535)
    gain = np.float32(65536) / (output_scale * np.float32(32767) - output_scale * np.float32(-32768))
    step = (high - low) / np.float32(512)
    starts = low + np.arange(513, dtype=np.float32) * step
    exact = function(starts) * gain
    knots = round_float(exact[:-1], "half-away")
    midpoints = round_float(function(starts[:-1] + step / 2) * gain, "half-away")
    errors = round_float((exact[1:] + knots) / 2, "half-away") - midpoints
    last = round_float(function(np.array([high])) * gain, "half-away")
    table = saturate(np.concatenate([knots - round_float(errors / 2, "half-away"), last]), INT16).astype(INT64)
    chord, offset = np.divmod(np.arange(65536), 128)
    return (table[chord] + ((np.diff(table)[chord] * offset + 64) >> 7)).astype(INT16)
