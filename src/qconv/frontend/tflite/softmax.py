"""Softmax and its logarithm. The exponentials are tables, by distance from the row's maximum."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from qconv.arithmetic import fixed_point, functions, libm, xnnpack
from qconv.arithmetic.expr import saturate
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.summation import SumOrder
from qconv.arithmetic.types import FLOAT32, INT16, INT32, INT32_MAX, INT64, Array, type_range
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import Emit, softmax
from qconv.frontend.tflite.node import TfliteNode, lowers, quantization_of
from qconv.graph.ops.map import Map
from qconv.graph.tensor import Tensor

_TOO_FAR = -(2**31)
_XNNPACK_ORDERS: dict[int, SumOrder] = {8: "two-vectors-of-8-by-fours", 16: "two-vectors-of-16-by-fours"}


@lowers("SOFTMAX")
def _softmax(node: TfliteNode) -> None:
    if not 0 <= (beta := node.option("beta", 0.0)) < math.inf:
        raise InvalidValueError(f"beta: expected a finite number that is not negative, got {beta}")
    if node.x.dtype == FLOAT32:
        node.fidelity = "inexact"
        if node.rules.floats == "xnnpack":
            order = _XNNPACK_ORDERS[node.rules.float_lanes]
            last = softmax.softmax(*_along_rows(node), xnnpack.softmax_exp, order, divides=False)
            last = Map(xnnpack.flushed), node.inner(*last)
        else:
            last = softmax.softmax(*_along_rows(node), libm.exp, "in-order", beta)
        node.finish(*last)
        return
    scale, y, dtype = quantization_of(node.x).scale, quantization_of(node.y), node.y.dtype
    if node.x.dtype == INT16:
        last = softmax.in_16_bits(*_along_rows(node), *_int16_softmax(node, scale * beta))
    elif node.rules.softmax == "float":
        last = softmax.by_reciprocal(
            *_along_rows(node), _float_exponentials(np.float32(scale) * np.float32(beta)), y, dtype
        )
    elif node.rules.softmax == "16-bit":
        steps = _float_exponentials(np.float32(scale) * np.float32(beta)) * np.float32(65535)
        last = softmax.by_rescale(*_along_rows(node), round_float(steps, "half-up").astype(INT32), y, dtype)
    else:
        last = softmax.in_fixed_point(
            *_along_rows(node), _fixed_point_exponentials(_fixed_point_exponents(node, scale * beta)), dtype
        )
    node.finish(*last)


@lowers("LOG_SOFTMAX")
def _log_softmax(node: TfliteNode) -> None:
    if node.x.dtype == FLOAT32:
        node.fidelity = "inexact"
        node.finish(*softmax.softmax(*_along_rows(node), libm.exp, "in-order", log=True))
        return
    scale, y = quantization_of(node.x).scale, quantization_of(node.y)
    if (y.scale, y.zero_point) != (wanted := (1 / 16, type_range(node.y.dtype)[1])):
        raise InvalidValueError(f"output scale and zero point: expected {wanted}, got {(y.scale, y.zero_point)}")
    if node.rules.softmax != "fixed-point":
        table = _float_exponentials(np.float32(scale))
        last = softmax.log_in_float(*_along_rows(node), table, scale, y, node.rules.fuses_floats)
    else:
        exponents = _fixed_point_exponents(node, scale)
        last = softmax.log_in_fixed_point(*_along_rows(node), _fixed_point_exponentials(exponents), exponents)
    node.finish(*last)


def _along_rows(node: TfliteNode) -> tuple[Emit, Tensor, tuple[int]]:
    return node.inner, node.x, (len(node.x.shape) - 1,)


def _float_exponentials(scale: np.float32) -> Array:
    return functions.exp(-scale * np.arange(256, dtype=np.float32))


def _fixed_point_exponents(node: TfliteNode, scale: float) -> Array:
    """Minus each distance in Q5, or `_TOO_FAR` where the runtimes leave it out."""
    to_q5 = Requantizer.of(node.rules.softmax_input, min(scale * 2.0**26, INT32_MAX), 0, INT32)
    distances = np.arange(256)
    inside = distances <= fixed_point.input_radius(5, int(to_q5.shifts[0]))
    return np.where(inside, to_q5.apply(-distances * inside).astype(INT64), _TOO_FAR)


def _fixed_point_exponentials(exponents: Array) -> Array:
    return np.where(exponents == _TOO_FAR, 0, fixed_point.exp_of_negative(exponents, 5)).astype(INT32)


def _int16_softmax(node: TfliteNode, scale: float) -> tuple[Array, Array]:
    exponentials, reciprocals = _int16_tables(node.rules.int16_softmax_tables)
    to_table = Requantizer.of(node.rules.softmax_input, scale / (10 / 65535), 0, INT32)
    scaled = to_table.apply(-np.arange(65536)).astype(INT64)
    return exponentials[np.clip(scaled + 65535, 0, 65535)], reciprocals


@cache
def _int16_tables(precision: str) -> tuple[Array, Array]:
    """The exponential from -10 to 0, and 1 / (1 + u) from 0 to 1."""
    real = np.dtype(precision).type
    exponentials = _interpolated(functions.exp, real(10) / 65535, 32767)
    return exponentials, _interpolated(lambda u: 1 / (1 + u), real(1) / 65535, -32768)


def _interpolated(function: Callable[[Array], Array], scale: np.floating, zero_point: int) -> Array:
    """`function` in Q0.15 at every int16, by 512 chords. Each is moved by half of its error at the midpoint."""
    low, high = (scale * (end - zero_point) for end in type_range(INT16))
    output_scale = scale.dtype.type(2) / 65535
    gain = 65536 / (output_scale * 32767 - output_scale * -32768)
    step = (high - low) / 512
    starts = low + np.arange(513, dtype=scale.dtype) * step
    exact = function(starts) * gain
    knots = round_float(exact[:-1], "half-away")
    midpoints = round_float(function(starts[:-1] + step / 2) * gain, "half-away")
    errors = round_float((exact[1:] + knots) / 2, "half-away") - midpoints
    last = round_float(function(np.array([high])) * gain, "half-away")
    table = saturate(np.concatenate([knots - round_float(errors / 2, "half-away"), last]), INT16).astype(INT64)
    chord, offset = np.divmod(np.arange(65536), 128)
    return (table[chord] + ((np.diff(table)[chord] * offset + 64) >> 7)).astype(INT16)
