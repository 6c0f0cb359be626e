"""Functions of one tensor. Between a dequantization and a quantization, any chain of them becomes a table."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qconv.arithmetic import elementwise, functions, mlas
from qconv.arithmetic.expr import Term
from qconv.arithmetic.types import BOOL, BYTE_TYPES, FLOAT32, every_value, type_range
from qconv.errors import InvalidTypeError
from qconv.frontend.onnx.call import MICROSOFT, Call, operator
from qconv.frontend.onnx.context import Step, Target, Value
from qconv.graph.ops.map import Map
from qconv.graph.quantized import tabulated
from qconv.graph.tensor import Tensor

_OF_ANY_NUMBER = {"Abs": Map(elementwise.absolute), "Neg": Map(elementwise.negative), "Sign": Map(elementwise.sign)}
_EXACT: dict[str, Callable[[Call], Map]] = {
    "Ceil": lambda call: Map(elementwise.ceiling),
    "Floor": lambda call: Map(elementwise.rounded, rounding="floor"),
    "HardSigmoid": lambda call: Map(
        elementwise.hard_sigmoid, slope=_alpha(call, 0.2), offset=call.attribute("beta", float, 0.5)
    ),
    "HardSwish": lambda call: Map(elementwise.hard_swish),
    "LeakyRelu": lambda call: Map(elementwise.leaky_relu, slope=_alpha(call, 0.01)),
    "Reciprocal": lambda call: Map(elementwise.reciprocal),
    "Round": lambda call: Map(elementwise.rounded, rounding="half-even"),
    "Softsign": lambda call: Map(elementwise.softsign),
    "Sqrt": lambda call: Map(elementwise.square_root),
    "ThresholdedRelu": lambda call: Map(elementwise.thresholded_relu, threshold=_alpha(call, 1.0)),
}
_EXACT_IN_MLAS: dict[str, Callable[[Call], Map]] = {
    "Sigmoid": lambda call: Map(_curves(call).logistic),
    "Swish": lambda call: Map(elementwise.swish, alpha=_alpha(call, 1.0), logistic=_curves(call).logistic),
    MICROSOFT + "QuickGelu": lambda call: Map(
        elementwise.swish, alpha=_alpha(call, 1.702), logistic=_curves(call).logistic
    ),
    "Tanh": lambda call: Map(_curves(call).tanh),
}
_INEXACT: dict[str, Callable[[Call], Map]] = {
    "Atan": lambda call: Map(functions.atan),
    "Celu": lambda call: Map(elementwise.celu, alpha=_alpha(call, 1.0)),
    "Cos": lambda call: Map(functions.cos),
    "Elu": lambda call: Map(elementwise.elu, alpha=_alpha(call, 1.0)),
    "Erf": lambda call: Map(_curves(call).erf),
    "Exp": lambda call: Map(functions.exp),
    "Gelu": lambda call: _gelu(call),
    MICROSOFT + "Gelu": lambda call: _gelu(call),
    "Log": lambda call: Map(functions.log),
    "Mish": lambda call: Map(elementwise.mish, tanh=_curves(call).tanh),
    "Selu": lambda call: Map(
        elementwise.selu, alpha=_alpha(call, 1.6732632), gamma=call.attribute("gamma", float, 1.050701)
    ),
    "Sin": lambda call: Map(functions.sin),
    "Softplus": lambda call: Map(functions.softplus),
    "Tan": lambda call: Map(functions.tan),
}
_FUNCTIONS = _EXACT | _EXACT_IN_MLAS | _INEXACT


class _Curves(NamedTuple):
    logistic: Callable[[Term], Term]
    tanh: Callable[[Term], Term]
    erf: Callable[[Term], Term]


def _curves(call: Call) -> _Curves:
    if call.context.rules.floats == "mlas":
        return _Curves(mlas.rational_logistic, mlas.rational_tanh, mlas.polynomial_erf)
    return _Curves(functions.logistic, functions.tanh, functions.erf)


def _alpha(call: Call, default: float) -> float:
    return call.attribute("alpha", float, default)


def _number(call: Call) -> Tensor:
    if (x := call.input()).dtype == BOOL:
        raise InvalidTypeError(f"{x.name!r}: expected numbers, got bool")
    return x


@operator(*_OF_ANY_NUMBER)
def _plain(call: Call) -> Value:
    return call.apply(_OF_ANY_NUMBER[call.kind], _number(call))


@operator("Cast")
def _cast(call: Call) -> Value:
    return Step(Map(elementwise.convert, dtype=call.attribute("to", np.dtype)), call.inputs())


@operator("CastLike", inputs=2)
def _cast_like(call: Call) -> Value:
    return Step(Map(elementwise.convert, dtype=call.input(1).dtype), [call.input(0)])


@operator("Relu")
def _relu(call: Call) -> Value:
    return _clamped(call, _number(call), 0, math.inf)


@operator("Clip", inputs=(1, 3))
def _clip(call: Call) -> Value:
    low, high = (
        call.scalar(index).item() if call.has(index) else call.attribute(name, float, default)
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    return _clamped(call, _number(call), low, high)


def _clamp_table(codes: Tensor, low: float, high: float) -> Step:
    table = np.minimum(np.maximum(every_value(codes.dtype), np.float64(low)), high).astype(codes.dtype)
    return Step(Map(tabulated, table=table), [codes], quantization=codes.quantization)


def _clamped(call: Call, x: Tensor, low: float, high: float) -> Step:
    if x.dtype in BYTE_TYPES:
        return _clamp_table(x, low, high)

    def shortcut(target: Target, grouped: bool) -> Step | Tensor | None:
        # Quantization keeps order, so the clamp can follow it. One that changes nothing does not break a group.
        bounds = tuple(target.codes([low, high]).tolist())
        idle = bounds == type_range(target.dtype)
        if call.context.is_tabulated(x) and not (idle and call.context.has_shortcut(x)):
            return None
        if idle:
            return call.context.quantize(x, target, grouped)
        return _clamp_table(call.context.quantized(x, target, grouped=False), *bounds)

    step = call.apply(Map(elementwise.clamp, low=low, high=high), x)
    return replace(step, shortcut=shortcut if x.dtype == FLOAT32 and low <= high else None)


def _gelu(call: Call) -> Map:
    if call.choice("approximate", "none", "tanh") == "tanh":
        return Map(elementwise.gelu_by_tanh, tanh=_curves(call).tanh)
    return Map(elementwise.gelu, erf=_curves(call).erf)


def _function_of(call: Call, kind: str, x: Tensor) -> Step:
    exact = kind in _EXACT or (kind in _EXACT_IN_MLAS and call.context.rules.floats == "mlas")
    return call.apply(_FUNCTIONS[kind](call), x, fidelity=None if exact else "inexact")


@operator(*_FUNCTIONS)
def _function(call: Call) -> Value:
    return _function_of(call, call.node.kind, call.real())


@operator("PRelu", inputs=2)
def _prelu(call: Call) -> Value:
    return call.map(elementwise.prelu, call.real(), call.input(1))


@operator(MICROSOFT + "QLinearSigmoid", MICROSOFT + "QLinearLeakyRelu", inputs=(4, 5))
def _qlinear_function(call: Call) -> Value:
    x = call.operand(0)
    y = _function_of(call, call.kind.removeprefix("QLinear"), call.emit(x))
    real = call.emit(replace(y, fidelity=y.fidelity or call.microsoft_fidelity))
    return call.context.quantize(real, call.target(3, x.codes.dtype), grouped=False)
