"""Operators with two inputs, which broadcast."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import EXACT, Rescale
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT8, INT16, INT32, INT64, UINT8, Array, every_value, type_range
from qconv.frontend.tflite.step import QUANTIZED_TYPES, UNSCALED, Step, lowers, quantization_of
from qconv.graph.ops.map import Map
from qconv.graph.quantized import add_with_tail, mul, quantized_prelu, rescaled_add, squared_distance, weighted_add
from qconv.graph.tensor import Quantization, Shape
from qconv.reference import run_op

_PLAIN_TYPES = (FLOAT32, INT32, INT64)
_DIVISIONS = {"DIV": elementwise.divide, "FLOOR_DIV": elementwise.floor_divide, "FLOOR_MOD": elementwise.remainder}


def _quantizations(step: Step) -> tuple[Quantization, Quantization, Quantization]:
    return quantization_of(step.x), quantization_of(step.input(1)), quantization_of(step.y)


def _finish_plain(step: Step, op: Map) -> None:
    expect(step.x, _PLAIN_TYPES)
    step.finish_plain(op, step.x, step.input(1))


def _broadcast_rule(step: Step) -> Rescale | None:
    sizes = zip_longest(step.x.shape[::-1], step.input(1).shape[::-1], fillvalue=1)
    return step.rules.broadcast if any(a != b for a, b in sizes) else None


def _note_overflow(step: Step, function: Callable[[Array, Array], Array]) -> None:
    """Some vector loops wrap a result at 16 bits before they clamp it to 8. That is not imitated."""
    if step.x.dtype in BYTE_TYPES:
        a, b = ((np.array(type_range(step.x.dtype)) - q.zero_point) * q.scale for q in _quantizations(step)[:2])
        step.uses("beyond 16 bits", np.abs(function(a[:, None], b)).max() / quantization_of(step.y).scale > 2**15 - 256)


@lowers("ADD", "SUB", inputs=2)
def _add(step: Step) -> None:
    subtracts = step.node.kind == "SUB"
    if step.x.dtype not in QUANTIZED_TYPES:
        step.uses("clamped integers", step.x.dtype != FLOAT32 and step.activation != "none")
        _finish_plain(step, Map(elementwise.subtract if subtracts else elementwise.add))
        return
    rule = step.rules.sub if subtracts else _broadcast_rule(step) or step.rules.add
    if rule is None:
        op = _weighted_add(step, subtracts)
    elif _adds_by_shifting(step):
        op = _shifted_add(step, subtracts)
    else:
        op = _rescaled_add(step, rule, subtracts)
        _note_overflow(step, np.add)
        if step.rules.vector_add and not subtracts:
            op = _with_vector_loop(step, op)
    step.finish(op, step.x, step.input(1))


def _rescaled_add(step: Step, rule: Rescale, subtracts: bool) -> Map:
    a, b, y = _quantizations(step)
    left_shift, common = 15 if step.x.dtype == INT16 else 20, 2 * max(a.scale, b.scale)
    first, second = (Requantizer.of(rule, rule.real_multipliers(x.scale, 1, common), 0, INT32) for x in (a, b))
    return Map(
        rescaled_add,
        zero_points=(a.zero_point, b.zero_point),
        left_shift=left_shift,
        rescales=(first, second),
        subtracts=subtracts,
        requantizer=step.requantizer(rule, rule.real_multipliers(common, 1, y.scale) / 2**left_shift),
    )


def _adds_by_shifting(step: Step) -> bool:
    if not (step.rules.shifts_int16 and step.x.dtype == INT16 and step.option("pot_scale_int16")):
        return False
    return all(abs(math.remainder(math.log2(q.scale), 1)) < 1e-3 for q in _quantizations(step))


def _shifted_add(step: Step, subtracts: bool) -> Map:
    a, b, y = (round(math.log2(q.scale)) for q in _quantizations(step))
    step.uses("broadcast shifts", step.x.size != step.input(1).size)
    if max(a, b) != y:
        step.fidelity = "borrowed"
    first, second = (Requantizer.of(step.rules.shifted_add, 2.0 ** (x - y), 0, INT32) for x in (a, b))
    requantizer = step.requantizer(EXACT, 1)
    return Map(
        rescaled_add,
        zero_points=(0, 0),
        left_shift=0,
        rescales=(first, second),
        subtracts=subtracts,
        requantizer=requantizer,
    )


def _with_vector_loop(step: Step, scalar: Map) -> Map:
    """ADD as LiteRT's optimized kernels do it: `scalar` is left with the end of each run."""
    a, b = step.x, step.input(1)
    scalar.result(a, b)
    run, one_is_fixed = _innermost_run(a.shape, b.shape)
    loop = step.rules.other_vector_add if one_is_fixed or a.dtype == UINT8 else step.rules.signed_vector_add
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


