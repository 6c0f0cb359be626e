"""Changes of type and of scale."""

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import Term, cast
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT32
from qconv.errors import InvalidValueError
from qconv.frontend.tflite.node import QUANTIZED_TYPES, TfliteNode, body_and_tail, lowers, quantization_of
from qconv.frontend.tflite.tables import centered_values, finish_table, finish_tables, scale_ratio, times_q8
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.quantized import dequantize, quantize


@lowers("QUANTIZE")
def _quantize(node: TfliteNode) -> None:
    node.uses(f"{node.x.dtype} to {node.y.dtype}")
    if INT32 in (node.x.dtype, node.y.dtype):
        _requantize_int32(node)
        return
    if node.x.dtype != FLOAT32:
        _requantize(node)
        return
    rules = node.rules
    op = Map(
        quantize,
        quantization=quantization_of(node.y),
        dtype=node.y.dtype,
        rounding=rules.quantize_rounding,
        by_reciprocal=rules.quantize_by_reciprocal,
        vector_width=rules.conversion_width,
    )
    node.finish(op, node.x)


def _rescaled(x: Term, *, zero_point: int, requantizer: Requantizer) -> Term:
    return requantizer.apply(cast(x, INT32) - zero_point)


def _requantize_int32(node: TfliteNode) -> None:
    x, y = (quantization_of(tensor, (*QUANTIZED_TYPES, INT32)) for tensor in (node.x, node.y))
    requantizer = Requantizer.of(node.rules.requantize_wide, x.scale / y.scale, y.zero_point, node.y.dtype)
    node.finish(Map(_rescaled, zero_point=x.zero_point, requantizer=requantizer), node.x)


def _requantize(node: TfliteNode) -> None:
    values, y = centered_values(node), quantization_of(node.y)
    on_bytes = node.x.dtype in BYTE_TYPES and node.y.dtype in BYTE_TYPES
    rule = node.rules.requantize if on_bytes else node.rules.requantize_wide
    if rule is None:
        finish_table(node, times_q8(values, scale_ratio(node)) + y.zero_point)
        return
    real = quantization_of(node.x).scale / y.scale
    table, tail = (part.apply(values) for part in body_and_tail(node.requantizer(rule, real)))
    finish_tables(node, table, tail, rule.vector_width)


@lowers("DEQUANTIZE")
def _dequantize(node: TfliteNode) -> None:
    x = node.x
    if x.dtype.kind == "f":
        node.uses("float16")
        node.finish(Map(elementwise.convert, dtype=FLOAT32), x)
        return
    if x.quantization is None:
        raise InvalidValueError(f"{x.name!r}: expected a scale, got none")
    node.uses("per-channel", not x.quantization.per_tensor)
    width = node.rules.conversion_width if x.quantization.per_tensor else 1
    node.finish(Map(dequantize, quantization=x.quantization, vector_width=width, fused=node.rules.fuses_floats), x)


@lowers("CAST")
def _cast(node: TfliteNode) -> None:
    node.finish(Map(elementwise.convert, dtype=node.y.dtype), node.x)


@lowers("DENSIFY", constants=(0,))
def _densify(node: TfliteNode) -> None:
    """The reader has done the work."""
    node.finish(Reshape(node.x.shape), node.x)
