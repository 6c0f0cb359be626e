"""Operators with two inputs, which broadcast."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import zip_longest

import numpy as np

from qconv.arithmetic import elementwise, fixed_point
from qconv.arithmetic.expr import Term, bit_length, cast, clip, equal, expect, lookup, reinterpret, require, where
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import EXACT, Rescale
from qconv.arithmetic.rounding import shift_right
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, every_value, type_range
from qconv.frontend.tflite.node import QUANTIZED_TYPES, UNSCALED, TfliteNode, lowers, quantization_of
from qconv.frontend.tflite.tables import all_values, centered_values, delegated_steps, finish_table, real_values
from qconv.graph.ops.map import Map
from qconv.graph.quantized import add_with_tail, mul, quantized_prelu, rescaled_add, squared_distance, weighted_add
from qconv.graph.tensor import Quantization, Shape
from qconv.reference import run_op

_PLAIN_TYPES = (FLOAT32, INT32, INT64)
_DIVISIONS = {"DIV": elementwise.divide, "FLOOR_DIV": elementwise.floor_divide, "FLOOR_MOD": elementwise.remainder}


def _quantizations(node: TfliteNode) -> tuple[Quantization, Quantization, Quantization]:
    return quantization_of(node.x), quantization_of(node.input(1)), quantization_of(node.y)


def _finish_plain(node: TfliteNode, op: Map) -> None:
    expect(node.x, _PLAIN_TYPES)
    node.finish_plain(op, node.x, node.input(1))


def _broadcast_rule(node: TfliteNode) -> Rescale | None:
    sizes = zip_longest(node.x.shape[::-1], node.input(1).shape[::-1], fillvalue=1)
    return node.rules.broadcast if any(a != b for a, b in sizes) else None


def _note_overflow(node: TfliteNode, function: Callable[[Array, Array], Array]) -> None:
    """Some vector loops wrap a result at 16 bits before they clamp it to 8. That is not imitated."""
    if node.x.dtype in BYTE_TYPES:
        a, b = ((np.array(type_range(node.x.dtype)) - q.zero_point) * q.scale for q in _quantizations(node)[:2])
        node.uses("beyond 16 bits", np.abs(function(a[:, None], b)).max() / quantization_of(node.y).scale > 2**15 - 256)


@lowers("ADD", "SUB", inputs=2)
def _add(node: TfliteNode) -> None:
    subtracts = node.kind == "SUB"
    if node.x.dtype not in QUANTIZED_TYPES:
        node.uses("clamped integers", node.x.dtype != FLOAT32 and node.activation != "none")
        _finish_plain(node, Map(elementwise.subtract if subtracts else elementwise.add))
        return
    rule = node.rules.sub if subtracts else _broadcast_rule(node) or node.rules.add
    if rule is None:
        op = _weighted_add(node, subtracts)
    elif _adds_by_shifting(node):
        op = _shifted_add(node, subtracts)
    else:
        op = _rescaled_add(node, rule, subtracts)
        _note_overflow(node, np.add)
        if node.rules.vector_add and not subtracts:
            op = _with_vector_loop(node, op)
    node.finish(op, node.x, node.input(1))


def _rescaled_add(node: TfliteNode, rule: Rescale, subtracts: bool) -> Map:
    a, b, y = _quantizations(node)
    left_shift, common = 15 if node.x.dtype == INT16 else 20, 2 * max(a.scale, b.scale)
    first, second = (Requantizer.of(rule, rule.real_multipliers(x.scale, 1, common), 0, INT32) for x in (a, b))
    return Map(
        rescaled_add,
        zero_points=(a.zero_point, b.zero_point),
        left_shift=left_shift,
        rescales=(first, second),
        subtracts=subtracts,
        requantizer=node.requantizer(rule, rule.real_multipliers(common, 1, y.scale) / 2**left_shift),
    )


def _adds_by_shifting(node: TfliteNode) -> bool:
    if not (node.rules.shifts_int16 and node.x.dtype == INT16 and node.option("pot_scale_int16")):
        return False
    return all(abs(math.remainder(math.log2(q.scale), 1)) < 1e-3 for q in _quantizations(node))


def _shifted_add(node: TfliteNode, subtracts: bool) -> Map:
    a, b, y = (round(math.log2(q.scale)) for q in _quantizations(node))
    node.uses("broadcast shifts", node.x.size != node.input(1).size)
    if max(a, b) != y:
        node.fidelity = "borrowed"
    first, second = (Requantizer.of(node.rules.shifted_add, 2.0 ** (x - y), 0, INT32) for x in (a, b))
    requantizer = node.requantizer(EXACT, 1)
    return Map(
        rescaled_add,
        zero_points=(0, 0),
        left_shift=0,
        rescales=(first, second),
        subtracts=subtracts,
        requantizer=requantizer,
    )


def _with_vector_loop(node: TfliteNode, scalar: Map) -> Map:
    """ADD as LiteRT's optimized kernels do it: `scalar` is left with the end of each run."""
    a, b = node.x, node.input(1)
    scalar.result(a, b)
    run, one_is_fixed = _innermost_run(a.shape, b.shape)
    loop = node.rules.other_vector_add if one_is_fixed or a.dtype == UINT8 else node.rules.signed_vector_add
    width, rule = loop.vector_width, replace(loop, vector_width=1)
    if run < width or (a.dtype == INT16 and not a.size == b.size == run):
        return scalar
    first, second = (replace(rescale, rule=rule) for rescale in scalar.settings["rescales"])
    vector = scalar.changed(rescales=(first, second))
    if run % width == 0:
        return vector
    if a.dtype != INT16:
        # Most scales give the same bytes both ways, and one formula is quicker than two.
        values = every_value(a.dtype)
        if np.array_equal(run_op(vector, values[:, None], values), run_op(scalar, values[:, None], values)):
            return scalar
    return Map(add_with_tail, vector=(first, second), run=run, vector_width=width, **scalar.settings)


