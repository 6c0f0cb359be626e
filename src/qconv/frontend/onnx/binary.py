"""Arithmetic and comparisons on two or more tensors that broadcast."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import broadcast_shape, equal, expect, fma, where
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BOOL, FLOAT64, every_value
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.frontend.node import MANY
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.map import Map
from qconv.graph.quantized import float_add, mul, tabulated, weighted_add
from qconv.graph.tensor import Quantization, Tensor
from qconv.reference import run_op

_ARITHMETIC = {
    "Add": elementwise.add,
    "Sub": elementwise.subtract,
    "Mul": elementwise.multiply,
    "Div": elementwise.divide,
}
_VARIADIC = {"Sum": elementwise.add, "Min": elementwise.smaller, "Max": elementwise.larger}
_SMALL_POWERS = {2: elementwise.square, 3: elementwise.cube}
_LOGIC = {"And": elementwise.both, "Or": elementwise.either, "Xor": elementwise.just_one}
_COMPARISONS = {
    "Equal": equal,
    "Less": elementwise.less,
    "LessOrEqual": elementwise.less_or_equal,
    "Greater": elementwise.greater,
    "GreaterOrEqual": elementwise.greater_or_equal,
}
ELEMENTWISE = {*_ARITHMETIC, *_VARIADIC, *_LOGIC, *_COMPARISONS, "Mean", "Pow", "Mod", "Not", "Where"}


def _numbers(node: OnnxNode) -> list[Tensor]:
    inputs = node.inputs()
    if booleans := [x.name for x in inputs if x.dtype == BOOL]:
        raise InvalidTypeError(f"{booleans[0]!r}: expected numbers, got bool")
    return inputs


@lowers(*_ARITHMETIC, inputs=2)
def _arithmetic(node: OnnxNode) -> Outcome:
    return node.map(_ARITHMETIC[node.kind], *_numbers(node))


@lowers(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul", inputs=(7, 8), constants=(1, 2, 4, 5, 6, 7))
def _qlinear(node: OnnxNode) -> Outcome:
    a, b = node.operand(0), node.operand(3)
    return replace(_integer(node, a, b, node.encoding(6, a.codes.dtype)), fidelity=node.microsoft_fidelity)


def _integer(node: OnnxNode, a: Quantized, b: Quantized, encoding: Encoding) -> Pending:
    expect(b.codes, (a.codes.dtype,))
    y = (_add if node.kind.endswith("Add") else _mul)(node, a, b, encoding)
    scalars = [x.data.reshape(()) if x.data is not None and x.size == 1 else None for x in y.inputs]
    varying = [x for x, scalar in zip(y.inputs, scalars, strict=True) if scalar is None]
    if len(scalars) == 2 and [x.shape for x in varying] == [broadcast_shape(*(x.shape for x in y.inputs))]:
        operands = (every_value(varying[0].dtype) if scalar is None else scalar for scalar in scalars)
        y = replace(y, op=Map(tabulated, table=run_op(y.op, *operands)), inputs=varying)
    return replace(y, quantization=encoding.quantization)


def _mul(node: OnnxNode, a: Quantized, b: Quantized, encoding: Encoding) -> Pending:
    rule = replace(node.rules.mul_rescale, product=node.rules.mul)
    multiplier = rule.real_multipliers(a.scale, b.scale, encoding.scale)
    requantizer = Requantizer.of(rule, multiplier, encoding.zero_point, encoding.dtype)
    return Pending(Map(mul, zero_points=(a.zero_point, b.zero_point), requantizer=requantizer), [a.codes, b.codes])


def _add(node: OnnxNode, a: Quantized, b: Quantized, encoding: Encoding) -> Pending:
    if _is_scalar_in_inner_loop(node, a.codes, b.codes):
        a, b = b, a
    ratios = (a.scale / encoding.scale, b.scale / encoding.scale)
    if not np.isfinite(ratios).all():
        raise InvalidValueError(f"scales: expected finite ratios to the output scale, got {list(map(float, ratios))}")
    if node.rules.add == "float":
        offset = encoding.zero_point - fma(ratios[0], a.zero_point, ratios[1] * b.zero_point)
        op = Map(float_add, ratios=(float(ratios[0]), float(ratios[1])), offset=float(offset), dtype=encoding.dtype)
        return Pending(op, [a.codes, b.codes])
    shift = 22 - math.frexp(max(ratios))[1]
    factors = (round(math.ldexp(ratios[0], shift)), round(math.ldexp(ratios[1], shift)))
    if min(ratios) >= 2**-14 and max(ratios) < 256 and shift <= 31 and max(factors) < 2**22:
        requantizer = Requantizer.of(node.rules.fixed_point_add, 2.0**-shift, encoding.zero_point, encoding.dtype)
        weighted = Map(weighted_add, zero_points=(a.zero_point, b.zero_point), factors=factors, requantizer=requantizer)
        return Pending(weighted, [a.codes, b.codes])
    steps = node.map(
        elementwise.add,
        node.map(elementwise.divide, node.map(elementwise.add, a, b), float(encoding.scale)),
        encoding.zero_point,
    )
    return node.apply(Encoding(Quantization.of(1), encoding.dtype).quantize, steps)


def _is_scalar_in_inner_loop(node: OnnxNode, a: Tensor, b: Tensor) -> bool:
    """Whether `a` is broadcast along the innermost axis that has more than one index in the runtime's layout."""
    rank = len(broadcast_shape(a.shape, b.shape))
    sizes = list(zip(*((1,) * (rank - len(x.shape)) + x.shape for x in (a, b)), strict=True))
    if a.size not in (1, math.prod(map(max, sizes))) and len(layout := node.layout or ()) == rank:
        sizes = [sizes[axis] for axis in layout]
    return next((first == 1 for first, second in reversed(sizes) if max(first, second) > 1), True)


