"""Arithmetic and comparisons on two or more tensors that broadcast."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import broadcast_shape, equal, expect, fma, where
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BOOL, every_value
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.frontend.onnx.call import MANY, MICROSOFT, Call, operator
from qconv.frontend.onnx.context import Coded, Step, Target, Value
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


def _numbers(call: Call) -> list[Tensor]:
    inputs = call.inputs()
    if booleans := [x.name for x in inputs if x.dtype == BOOL]:
        raise InvalidTypeError(f"{booleans[0]!r}: expected numbers, got bool")
    return inputs


@operator(*_ARITHMETIC, inputs=2)
def _arithmetic(call: Call) -> Value:
    if call.kind == "Add" and (operands := _gemm_operands(call)):
        return call.instead("Gemm", operands)
    step = call.map(_ARITHMETIC[call.kind], *_numbers(call))
    a, b = call.coded(0), call.coded(1)
    if a and b and call.kind in ("Add", "Mul"):
        return replace(step, shortcut=call.context.fusion([a, b], lambda target: _integer(call, a, b, target)))
    return step


def _gemm_operands(call: Call) -> tuple[str, ...] | None:
    """The runtime joins a product of two matrices and the bias that follows it."""
    context = call.context
    for product, bias in (call.node.inputs, call.node.inputs[::-1]) if context.rules.optimizes else ():
        writer = context.writer(product)
        if writer and writer.kind == "MatMul" and len(context.readers(product)) == 1 and bias not in ("", product):
            shape = context.tensor(product).shape
            suited = (shape, shape[1:], (1, *shape[1:])) if len(shape) == 2 else (shape[-1:],)
            if len(shape) >= len(context.shape(writer.inputs[1])) == 2 and context.shape(bias) in suited:
                return (*writer.inputs, bias)
    return None


@operator(MICROSOFT + "QLinearAdd", MICROSOFT + "QLinearMul", inputs=(7, 8))
def _qlinear(call: Call) -> Value:
    a, b = call.operand(0), call.operand(3)
    return replace(_integer(call, a, b, call.target(6, a.codes.dtype)), fidelity=call.microsoft_fidelity)


def _integer(call: Call, a: Coded, b: Coded, target: Target) -> Step:
    expect(b.codes, (a.codes.dtype,))
    step = replace((_add if call.kind.endswith("Add") else _mul)(call, a, b, target), quantization=target.quantization)
    varying = [x for x in step.inputs if x.data is None or x.size != 1]
    if (
        len(step.inputs) == 2
        and len(varying) == 1
        and varying[0].shape == broadcast_shape(*(x.shape for x in step.inputs))
    ):
        operands = (every_value(x.dtype) if x is varying[0] else np.reshape(x.data, ()) for x in step.inputs)  # type: ignore[arg-type]
        return replace(step, op=Map(tabulated, table=run_op(step.op, *operands)), inputs=varying)
    return step


def _mul(call: Call, a: Coded, b: Coded, target: Target) -> Step:
    rule = replace(call.context.rules.mul_rescale, product=call.context.rules.mul)
    multiplier = rule.real_multipliers(a.scale, b.scale, target.scale)
    requantizer = Requantizer.of(rule, multiplier, target.zero_point, target.dtype)
    return Step(Map(mul, zero_points=(a.zero_point, b.zero_point), requantizer=requantizer), [a.codes, b.codes])


def _add(call: Call, a: Coded, b: Coded, target: Target) -> Step:
    if _is_scalar_in_inner_loop(call, a.codes, b.codes):
        a, b = b, a
    ratios = (a.scale / target.scale, b.scale / target.scale)
    if not np.isfinite(ratios).all():
        raise InvalidValueError(f"scales: expected finite ratios to the output scale, got {list(map(float, ratios))}")
    if call.context.rules.add == "float":
        offset = target.zero_point - fma(ratios[0], a.zero_point, ratios[1] * b.zero_point)
        op = Map(float_add, ratios=(float(ratios[0]), float(ratios[1])), offset=float(offset), dtype=target.dtype)
        return Step(op, [a.codes, b.codes])
    shift = 22 - math.frexp(max(ratios))[1]
    factors = (round(math.ldexp(ratios[0], shift)), round(math.ldexp(ratios[1], shift)))
    if min(ratios) >= 2**-14 and max(ratios) < 256 and shift <= 31 and max(factors) < 2**22:
        requantizer = Requantizer.of(call.context.rules.fixed_point_add, 2.0**-shift, target.zero_point, target.dtype)
        weighted = Map(weighted_add, zero_points=(a.zero_point, b.zero_point), factors=factors, requantizer=requantizer)
        return Step(weighted, [a.codes, b.codes])
    steps = call.map(
        elementwise.add,
        call.map(elementwise.divide, call.map(elementwise.add, a, b), float(target.scale)),
        target.zero_point,
    )
    return call.apply(Target(Quantization.of(1), target.dtype).quantize, steps)


def _is_scalar_in_inner_loop(call: Call, a: Tensor, b: Tensor) -> bool:
    """Whether `a` is broadcast along the innermost axis that has more than one index in the runtime's layout."""
    rank = len(broadcast_shape(a.shape, b.shape))
    sizes = list(zip(*((1,) * (rank - len(x.shape)) + x.shape for x in (a, b)), strict=True))
    if rank > 2 and not call.context.channels_last.isdisjoint(call.node.inputs):
        sizes.append(sizes.pop(1))
    return next((first == 1 for first, second in reversed(sizes) if max(first, second) > 1), True)


@operator(*_VARIADIC, inputs=(1, MANY))
def _variadic(call: Call) -> Value:
    inputs: list[Value] = list(_numbers(call))
    return reduce(lambda total, x: call.map(_VARIADIC[call.kind], total, x), inputs)


@operator("Mean", inputs=(1, MANY))
def _mean(call: Call) -> Value:
    call.real()
    return call.map(elementwise.multiply, call.instead("Sum", call.node.inputs), 1 / len(call.node.inputs))


@operator("Pow", inputs=2)
def _pow(call: Call) -> Value:
    base, exponent = _numbers(call)
    if exponent.data is not None and not exponent.shape and (formula := _SMALL_POWERS.get(exponent.data.item())):
        return call.map(formula, base, fidelity="inexact")
    return call.map(
        elementwise.power, base, Step(Map(elementwise.convert, dtype=base.dtype), [exponent]), fidelity="inexact"
    )


@operator("Mod", inputs=2)
def _mod(call: Call) -> Value:
    return call.map(elementwise.fmod if call.flag("fmod") else elementwise.remainder, *_numbers(call))


@operator(*_LOGIC, inputs=2)
def _logic(call: Call) -> Value:
    return call.map(_LOGIC[call.kind], *call.inputs())


@operator("Not")
def _not(call: Call) -> Value:
    return call.map(elementwise.logical_not, call.input())


@operator(*_COMPARISONS, inputs=2)
def _compare(call: Call) -> Value:
    return Step(Map(_COMPARISONS[call.kind]), call.inputs())


@operator("Where", inputs=3)
def _where(call: Call) -> Value:
    return Step(Map(where), call.inputs())


@operator(MICROSOFT + "QLinearWhere", inputs=9)
def _qlinear_where(call: Call) -> Value:
    a, b = call.operand(1), call.operand(4)
    target = call.target(7, a.codes.dtype)
    sides = [call.context.quantized(call.emit(x), target, grouped=False) for x in (a, b)]
    return Step(Map(where), [call.input(0), *sides], call.microsoft_fidelity, target.quantization)
