"""The rounding primitives against exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from qconv.arithmetic.expr import fma
from qconv.arithmetic.rounding import round_float, shift_right
from qconv.arithmetic.types import UINT8
from qconv.graph.ops.map import Map
from qconv.graph.quantized import float_add
from tests.support.engines import NATIVE_ISAS, guarded_allocator, run_native, target
from tests.support.random_graphs import RandomGraph

EXACT = {
    "half-up": lambda value: math.floor(value + Fraction(1, 2)),
    "half-away": lambda value: int(math.copysign(math.floor(abs(value) + Fraction(1, 2)), value)),
    "half-even": round,
    "floor": math.floor,
    "truncate": math.trunc,
}


@pytest.mark.parametrize("rounding", EXACT)
def test_roundings(rounding):
    for shift in range(4):
        assert shift_right(np.arange(-20, 21), shift, rounding).tolist() == [
            EXACT[rounding](Fraction(value, 2**shift)) for value in range(-20, 21)
        ]
    ties = np.arange(-6, 7, dtype=np.float32) / 2
    values = np.concatenate([ties, np.nextafter(ties, -9), np.nextafter(ties, 9)])
    assert round_float(values, rounding).tolist() == [EXACT[rounding](Fraction(value)) for value in values.tolist()]


def test_a_fused_multiply_add_rounds_once():
    """a * b lies on a float32 tie, and c is too small for float64 to keep beside it."""
    a = np.float32(1 + 2**-12)
    assert fma(a, a, np.float32([2**-80, -(2**-80)])).tolist() == [1 + 2**-11 + 2**-23, 1 + 2**-11]


@pytest.mark.parametrize("isa", NATIVE_ISAS)
def test_so_does_the_native_one(isa):
    """3 * ratio is 2.5 + 2**-23, a tie in float32. The offset breaks it upward, which makes the result 3."""
    g = RandomGraph(0)
    (x,) = g.start(((1,), UINT8))
    ratio = float(Fraction(5, 2) + Fraction(1, 2**23)) / 3
    assert np.float32(ratio) == ratio
    graph, _ = g.finish([g.emit(Map(float_add, ratios=(ratio, 0), offset=2.0**-80, dtype=UINT8), x, x)])
    assert run_native(graph, [np.uint8([3])], target(isa), 1, guarded_allocator(True, 0))[0].tolist() == [3]
