"""Operators with one input. Each is a formula on floats, and most are a table on quantized values."""

import math
from collections.abc import Callable
from typing import NamedTuple

from qconv.arithmetic import elementwise, functions
from qconv.arithmetic.expr import expect
from qconv.arithmetic.types import FLOAT32, INT32, INT64, DType
from qconv.errors import InvalidValueError
from qconv.frontend.tflite import activations
from qconv.frontend.tflite.node import TfliteNode, clamp_of, lowers
from qconv.frontend.tflite.sigmoid import sigmoid
from qconv.graph.ops.map import Map


class _Unary(NamedTuple):
    op: Map
    quantized: Callable[[TfliteNode, Map], None] | None = None
    """Lowers it for any type but `types`."""
    exact: bool = False
    """Whether `op` gives the runtimes' floats, bit for bit."""
    types: tuple[DType, ...] = (FLOAT32,)


_NUMBERS = (FLOAT32, INT32, INT64)
_UNARY = {
    "ABS": _Unary(Map(elementwise.absolute), activations.absolute, exact=True, types=_NUMBERS),
    "CEIL": _Unary(Map(elementwise.ceiling), exact=True),
    "ELU": _Unary(Map(elementwise.elu), activations.elu),
    "EXP": _Unary(Map(functions.exp), activations.through_floats),
    "FLOOR": _Unary(Map(elementwise.rounded, rounding="floor"), exact=True),
    "HARD_SWISH": _Unary(Map(elementwise.hard_swish_by_division), activations.hard_swish),
    "LOG": _Unary(Map(functions.log), activations.through_floats),
    "NEG": _Unary(Map(elementwise.negative), exact=True, types=_NUMBERS),
    "RELU": _Unary(clamp_of("relu"), activations.relu, exact=True),
    "RELU6": _Unary(clamp_of("relu6"), activations.relu, exact=True),
    "RELU_0_TO_1": _Unary(Map(elementwise.clamp, low=0, high=1), activations.unit_relu, exact=True),
    "RELU_N1_TO_1": _Unary(clamp_of("relu_n1_to_1"), activations.relu, exact=True),
    "ROUND": _Unary(Map(elementwise.rounded, rounding="half-even"), exact=True),
    "RSQRT": _Unary(Map(elementwise.inverse_square_root), activations.inverse_square_root),
    "SQUARE": _Unary(Map(elementwise.square), exact=True),
    "TANH": _Unary(Map(functions.tanh), sigmoid),
}


@lowers(*_UNARY)
def _listed(node: TfliteNode) -> None:
    _finish(node, _UNARY[node.kind])


@lowers("GELU")
def _gelu(node: TfliteNode) -> None:
    formula = elementwise.exact_gelu_by_tanh if node.option("approximate") else elementwise.exact_gelu
    _finish(node, _Unary(Map(formula), activations.through_floats))


@lowers("LEAKY_RELU")
def _leaky_relu(node: TfliteNode) -> None:
    if not math.isfinite(alpha := node.option("alpha", 0.0)):
        raise InvalidValueError(f"alpha: expected a finite number, got {alpha}")
    _finish(node, _Unary(Map(elementwise.leaky_relu, slope=alpha), activations.leaky_relu, exact=True))


@lowers("LOGISTIC")
def _logistic(node: TfliteNode) -> None:
    # The runtimes with a logistic of their own for integers have one for floats too, which is close to the exact one.
    is_optimized = node.rules.polynomial_int16_sigmoid or node.rules.sigmoid == "float64"
    stepwise = node.x.dtype == FLOAT32 and not is_optimized
    _finish(node, _Unary(Map(elementwise.logistic_with_cutoffs if stepwise else functions.logistic), sigmoid))


@lowers("SQRT")
def _square_root(node: TfliteNode) -> None:
    _finish(node, _Unary(Map(elementwise.square_root), exact=node.rules.exact_square_root))


def _finish(node: TfliteNode, unary: _Unary) -> None:
    if unary.quantized and node.x.dtype not in unary.types:
        unary.quantized(node, unary.op)
        return
    expect(node.x, unary.types)
    node.fidelity = None if unary.exact else "inexact"
    node.finish(unary.op, node.x)