def _weighted_add(step: Step, subtracts: bool) -> Map:
    a, b, y = _quantizations(step)
    ratios = np.array([a.scale, -b.scale if subtracts else b.scale], np.float32) / np.float32(y.scale)
    shift = 21 - int(np.frexp(np.abs(ratios).max())[1])
    first, second = np.rint(ratios.astype(np.float64) * 2.0**shift)
    return Map(
        weighted_add,
        zero_points=(a.zero_point, b.zero_point),
        factors=(int(first), int(second)),
        requantizer=step.requantizer(step.rules.weighted_add, 2.0**-shift),
    )


@lowers("MUL", inputs=2)
def _mul(step: Step) -> None:
    if step.x.dtype not in QUANTIZED_TYPES:
        _finish_plain(step, Map(elementwise.multiply))
        return
    (a, b, y), rule = _quantizations(step), _broadcast_rule(step) or step.rules.mul
    requantizer = step.requantizer(rule, rule.real_multipliers(a.scale, b.scale, y.scale))
    _note_overflow(step, np.multiply)
    step.finish(Map(mul, zero_points=(a.zero_point, b.zero_point), requantizer=requantizer), step.x, step.input(1))


@lowers(*_DIVISIONS, inputs=2)
def _divide(step: Step) -> None:
    _finish_plain(step, Map(_DIVISIONS[step.node.kind]))


@lowers("SQUARED_DIFFERENCE", inputs=2)
def _squared_difference(step: Step) -> None:
    if step.x.dtype not in QUANTIZED_TYPES:
        expect(step.x, _PLAIN_TYPES)
        step.finish(Map(elementwise.squared_difference), step.x, step.input(1))
        return
    (a, b, y), left_shift = _quantizations(step), 0 if step.x.dtype == INT16 else 7
    real = (2 * max(a.scale, b.scale)) ** 2 / (4**left_shift * y.scale)
    rule = step.rules.squared_difference
    difference = _rescaled_add(step, rule, subtracts=True).changed(left_shift=left_shift, requantizer=UNSCALED)
    op = Map(squared_distance, requantizer=step.requantizer(rule, real), difference=difference)
    step.finish(op, step.x, step.input(1))


@lowers("MAXIMUM", "MINIMUM", inputs=2)
def _extreme(step: Step) -> None:
    step.finish(Map(elementwise.larger if step.node.kind == "MAXIMUM" else elementwise.smaller), step.x, step.input(1))


@lowers("PRELU", inputs=2)
def _prelu(step: Step) -> None:
    if step.x.dtype == FLOAT32:
        step.finish(Map(elementwise.prelu), step.x, step.input(1))
        return
    x, alpha, y = _quantizations(step)
    expect(step.input(1), (UINT8 if step.x.dtype == UINT8 else INT8,))
    op = Map(
        quantized_prelu,
        zero_points=(x.zero_point, alpha.zero_point),
        above=step.requantizer(step.rules.prelu, x.scale / y.scale),
        below=step.requantizer(step.rules.prelu, x.scale * alpha.scale / y.scale),
    )
    step.finish(op, step.x, step.input(1))
