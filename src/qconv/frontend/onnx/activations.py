"""Functions of one tensor. Between a dequantization and a quantization, any chain of them becomes a table."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qconv.arithmetic import elementwise, functions
from qconv.arithmetic.types import BOOL, BYTE_TYPES, every_value
from qconv.errors import InvalidTypeError
from qconv.frontend.onnx import floats
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.map import Map
from qconv.graph.quantized import tabulated
from qconv.graph.tensor import Tensor

_OF_ANY_NUMBER = {"Abs": Map(elementwise.absolute), "Neg": Map(elementwise.negative), "Sign": Map(elementwise.sign)}
_EXACT: dict[str, Callable[[OnnxNode], Map]] = {
    "Ceil": lambda node: Map(elementwise.ceiling),
    "Floor": lambda node: Map(elementwise.rounded, rounding="floor"),
    "HardSigmoid": lambda node: Map(
        elementwise.hard_sigmoid, slope=_alpha(node, 0.2), offset=node.attribute("beta", float, 0.5)
    ),
    "HardSwish": lambda node: Map(elementwise.hard_swish),
    "LeakyRelu": lambda node: Map(elementwise.leaky_relu, slope=_alpha(node, 0.01)),
    "Reciprocal": lambda node: Map(elementwise.reciprocal),
    "Round": lambda node: Map(elementwise.rounded, rounding="half-even"),
    "Softsign": lambda node: Map(floats.library(node).softsign),
    "Sqrt": lambda node: Map(elementwise.square_root),
    "ThresholdedRelu": lambda node: Map(elementwise.thresholded_relu, threshold=_alpha(node, 1.0)),
}
_EXACT_IN_MLAS: dict[str, Callable[[OnnxNode], Map]] = {
    "Sigmoid": lambda node: Map(floats.library(node).logistic),
    "Swish": lambda node: Map(elementwise.swish, alpha=_alpha(node, 1.0), logistic=floats.library(node).swish_gate),
    MICROSOFT + "QuickGelu": lambda node: Map(
        elementwise.swish, alpha=_alpha(node, 1.702), logistic=floats.library(node).logistic
    ),
    "Tanh": lambda node: Map(floats.library(node).tanh),
}
_INEXACT: dict[str, Callable[[OnnxNode], Map]] = {
    "Atan": lambda node: Map(functions.atan),
    "Celu": lambda node: Map(elementwise.celu, alpha=_alpha(node, 1.0), expm1=floats.library(node).expm1),
    "Cos": lambda node: Map(floats.library(node).cos),
    "Elu": lambda node: Map(elementwise.elu, alpha=_alpha(node, 1.0), expm1=floats.library(node).expm1),
    "Erf": lambda node: Map(floats.library(node).erf),
    "Exp": lambda node: Map(floats.library(node).exp),
    "Gelu": lambda node: _gelu(node),
    MICROSOFT + "Gelu": lambda node: _gelu(node),
    "Log": lambda node: Map(floats.library(node).log),
    "Mish": lambda node: Map(elementwise.mish, tanh=floats.library(node).tanh, softplus=floats.library(node).softplus),
    "Selu": lambda node: Map(
        floats.library(node).selu,
        alpha=_alpha(node, 1.67326319217681884765625),
        gamma=node.attribute("gamma", float, 1.05070102214813232421875),
    ),
    "Sin": lambda node: Map(floats.library(node).sin),
    "Softplus": lambda node: Map(floats.library(node).softplus),
    "Tan": lambda node: Map(functions.tan),
}
_FUNCTIONS = _EXACT | _EXACT_IN_MLAS | _INEXACT
ELEMENTWISE = {*_FUNCTIONS, *_OF_ANY_NUMBER, "Cast", "Relu", "Clip", "PRelu"}


def _alpha(node: OnnxNode, default: float) -> float:
    return node.attribute("alpha", float, default)


def _number(node: OnnxNode) -> Tensor:
    if (x := node.input()).dtype == BOOL:
        raise InvalidTypeError(f"{x.name!r}: expected numbers, got bool")
    return x


@lowers(*_OF_ANY_NUMBER)
def _plain(node: OnnxNode) -> Outcome:
    return node.apply(_OF_ANY_NUMBER[node.kind], _number(node))


@lowers("Cast")
def _cast(node: OnnxNode) -> Outcome:
    return Pending(Map(elementwise.convert, dtype=node.attribute("to", np.dtype)), node.inputs())


@lowers("CastLike", inputs=2, unread=(1,))
def _cast_like(node: OnnxNode) -> Outcome:
    return Pending(Map(elementwise.convert, dtype=node.input(1).dtype), [node.input(0)])


@lowers("Relu")
def _relu(node: OnnxNode) -> Outcome:
    return _clamped(node, _number(node), 0, math.inf)


@lowers("Clip", inputs=(1, 3), constants=(1, 2))
def _clip(node: OnnxNode) -> Outcome:
    low, high = (
        node.scalar(index).item() if node.has(index) else node.attribute(name, float, default)
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    return _clamped(node, _number(node), low, high)


def _clamped(node: OnnxNode, x: Tensor, low: float, high: float) -> Pending:
    if x.dtype not in BYTE_TYPES:
        return node.apply(Map(elementwise.clamp, low=low, high=high), x)
    table = np.minimum(np.maximum(every_value(x.dtype), np.float64(low)), high).astype(x.dtype)
    return Pending(Map(tabulated, table=table), [x], quantization=x.quantization)


def _gelu(node: OnnxNode) -> Map:
    if node.choice("approximate", "none", "tanh") == "tanh":
        return floats.library(node).gelu_by_tanh
    return floats.library(node).gelu


def _function_of(node: OnnxNode, kind: str, x: Tensor) -> Pending:
    exact = kind in _EXACT or (kind in _EXACT_IN_MLAS and node.rules.floats == "mlas")
    return node.apply(_FUNCTIONS[kind](node), x, fidelity=None if exact else "inexact")


@lowers(*_FUNCTIONS)
def _function(node: OnnxNode) -> Outcome:
    return _function_of(node, node.origin.kind, node.real())


@lowers("PRelu", inputs=2)
def _prelu(node: OnnxNode) -> Outcome:
    return node.map(elementwise.prelu, node.real(), node.input(1))


@lowers(MICROSOFT + "QLinearSigmoid", MICROSOFT + "QLinearLeakyRelu", inputs=(4, 5), constants=(1, 2, 3, 4))
def _qlinear_function(node: OnnxNode) -> Outcome:
    x = node.operand(0)
    y = _function_of(node, node.kind.removeprefix("QLinear"), node.emit(x))
    real = node.emit(replace(y, fidelity=y.fidelity or node.microsoft_fidelity))
    return node.tensors.quantize(real, node.encoding(3, x.codes.dtype))
