"""Gathers into each convolution the padding before it and the residual add or multiply after it."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from qconv.arithmetic.types import BYTE_TYPES
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.elementwise import Elementwise
from qconv.graph.ops.movement import Pad
from qconv.kernels.base import Constants
from qconv.kernels.formulas import Formula, Narrowed, formula_for


@dataclass(frozen=True, eq=False)
class Fused:
    """A node, with the output of the last node folded into it."""

    node: Node
    covers: tuple[str, ...]
    residual: str | None = None
    residual_first: bool = False
    residual_formula: tuple[Narrowed, Constants] | None = None


def native_formula(graph: Graph, node: Node, lanes: int) -> tuple[Formula, Constants] | None:
    inputs = [graph.tensors[name] for name in node.inputs]
    if not isinstance(node.op, Elementwise) or node.op.has_tail(*inputs):
        return None
    return formula_for(node.op, inputs[0].dtype, lanes)


def has_too_many_phases(op: object) -> bool:
    """A transposed convolution takes a step for each position within its strides, or else the reference engine."""
    return isinstance(op, TransposedConv) and math.prod(op.window.strides) > 1024


def fuse(graph: Graph, wanted: Collection[str], lanes: int) -> list[Fused]:
    """The graph's nodes in an order that can run. A fused group takes the place of its last node."""
    uses = Counter([*wanted, *(name for node in graph.nodes for name in node.inputs)])
    groups: dict[str, Fused] = {}
    places = {node.output: place for place, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        group = Fused(node, (node.output,))
        private = [name for name in node.inputs if name in groups and uses[name] == 1 and graph.tensors[name].size]
        for name in sorted(private, key=places.__getitem__, reverse=True):
            if merged := _with_padding(groups[name], node) or _with_residual(graph, groups[name], node, lanes):
                group = merged
                del groups[name]
                break
        groups[node.output] = group
    return list(groups.values())


def _with_padding(before: Fused, node: Node) -> Fused | None:
    pad, conv = before.node.op, node.op
    if not isinstance(pad, Pad) or not isinstance(conv, Conv) or isinstance(conv, TransposedConv):
        return None
    if pad.value != conv.input_zero_point or len(node.inputs) > 1:
        return None
    sides = []
    for added, own in ((pad.before, conv.window.before), (pad.after, conv.window.after)):
        batch, spatial, channels = split_layout(added, conv.window.rank, conv.channels_last)
        if any(batch) or channels:
            return None
        sides.append(tuple(map(sum, zip(spatial, own, strict=True))))
    op = replace(conv, window=replace(conv.window, before=sides[0], after=sides[1]))
    return Fused(replace(node, op=op, inputs=before.node.inputs), (*before.covers, node.output))


def _with_residual(graph: Graph, before: Fused, node: Node, lanes: int) -> Fused | None:
    conv, result = before.node.op, graph.tensors[before.node.output]
    if not isinstance(conv, Conv) or result.dtype not in BYTE_TYPES:
        return None
    if not all(graph.tensors[name].size for name in before.node.inputs) or has_too_many_phases(conv):
        return None
    formula, constants = native_formula(graph, node, lanes) or (None, {})
    # Depthwise kernels keep their lanes in another order than the residual's.
    if not isinstance(formula, Narrowed) or len(node.inputs) != 2 or before.residual or conv.groups > 1:
        return None
    first = node.inputs[0] != result.name
    other = graph.tensors[node.inputs[0 if first else 1]]
    if other.shape != result.shape or graph.tensors[node.output].dtype not in BYTE_TYPES:
        return None
    covers = (*before.covers, node.output)
    return Fused(replace(before.node, output=node.output), covers, other.name, first, (formula, constants))
