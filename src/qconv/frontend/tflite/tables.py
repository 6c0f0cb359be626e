"""Helpers for operators that become a table with an entry for every input value."""

import numpy as np

from qconv.arithmetic.expr import saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import Array, DType, type_range
from qconv.frontend.tflite.step import Step, quantization_of
from qconv.graph.ops.map import Map
from qconv.graph.quantized import tabulated


def all_values(dtype: DType) -> Array:
    low, high = type_range(dtype)
    return np.arange(low, high + 1, dtype=np.int64)


def centered_values(step: Step) -> Array:
    """Every value of the input, less its zero point."""
    zero_point = quantization_of(step.x).zero_point
    return all_values(step.x.dtype) - zero_point


def finish_table(step: Step, table: Array) -> None:
    quantization_of(step.y)
    step.finish(Map(tabulated, table=saturate(table, step.y.dtype)), step.x)


def times_q8(values: Array, factor: np.float32) -> Array:
    """`values` times a factor with eight fraction bits, rounded half up."""
    return (values * int(np.rint(factor * 256)) + 128) >> 8


def scale_ratio(step: Step) -> np.float32:
    """input scale / output scale in float32."""
    return np.float32(quantization_of(step.x).scale) / np.float32(quantization_of(step.y).scale)


def real_values(step: Step) -> Array:
    return centered_values(step).astype(np.float32) * np.float32(quantization_of(step.x).scale)


def finish_quantized(step: Step, real: Array) -> None:
    y = quantization_of(step.y)
    steps = real.astype(np.float32) * (np.float32(1) / np.float32(y.scale))
    if step.rules.sigmoid == "float64":
        finish_table(step, np.rint(steps + np.float32(y.zero_point)))
    else:
        finish_table(step, round_float(steps, "half-away") + y.zero_point)