@lowers(*_VARIADIC, inputs=(1, MANY))
def _variadic(node: OnnxNode) -> Outcome:
    inputs: list[Outcome] = list(_numbers(node))
    return reduce(lambda total, x: node.map(_VARIADIC[node.kind], total, x), inputs)


@lowers("Mean", inputs=(1, MANY))
def _mean(node: OnnxNode) -> Outcome:
    node.real()
    total, count = node.instead("Sum", node.origin.inputs), len(node.origin.inputs)
    if node.rules.floats == "numpy":
        return node.map(elementwise.divide, total, count)
    return node.map(elementwise.multiply, total, 1 / count)


@lowers("Pow", inputs=2)
def _pow(node: OnnxNode) -> Outcome:
    base, exponent = _numbers(node)
    is_single = exponent.size == 1 and len(exponent.shape) <= len(base.shape)
    if exponent.data is not None and is_single and (formula := _SMALL_POWERS.get(exponent.data.item())):
        return node.map(formula, base, fidelity="inexact")
    dtype = FLOAT64 if base.dtype.kind != "f" and (exponent.dtype.kind == "f" or node.is_onnxruntime) else base.dtype
    operands = (node.apply(Map(elementwise.convert, dtype=dtype), x) for x in (base, exponent))
    power = node.map(elementwise.power, *operands, fidelity="inexact")
    return node.apply(Map(elementwise.convert, dtype=base.dtype), power, fidelity="inexact")


@lowers("Mod", inputs=2)
def _mod(node: OnnxNode) -> Outcome:
    return node.map(elementwise.fmod if node.flag("fmod") else elementwise.remainder, *_numbers(node))


@lowers(*_LOGIC, inputs=2)
def _logic(node: OnnxNode) -> Outcome:
    return node.map(_LOGIC[node.kind], *node.inputs())


@lowers("Not")
def _not(node: OnnxNode) -> Outcome:
    return node.map(elementwise.logical_not, node.input())


@lowers(*_COMPARISONS, inputs=2)
def _compare(node: OnnxNode) -> Outcome:
    return Pending(Map(_COMPARISONS[node.kind]), node.inputs())


@lowers("Where", inputs=3)
def _where(node: OnnxNode) -> Outcome:
    return Pending(Map(where), node.inputs())


@lowers(MICROSOFT + "QLinearWhere", inputs=9, constants=(2, 3, 5, 6, 7, 8))
def _qlinear_where(node: OnnxNode) -> Outcome:
    a, b = node.operand(1), node.operand(4)
    encoding = node.encoding(7, a.codes.dtype)
    sides = [node.emit(node.tensors.quantize(node.emit(x), encoding)) for x in (a, b)]
    return Pending(Map(where), [node.input(0), *sides], node.microsoft_fidelity, encoding.quantization)
