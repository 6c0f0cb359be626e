"""The ranges that are wrong for any input, as the scales alone reveal."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from qconv.analysis.accuracy import operators
from qconv.analysis.accuracy.activations import Activation
from qconv.analysis.accuracy.operators import plain
from qconv.analysis.accuracy.remedies import width
from qconv.analysis.accuracy.result import Range
from qconv.analysis.inspection_hazards import centered_weights, sum_bounds
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv

_FEW_LEVELS, _CUT_SHARE = 16, 0.5
_FEW_LEVELS_OF_A_LAYER = 48
"""Its bound holds for the worst input, and real ones reach a fraction of it."""


class Misfit(NamedTuple):
    """Values that can only lie within `reach` are put on the scale of `tensor`."""

    tensor: str
    origin: str
    reach: Range
    levels: int
    """How many they can get."""
    is_clipped: bool
    concatenation: str | None = None


def misfits(activations: Mapping[str, Activation], graph: Graph) -> Iterator[Misfit]:
    """For each tensor the worst comes first."""
    writers = {node.output: node for node in graph.nodes}
    for x in activations.values():
        if not x.is_dynamic and not x.scale_from:
            is_filled = any(4 * width(activations[y].grid.range) >= width(x.grid.range) for y in x.behind)
            is_shared = "concat" in x.through and (is_filled or not x.through <= operators.KEEP_EVERY_VALUE)
            shared = x.name if is_shared else sharing_concatenation(x, activations)
            found = [*_of_moved_values(x, activations), *_of_function(x), *_of_layer(x, writers.get(x.traced), graph)]
            yield from sorted((each._replace(concatenation=shared) for each in found), key=lambda each: each.levels)


def _of_moved_values(x: Activation, activations: Mapping[str, Activation]) -> Iterator[Misfit]:
    low, high = x.grid.range
    for y in map(activations.__getitem__, x.behind if x.through <= operators.KEEP_EVERY_VALUE else ()):
        reach = y.grid.range
        # A quantizer cuts off the negative half on purpose, where it leaves out a ReLU.
        is_clipped = high < _CUT_SHARE * reach[1] or 0 > low > _CUT_SHARE * reach[0]
        if not y.is_dynamic and (is_clipped or _is_collapsed(x, reach, min(_FEW_LEVELS, y.grid.levels / 4))):
            yield _misfit(x, y.name, reach, is_clipped)


def _of_function(x: Activation) -> Iterator[Misfit]:
    for kind in x.through & operators.BOUNDS.keys():
        is_last = kind == plain(x.operator) or x.through - {kind} <= operators.KEEP_EVERY_VALUE
        if is_last and _is_collapsed(x, operators.BOUNDS[kind], _FEW_LEVELS):
            yield _misfit(x, x.name, operators.BOUNDS[kind], False)


def _of_layer(x: Activation, node: Node | None, graph: Graph) -> Iterator[Misfit]:
    if not node or not isinstance(op := node.op, Conv) or not op.requantizer:
        return
    multipliers = op.requantizer.real_multipliers
    ends = np.multiply(sum_bounds(op, graph.tensors[node.inputs[0]].dtype), multipliers) * x.grid.step
    reach = float(ends.min()), float(ends.max())
    # One step of one input then takes most channels across half of the range.
    jumps = np.abs(centered_weights(op)).reshape(op.output_channels, -1).max(axis=1) * np.abs(multipliers)
    is_clipped = bool(np.median(jumps) >= x.grid.levels / 2)
    if is_clipped or _is_collapsed(x, reach, _FEW_LEVELS_OF_A_LAYER):
        yield _misfit(x, x.name, reach, is_clipped)


def _is_collapsed(x: Activation, reach: Range, few: float) -> bool:
    return 0 < width(reach) / x.grid.step < min(few, x.grid.levels / 4)


def _misfit(x: Activation, origin: str, reach: Range, is_clipped: bool) -> Misfit:
    return Misfit(x.name, origin, reach, int(np.ptp(x.grid.codes(np.array(reach)))) + 1, is_clipped)


def sharing_concatenation(x: Activation, activations: Mapping[str, Activation]) -> str | None:
    """The concatenation that takes this tensor's codes as they are, and so gives its other parts the same scale."""
    heirs = {x.name}
    for y in activations.values():
        if y.scale_from and not heirs.isdisjoint(y.behind):
            if "concat" in y.through and len(y.behind) > 1:
                return y.name
            heirs.add(y.name)
    return None


def range_words(ends: Range) -> str:
    return f"{ends[0] + 0:.3g} to {ends[1] + 0:.3g}"


def levels_words(count: int) -> str:
    return f"{count:,} level{'s' * (count != 1)}"


def misfit_words(found: Misfit, x: Activation) -> str:
    values = "Its values" if found.origin == x.name else f"The values of {found.origin!r}"
    if found.is_clipped:
        return f"{values} may run from {range_words(found.reach)}, and are clipped to {range_words(x.grid.range)}."
    scale = f"the scale that the concatenation {found.concatenation!r} shares" if found.concatenation else "its scale"
    levels = levels_words(found.levels)
    return f"{values} lie within {range_words(found.reach)}, and get {levels} on {scale}, {x.grid.step:.3g}."
