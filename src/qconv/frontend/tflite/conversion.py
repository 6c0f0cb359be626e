"""Changes of type and of scale."""

from qconv.arithmetic import elementwise
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32
from qconv.errors import InvalidValueError
from qconv.frontend.tflite.step import Step, body_and_tail, lowers, quantization_of
from qconv.frontend.tflite.tables import centered_values, finish_table, scale_ratio, times_q8
from qconv.graph.ops.map import Map
from qconv.graph.quantized import dequantize, quantize, tabulated


@lowers("QUANTIZE")
def _quantize(step: Step) -> None:
    step.uses(f"{step.x.dtype} to {step.y.dtype}")
    if step.x.dtype != FLOAT32:
        _requantize(step)
        return
    rules = step.rules
    op = Map(
        quantize,
        quantization=quantization_of(step.y),
        dtype=step.y.dtype,
        rounding=rules.quantize_rounding,
        by_reciprocal=rules.quantize_by_reciprocal,
        vector_width=rules.conversion_width,
    )
    step.finish(op, step.x)


def _requantize(step: Step) -> None:
    values, y = centered_values(step), quantization_of(step.y)
    on_bytes = step.x.dtype in BYTE_TYPES and step.y.dtype in BYTE_TYPES
    rule = step.rules.requantize if on_bytes else step.rules.requantize_wide
    if rule is None:
        finish_table(step, times_q8(values, scale_ratio(step)) + y.zero_point)
        return
    real = quantization_of(step.x).scale / y.scale
    table, tail = (part.apply(values) for part in body_and_tail(step.requantizer(rule, real)))
    has_tail = step.x.size % rule.vector_width and (table != tail).any()
    lookup = (
        Map(tabulated, table=table, tail_table=tail, vector_width=rule.vector_width)
        if has_tail
        else Map(tabulated, table=table)
    )
    step.finish(lookup, step.x)


@lowers("DEQUANTIZE")
def _dequantize(step: Step) -> None:
    x = step.x
    if x.dtype.kind == "f":
        step.finish(Map(elementwise.convert, dtype=FLOAT32), x)
        return
    if x.quantization is None:
        raise InvalidValueError(f"{x.name!r}: expected a scale, got none")
    width = step.rules.conversion_width if x.quantization.per_tensor else 1
    step.finish(Map(dequantize, quantization=x.quantization, vector_width=width), x)


@lowers("CAST")
def _cast(step: Step) -> None:
    step.finish(Map(elementwise.convert, dtype=step.y.dtype), step.x)
