"""Operators with one input. Each is a formula on floats, and most are a table on quantized values."""

import math
from collections.abc import Callable
from typing import NamedTuple

from qconv.arithmetic import eigen_activations, elementwise, functions, libm, xnnpack
from qconv.arithmetic.expr import Term, clip, expect
from qconv.arithmetic.types import FLOAT32, INT32, INT64, DType
from qconv.errors import InvalidValueError
from qconv.frontend.tflite import activations
from qconv.frontend.tflite.node import TfliteNode, clamp_of, lowers
from qconv.frontend.tflite.sigmoid import sigmoid
from qconv.graph.ops.map import Map
from qconv.graph.quantized import with_tail


class _Unary(NamedTuple):
    op: Map
    quantized: Callable[[TfliteNode, Map], None] | None = None
    """Lowers it for any type but `types`."""
    exact: bool = False
    """Whether `op` gives the runtimes' floats, bit for bit."""
    types: tuple[DType, ...] = (FLOAT32,)
    by_xnnpack: Map | None = None
    """What XNNPACK has in place of `op` on floats."""
    by_libm: Map | None = None
    """Likewise for TFLite's own kernels."""
    by_vectors: Map | None = None
    """Likewise for LiteRT's optimized kernels."""


def _hard_swish_by_vectors(x: Term, *, vector_width: int) -> Term:
    gate = clip(x + 3, 0, 6)
    return with_tail(x * (1 / 6) * gate, x * gate * (1 / 6), vector_width)


def _logistic_by_vectors(x: Term, *, vector_width: int) -> Term:
    return with_tail(eigen_activations.logistic(x), eigen_activations.scalar_logistic(x), vector_width)


_NUMBERS = (FLOAT32, INT32, INT64)
_XNNPACK_BY_CPU = ("ELU", "LOGISTIC", "RSQRT", "SQRT")
_UNARY = {
    "ABS": _Unary(Map(elementwise.absolute), activations.absolute, exact=True, types=_NUMBERS),
    "CEIL": _Unary(Map(elementwise.ceiling), exact=True),
    "COS": _Unary(Map(functions.cos), by_xnnpack=Map(xnnpack.cos)),
    "ELU": _Unary(
        Map(elementwise.elu),
        activations.elu,
        by_xnnpack=Map(xnnpack.elu, lanes=8),
        by_libm=Map(elementwise.elu, expm1=libm.expm1),
    ),
    "EXP": _Unary(Map(functions.exp), activations.through_floats, by_xnnpack=Map(xnnpack.exp), by_libm=Map(libm.exp)),
    "FLOOR": _Unary(Map(elementwise.rounded, rounding="floor"), exact=True),
    "HARD_SWISH": _Unary(
        Map(elementwise.hard_swish_by_division),
        activations.hard_swish,
        exact=True,
        by_xnnpack=Map(xnnpack.hard_swish),
        by_vectors=Map(_hard_swish_by_vectors, vector_width=eigen_activations.LANES),
    ),
    "LOG": _Unary(Map(functions.log), activations.through_floats, by_xnnpack=Map(xnnpack.log)),
    "LOGISTIC": _Unary(
        Map(functions.logistic),
        sigmoid,
        by_xnnpack=Map(xnnpack.logistic, lanes=8),
        by_libm=Map(libm.logistic),
        by_vectors=Map(_logistic_by_vectors, vector_width=eigen_activations.LANES),
    ),
    "NEG": _Unary(Map(elementwise.negative), exact=True, types=_NUMBERS),
    "RELU": _Unary(clamp_of("relu"), activations.relu, exact=True),
    "RELU6": _Unary(clamp_of("relu6"), activations.relu, exact=True),
    "RELU_0_TO_1": _Unary(Map(elementwise.clamp, low=0, high=1), activations.unit_relu, exact=True),
    "RELU_N1_TO_1": _Unary(clamp_of("relu_n1_to_1"), activations.relu, exact=True),
    "ROUND": _Unary(Map(elementwise.rounded, rounding="half-even"), exact=True),
    "RSQRT": _Unary(
        Map(elementwise.inverse_square_root),
        activations.inverse_square_root,
        exact=True,
        by_xnnpack=Map(xnnpack.inverse_square_root),
    ),
    "SIGN": _Unary(Map(elementwise.sign), exact=True, types=(FLOAT32, INT32)),
    "SIN": _Unary(Map(functions.sin), by_xnnpack=Map(xnnpack.sin)),
    "SQRT": _Unary(Map(elementwise.square_root), exact=True, by_xnnpack=Map(xnnpack.square_root)),
    "SQUARE": _Unary(Map(elementwise.square), exact=True),
    "TANH": _Unary(
        Map(functions.tanh),
        sigmoid,
        by_xnnpack=Map(xnnpack.tanh),
        by_libm=Map(libm.tanh),
        by_vectors=Map(eigen_activations.tanh),
    ),
}


@lowers(*_UNARY)
def _listed(node: TfliteNode) -> None:
    _finish(node, _UNARY[node.kind])


@lowers("GELU")
def _gelu(node: TfliteNode) -> None:
    if node.option("approximate"):
        formula, quick = elementwise.exact_gelu_by_tanh, xnnpack.gelu_by_tanh
    else:
        formula, quick = elementwise.exact_gelu, xnnpack.gelu
    _finish(node, _Unary(Map(formula), activations.through_floats, by_xnnpack=Map(quick)))


@lowers("LEAKY_RELU")
def _leaky_relu(node: TfliteNode) -> None:
    if not math.isfinite(alpha := node.option("alpha", 0.0)):
        raise InvalidValueError(f"alpha: expected a finite number, got {alpha}")
    _finish(node, _Unary(Map(elementwise.leaky_relu, slope=alpha), activations.leaky_relu, exact=True))


def _finish(node: TfliteNode, unary: _Unary) -> None:
    if unary.quantized and node.x.dtype not in unary.types:
        unary.quantized(node, unary.op)
        return
    expect(node.x, unary.types)
    is_plain_root = node.kind in ("SQRT", "RSQRT") and node.rules.exact_square_root
    if unary.by_xnnpack and node.rules.floats == "xnnpack" and not is_plain_root:
        op, exact = unary.by_xnnpack, node.kind not in _XNNPACK_BY_CPU
        op = op.changed(lanes=node.rules.float_lanes) if "lanes" in op.settings else op
    elif unary.by_vectors and node.rules.floats == "optimized":
        op, exact = unary.by_vectors, node.kind != "LOGISTIC"  # the C library takes its last values
    else:
        op, exact = unary.by_libm or unary.op, unary.exact
    node.fidelity = None if exact else "inexact"
    node.finish(op, node.x)
