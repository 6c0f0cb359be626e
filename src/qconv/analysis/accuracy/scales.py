"""The ranges that are wrong for any input, as the scales alone reveal."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from qconv.analysis.accuracy import operators
from qconv.analysis.accuracy.activations import Activation
from qconv.analysis.accuracy.operators import plain
from qconv.analysis.accuracy.remedies import width
from qconv.analysis.accuracy.result import Range
from qconv.analysis.inspection_hazards import sum_bounds
from qconv.graph.lowered import Graph
from qconv.graph.ops.conv import Conv

FEW_LEVELS = 16
_CUT_SHARE = 0.5


class Misfit(NamedTuple):
    """Values that can only lie within `reach` are put on the scale of `tensor`."""

    tensor: str
    origin: str
    reach: Range
    levels: int
    """How many they can get."""
    is_clipped: bool
    concatenation: str | None


def misfits(activations: Mapping[str, Activation], graph: Graph) -> Iterator[Misfit]:
    writers = {node.output: node for node in graph.nodes}
    for x in activations.values():
        if x.is_dynamic or x.scale_from:
            continue
        shared = x.name if "concat" in x.through else sharing_concatenation(x, activations)
        low, high = x.grid.range
        if x.through <= operators.KEEP_EVERY_VALUE:
            reaches = {name: activations[name].grid.range for name in x.behind if not activations[name].is_dynamic}
        else:
            reaches = {}
        for kind in x.through & operators.BOUNDS.keys():
            if kind == plain(x.operator) or x.through - {kind} <= operators.KEEP_EVERY_VALUE:
                reaches[x.name] = operators.BOUNDS[kind]
        if (node := writers.get(x.traced)) and isinstance(op := node.op, Conv) and op.requantizer:
            ends = np.multiply(sum_bounds(op, graph.tensors[node.inputs[0]].dtype), op.requantizer.real_multipliers)
            reaches[x.name] = float(ends.min()) * x.grid.step, float(ends.max()) * x.grid.step
        for origin, reach in reaches.items():
            levels = int(np.ptp(x.grid.codes(np.array(reach)))) + 1
            # A quantizer cuts off the negative half on purpose, where it leaves out a ReLU.
            is_clipped = origin != x.name and (high < _CUT_SHARE * reach[1] or 0 > low > _CUT_SHARE * reach[0])
            if is_clipped or (width(reach) / x.grid.step < FEW_LEVELS < x.grid.levels):
                yield Misfit(x.name, origin, reach, levels, is_clipped, shared)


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
