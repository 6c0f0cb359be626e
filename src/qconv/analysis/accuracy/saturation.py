"""Tells from the codes alone how many values were clipped."""

import numpy as np

from qconv.analysis.accuracy import operators
from qconv.analysis.accuracy.activations import INPUT, Activation
from qconv.arithmetic.types import Array

_FLOORS = (0.0, -0.375, -0.2785, -0.17)
"""The least values of ReLU, hard swish, SiLU and GELU. Converters fold or split those, so the operator may not show."""
_NEIGHBOURS, _PILE = 4, 3


def saturated(x: Activation, codes: Array) -> int:
    """The values that pile up at an end of the range, unless an activation function has its own limit there."""
    if x.is_dynamic or x.operator == INPUT:
        return 0
    (low, high), step, grid = x.grid.range, x.grid.step, x.grid
    bounds = [operators.BOUNDS[kind] for kind in x.through & operators.BOUNDS.keys()]
    floors = (*_FLOORS, *(each[0] for each in bounds))
    ceilings = (0.0, *(each[1] for each in bounds), *[operators.BOUNDS["relu6"][1]] * (low == 0))
    count = 0
    for end, code, limits in ((low, grid.lowest, floors), (high, grid.highest, ceilings)):
        if all(abs(end - limit) > 1.5 * step for limit in limits):
            distances = np.abs(codes.astype(np.int32) - code)
            there, near = (int(np.count_nonzero(distances <= most)) for most in (0, _NEIGHBOURS))
            count += there if there > max(1, _PILE * (near - there) / _NEIGHBOURS) else 0
    return count