def _innermost_run(a: Shape, b: Shape) -> tuple[int, bool]:
    """How many outputs one loop takes, and whether one input stays fixed in it. 1 if only the slow loop fits."""
    pairs = list(zip_longest(a[::-1], b[::-1], fillvalue=1))
    if next((first > second for first, second in pairs if first != second), False):
        pairs = [pair[::-1] for pair in pairs]
    # Five nested loops: both inputs advance, only the second, both, only the first, both.
    runs = []
    for fixed in (None, 0, None, 1, None):
        runs.append(1)
        while pairs and (pairs[0][0] == pairs[0][1] if fixed is None else pairs[0][fixed] == 1):
            runs[-1] *= max(pairs.pop(0))
    if pairs:
        return 1, False
    return (runs[0], False) if runs[0] > 1 else (runs[1], True)


def _weighted_add(node: TfliteNode, subtracts: bool) -> Map:
    a, b, y = _quantizations(node)
    ratios = np.array([a.scale, -b.scale if subtracts else b.scale], np.float32) / np.float32(y.scale)
    shift = 21 - int(np.frexp(np.abs(ratios).max())[1])
    first, second = np.rint(ratios.astype(np.float64) * 2.0**shift)
    return Map(
        weighted_add,
        zero_points=(a.zero_point, b.zero_point),
        factors=(int(first), int(second)),
        requantizer=node.requantizer(node.rules.weighted_add, 2.0**-shift),
    )


@lowers("MUL", inputs=2)
def _mul(node: TfliteNode) -> None:
    if node.x.dtype not in QUANTIZED_TYPES:
        _finish_plain(node, Map(elementwise.multiply))
        return
    (a, b, y), rule = _quantizations(node), _broadcast_rule(node) or node.rules.mul
    requantizer = node.requantizer(rule, rule.real_multipliers(a.scale, b.scale, y.scale))
    if node.rules.fallback and node.x is node.input(1):
        _finish_squares(node, requantizer)
        return
    _note_overflow(node, np.multiply)
    node.finish(Map(mul, zero_points=(a.zero_point, b.zero_point), requantizer=requantizer), node.x, node.input(1))


def _finish_squares(node: TfliteNode, requantizer: Requantizer) -> None:
    """The delegate makes a table in floats, unless it first merges the product with a table before it."""
    table = np.clip(delegated_steps(node, np.square(real_values(node))), *node.bounds()).astype(np.int64)
    if node.x.name not in node.source.inputs and (table != requantizer.apply(centered_values(node) ** 2)).any():
        node.fidelity = "inexact"
    finish_table(node, table)


@lowers(*_DIVISIONS, inputs=2)
def _divide(node: TfliteNode) -> None:
    if node.kind != "DIV" or node.x.dtype not in QUANTIZED_TYPES:
        _finish_plain(node, Map(_DIVISIONS[node.kind]))
        return
    a, b, y = _quantizations(node)
    real = a.scale / (b.scale * y.scale)
    divisors = (every_value(node.x.dtype).view(f"u{node.x.dtype.itemsize}"), all_values(node.x.dtype) - b.zero_point)
    op = Map(
        _quotient,
        zero_points=(a.zero_point, b.zero_point),
        reciprocals=_reciprocals(*divisors),
        requantizer=node.requantizer(EXACT, real),
    )
    node.finish(op, node.x, node.input(1))


