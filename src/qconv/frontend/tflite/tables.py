"""Helpers for operators that become a table with an entry for every input value."""

import numpy as np

from qconv.arithmetic.contraction import multiply_add
from qconv.arithmetic.expr import saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import Array, DType, type_range
from qconv.frontend.tflite.node import TfliteNode, quantization_of
from qconv.graph.ops.map import Map
from qconv.graph.quantized import tabulated


def all_values(dtype: DType) -> Array:
    low, high = type_range(dtype)
    return np.arange(low, high + 1, dtype=np.int64)


def centered_values(node: TfliteNode) -> Array:
    """Every value of the input, less its zero point."""
    zero_point = quantization_of(node.x).zero_point
    return all_values(node.x.dtype) - zero_point


def finish_table(node: TfliteNode, table: Array) -> None:
    quantization_of(node.y)
    node.finish(Map(tabulated, table=saturate(table, node.y.dtype)), node.x)


def times_q8(values: Array, factor: np.float32) -> Array:
    """`values` times a factor with eight fraction bits, rounded half up."""
    return (values * int(np.rint(factor * 256)) + 128) >> 8


def scale_ratio(node: TfliteNode) -> np.float32:
    """input scale / output scale in float32."""
    return np.float32(quantization_of(node.x).scale) / np.float32(quantization_of(node.y).scale)


def real_values(node: TfliteNode) -> Array:
    return centered_values(node).astype(np.float32) * np.float32(quantization_of(node.x).scale)


def finish_quantized(node: TfliteNode, real: Array) -> None:
    y = quantization_of(node.y)
    if node.rules.sigmoid == "float64":
        finish_table(node, delegated_steps(node, real))
    else:
        steps = real.astype(np.float32) * (np.float32(1) / np.float32(y.scale))
        finish_table(node, round_float(steps, "half-away") + y.zero_point)


def delegated_steps(node: TfliteNode, real: Array) -> Array:
    """How XNNPACK quantizes the entries of a table."""
    y, fused = quantization_of(node.y), node.rules.fuses_floats
    return np.rint(multiply_add(real.astype(np.float32), 1 / np.float32(y.scale), np.float32(y.zero_point), fused))


def finish_tables(node: TfliteNode, body: Array, tail: Array, vector_width: int) -> None:
    """`tail` serves the values past the last whole vector of the flat tensor. Both have the output's type."""
    if node.x.size % vector_width and (body != tail).any():
        node.finish(Map(tabulated, table=body, tail_table=tail, vector_width=vector_width), node.x)
    else:
        node.finish(Map(tabulated, table=body), node.x)
