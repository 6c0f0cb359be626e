"""Operators with two inputs, which broadcast."""

import numpy as np

from qconv.arithmetic.activation import ACTIVATIONS
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import DOUBLE, SINGLE, Rescale
from qconv.graph.ops.base import expect_dtype
from qconv.graph.ops.elementwise import Mul, RescaledAdd, WeightedAdd
from qconv.graph.ops.general import Ufunc
from qconv.graph.ops.tflite_only import Divide, FloatActivation, PRelu
from qconv.graph.tensor import FLOAT32, INT16, INT32, INT64, Quantization
from qconv.lower.tflite.step import QUANTIZED_TYPES, Step, lowers, quantization_of

_PLAIN_TYPES = (FLOAT32, INT32, INT64)


def _quantizations(step: Step) -> tuple[Quantization, Quantization, Quantization]:
    return quantization_of(step.x), quantization_of(step.input(1)), quantization_of(step.y)


def _finish_plain(step: Step, op: Ufunc | Divide) -> None:
    """Arithmetic on floats or plain integers, with its fused activation."""
    expect_dtype(step.x, _PLAIN_TYPES)
    if step.activation == "none":
        step.finish(op, step.x, step.input(1))
    else:
        step.finish(FloatActivation("clip", ACTIVATIONS[step.activation]), step.inner(op, step.x, step.input(1)))


@lowers("ADD", "SUB", inputs=2)
def _add(step: Step) -> None:
    subtracts = step.node.kind == "SUB"
    if step.x.dtype not in QUANTIZED_TYPES:
        _finish_plain(step, Ufunc("subtract" if subtracts else "add"))
        return
    rule = step.rules.sub if subtracts else step.rules.add
    op = _weighted_add(step, subtracts) if rule is None else _rescaled_add(step, rule, subtracts)
    step.finish(op, step.x, step.input(1))


def _rescaled_add(step: Step, rule: Rescale, subtracts: bool) -> RescaledAdd:
    a, b, y = _quantizations(step)
    left_shift, common = 15 if step.x.dtype == INT16 else 20, 2 * max(a.scale, b.scale)
    first, second = (Requantizer.of(rule, rule.real_multipliers(x.scale, 1, common), 0, INT32) for x in (a, b))
    return RescaledAdd(
        zero_points=(a.zero_point, b.zero_point),
        left_shift=left_shift,
        rescales=(first, second),
        subtracts=subtracts,
        requantizer=step.requantizer(rule, rule.real_multipliers(common, 1, y.scale) / 2**left_shift),
    )


def _weighted_add(step: Step, subtracts: bool) -> WeightedAdd:
    a, b, y = _quantizations(step)
    ratios = np.array([a.scale, -b.scale if subtracts else b.scale], np.float32) / np.float32(y.scale)
    shift = 21 - int(np.frexp(np.abs(ratios).max())[1])
    first, second = np.rint(ratios.astype(np.float64) * 2.0**shift)
    return WeightedAdd(
        zero_points=(a.zero_point, b.zero_point),
        factors=(int(first), int(second)),
        requantizer=step.requantizer(SINGLE, 2.0**-shift),
    )


@lowers("MUL", inputs=2)
def _mul(step: Step) -> None:
    if step.x.dtype not in QUANTIZED_TYPES:
        _finish_plain(step, Ufunc("multiply"))
        return
    (a, b, y), rule = _quantizations(step), step.rules.mul
    requantizer = step.requantizer(rule, rule.real_multipliers(a.scale, b.scale, y.scale))
    step.finish(Mul(zero_points=(a.zero_point, b.zero_point), requantizer=requantizer), step.x, step.input(1))


@lowers("DIV", "FLOOR_DIV", "FLOOR_MOD", inputs=2)
def _divide(step: Step) -> None:
    kind = step.node.kind
    _finish_plain(step, Ufunc("remainder") if kind == "FLOOR_MOD" else Divide(floors=kind == "FLOOR_DIV"))


@lowers("MAXIMUM", "MINIMUM", inputs=2)
def _extreme(step: Step) -> None:
    step.finish(Ufunc(step.node.kind.lower()), step.x, step.input(1))


@lowers("PRELU", inputs=2)
def _prelu(step: Step) -> None:
    x, alpha, y = _quantizations(step)
    op = PRelu(
        zero_points=(x.zero_point, alpha.zero_point),
        above=step.requantizer(DOUBLE, x.scale / y.scale),
        below=step.requantizer(DOUBLE, x.scale * alpha.scale / y.scale),
    )
    step.finish(op, step.x, step.input(1))