def _reciprocals(places: Array, divisors: Array) -> Array:
    """At each divisor's place, the reciprocal of its magnitude once that is scaled to lie from 1 to 2."""
    sizes, table = np.maximum(np.abs(divisors), 1), np.zeros(len(places), INT32)
    table[places] = fixed_point.reciprocal_of_one_plus((sizes << (32 - bit_length(sizes))) - 2**31)
    return table


def _quotient(a: Term, b: Term, *, zero_points: tuple[int, int], reciprocals: Array, requantizer: Requantizer) -> Term:
    """The dividend fills 31 bits before it meets the reciprocal, and the last shift takes both scalings out."""
    expect(b, (a.dtype,))
    reciprocal = cast(lookup(reciprocals, reinterpret(b, f"u{b.dtype.itemsize}")), INT64)
    a, b = (cast(x, INT64) - zero_point for x, zero_point in zip((a, b), zero_points, strict=True))
    b = require(b, ~equal(b, 0), "division: expected divisors other than their zero point")
    a = where(b < 0, -a, a)
    headroom = 31 - bit_length(where(a < 0, ~a, a))
    scaled = fixed_point.high_product(fixed_point.high_product(a << headroom, reciprocal), requantizer.multipliers[0])
    right = bit_length(abs(b)) + headroom - (1 + int(requantizer.shifts[0]))
    # For a shift outside 0 to 31, x86 takes the lowest five bits and the rounding mask overflows.
    overflowed = (scaled >> (right & 31)) + (scaled >= 0)
    steps = where((right & 32) > 0, overflowed, shift_right(scaled, right & 31, "half-away")) + requantizer.zero_point
    return cast(clip(steps, requantizer.low, requantizer.high), requantizer.dtype)


@lowers("POW", inputs=2)
def _power(node: TfliteNode) -> None:
    expect(node.x, (FLOAT32, INT32))
    expect(exponent := node.input(1), (node.x.dtype,))
    node.fidelity = "inexact" if node.x.dtype == FLOAT32 else None
    if exponent.data is not None and exponent.shape in ((), (1,)) and node.x.shape and exponent.data == 2:
        node.finish(Map(elementwise.square), node.x)
    else:
        node.finish(Map(elementwise.power), node.x, exponent)


@lowers("ADD_N", inputs=2)
def _add_all(node: TfliteNode) -> None:
    expect(node.x, (FLOAT32, INT32))
    *earlier, last = node.inputs()
    add = Map(elementwise.add)
    node.finish(add, reduce(lambda total, x: node.inner(add, total, x), earlier), last)


@lowers("SQUARED_DIFFERENCE", inputs=2)
def _squared_difference(node: TfliteNode) -> None:
    if node.x.dtype not in QUANTIZED_TYPES:
        expect(node.x, _PLAIN_TYPES)
        node.finish(Map(elementwise.squared_difference), node.x, node.input(1))
        return
    (a, b, y), left_shift = _quantizations(node), 0 if node.x.dtype == INT16 else 7
    real = (2 * max(a.scale, b.scale)) ** 2 / (4**left_shift * y.scale)
    rule = node.rules.squared_difference
    difference = _rescaled_add(node, rule, subtracts=True).changed(left_shift=left_shift, requantizer=UNSCALED)
    op = Map(squared_distance, requantizer=node.requantizer(rule, real), difference=difference)
    node.finish(op, node.x, node.input(1))


@lowers("MAXIMUM", "MINIMUM", inputs=2)
def _extreme(node: TfliteNode) -> None:
    node.finish(Map(elementwise.larger if node.kind == "MAXIMUM" else elementwise.smaller), node.x, node.input(1))


@lowers("PRELU", inputs=2)
def _prelu(node: TfliteNode) -> None:
    if node.x.dtype == FLOAT32:
        node.finish(Map(elementwise.prelu), node.x, node.input(1))
        return
    x, alpha, y = _quantizations(node)
    expect(node.input(1), (UINT8 if node.x.dtype == UINT8 else INT8,))
    op = Map(
        quantized_prelu,
        zero_points=(x.zero_point, alpha.zero_point),
        above=node.requantizer(node.rules.prelu, x.scale / y.scale),
        below=node.requantizer(node.rules.prelu, x.scale * alpha.scale / y.scale),
    )
    node.finish(op, node.x, node.input(1))
