"""Functions of one tensor. Between a dequantization and a quantization, any chain of them becomes a table."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from qconv.arithmetic import elementwise, functions
from qconv.arithmetic.expr import Term, equal
from qconv.arithmetic.types import BOOL, BYTE_TYPES, FLOAT32, every_value
from qconv.errors import InvalidTypeError
from qconv.frontend.onnx import floats
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.map import Map
from qconv.graph.quantized import tabulated
from qconv.graph.tensor import Tensor


class _Attribute(NamedTuple):
    name: str
    default: float


class _Own(NamedTuple):
    """The runtime's own version of a function: a field of `floats.Library`."""

    name: str


class _Rule(NamedTuple):
    """A field of the profile's `OnnxRules`."""

    name: str


class _Function:
    """A `Map` whose formula and settings may depend on the runtime and on the node."""

    def __init__(self, formula: Callable[..., Term] | _Own, **settings: object) -> None:
        self.formula, self.settings = formula, settings

    def of(self, node: OnnxNode) -> Map:
        def resolved(part: object) -> Any:
            if isinstance(part, _Attribute):
                return node.attribute(part.name, float, float(np.float32(part.default)))
            if isinstance(part, _Rule):
                return getattr(node.rules, part.name)
            return getattr(floats.library(node), part.name) if isinstance(part, _Own) else part

        return Map(resolved(self.formula), **{name: resolved(part) for name, part in self.settings.items()})


_alpha, _beta, _gamma = (partial(_Attribute, name) for name in ("alpha", "beta", "gamma"))

_OF_ANY_NUMBER = {"Abs": elementwise.absolute, "Neg": elementwise.negative, "Sign": elementwise.sign}
_EXACT = {
    "Ceil": _Function(elementwise.ceiling),
    "Floor": _Function(elementwise.rounded, rounding="floor"),
    "HardSigmoid": _Function(
        elementwise.hard_sigmoid, slope=_alpha(0.2), offset=_beta(0.5), fused=_Rule("fuses_floats")
    ),
    "HardSwish": _Function(elementwise.hard_swish, fused=_Rule("fuses_floats")),
    "LeakyRelu": _Function(elementwise.leaky_relu, slope=_alpha(0.01)),
    "Reciprocal": _Function(elementwise.reciprocal),
    "Round": _Function(elementwise.rounded, rounding="half-even"),
    "Softsign": _Function(_Own("softsign")),
    "Sqrt": _Function(elementwise.square_root),
    "ThresholdedRelu": _Function(elementwise.thresholded_relu, threshold=_alpha(1.0)),
}
_EXACT_IN_MLAS = {
    "Sigmoid": _Function(_Own("logistic")),
    "Swish": _Function(elementwise.swish, alpha=_alpha(1.0), logistic=_Own("swish_gate")),
    "Tanh": _Function(_Own("tanh")),
    MICROSOFT + "QuickGelu": _Function(elementwise.swish, alpha=_alpha(1.702), logistic=_Own("logistic")),
}
_INEXACT = {
    "Atan": _Function(functions.atan),
    "Celu": _Function(elementwise.celu, alpha=_alpha(1.0), expm1=_Own("expm1")),
    "Cos": _Function(_Own("cos")),
    "Elu": _Function(elementwise.elu, alpha=_alpha(1.0), expm1=_Own("expm1")),
    "Erf": _Function(_Own("erf")),
    "Exp": _Function(_Own("exp")),
    "Log": _Function(_Own("log")),
    "Mish": _Function(elementwise.mish, tanh=_Own("tanh"), softplus=_Own("softplus")),
    "Selu": _Function(_Own("selu"), alpha=_alpha(1.67326319217681884765625), gamma=_gamma(1.05070102214813232421875)),
    "Sin": _Function(_Own("sin")),
    "Softplus": _Function(_Own("softplus")),
    "Tan": _Function(functions.tan),
}
_FUNCTIONS = _EXACT | _EXACT_IN_MLAS | _INEXACT
_GELUS = ("Gelu", MICROSOFT + "Gelu")
ELEMENTWISE = {*_FUNCTIONS, *_OF_ANY_NUMBER, *_GELUS, "Cast", "Relu", "Clip", "PRelu"}


def _number(node: OnnxNode) -> Tensor:
    if (x := node.input()).dtype == BOOL:
        raise InvalidTypeError(f"{x.name!r}: expected numbers, got bool")
    return x


@lowers(*_OF_ANY_NUMBER)
def _plain(node: OnnxNode) -> Outcome:
    return node.map(_OF_ANY_NUMBER[node.kind], _number(node))


def _is_nan(x: Term) -> Term:
    return ~equal(x, x)


def _is_infinite(x: Term, *, negative: bool, positive: bool) -> Term:
    return equal(x, -math.inf if negative else math.nan) | equal(x, math.inf if positive else math.nan)


@lowers("IsNaN", "IsInf")
def _is_special(node: OnnxNode) -> Outcome:
    signs = {name: node.flag(f"detect_{name}", True) for name in ("negative", "positive")}
    return Pending(Map(_is_nan) if node.kind == "IsNaN" else Map(_is_infinite, **signs), [node.real()])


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


@lowers(*_GELUS)
def _gelu(node: OnnxNode) -> Outcome:
    x, library = node.real(), floats.library(node)
    by_tanh = node.choice("approximate", "none", "tanh") == "tanh"
    return node.apply(library.gelu_by_tanh if by_tanh else library.gelu, x, fidelity="inexact")


def _function_of(node: OnnxNode, kind: str, x: Tensor) -> Pending:
    in_mlas = node.rules.floats == "mlas"
    exact = kind in _EXACT or (kind in _EXACT_IN_MLAS and in_mlas)
    if x.dtype != FLOAT32 and kind in (*_EXACT_IN_MLAS, "HardSwish", "Softsign"):  # other kernels run
        exact = False
    return node.apply(_FUNCTIONS[kind].of(node), x, fidelity=None if exact else "inexact")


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
