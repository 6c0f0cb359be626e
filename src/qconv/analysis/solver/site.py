"""The node of a layer that the solver works on, and the device's values as that node gave them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qconv.analysis.layers import Layer, Values
from qconv.arithmetic.types import Array, type_range
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from qconv.graph.quantized import dequantize
from qconv.reference import run_op


@dataclass(frozen=True)
class Site:
    """A node with integer results, and the values around it."""

    graph: Graph
    node: Node
    values: Values
    channels_last: bool
    """As the file's format has them."""
    after: tuple[Node, ...]
    """The nodes from here to the layer's tensor. They can be undone."""
    has_known_input: bool
    """If not, the dump skips layers, and the fault may lie in one of those."""

    @classmethod
    def in_layer(cls, layer: Layer, values: Values, channels_last: bool) -> Self | None:
        *before, node = layer.nodes
        after: tuple[Node, ...] = ()
        while before and before[-1].output == node.inputs[0] and _can_be_undone(node):
            node, after = before.pop(), (node, *after)
        result = values[node.output]
        if result.dtype.kind not in "iu" or result.dtype.itemsize > 4 or not result.size:
            return None
        moves = Concat | Pad | Reshape | Slice | Transpose
        is_alone = all(isinstance(each.op, moves) or each.output not in layer.named for each in before)
        return cls(layer.graph, node, values, channels_last, after, is_alone)

    def undone(self, observed: Array, held: Array) -> tuple[Array, Array] | None:
        """The layer's tensor as this node gave it, or None if no integers would give it."""
        for node in reversed(self.after):
            x = self.values[node.inputs[0]]
            if isinstance(node.op, Map):
                quantization = node.op.settings["quantization"]
                steps = observed / quantization.scale + quantization.zero_point
                whole = np.rint(np.nan_to_num(steps)).clip(*type_range(x.dtype))
                if not (np.abs(steps - whole) < 0.1)[held].all():
                    return None
                observed = whole.astype(x.dtype)
            else:
                back = np.argsort(run_op(node.op, np.arange(x.size).reshape(x.shape)), axis=None)
                observed, held = (each.ravel()[back].reshape(x.shape) for each in (observed, held))
        return observed, held

    def moved_on(self, values: Array) -> Array:
        """Something for each of this node's results, put where that result ends up."""
        for node in self.after:
            values = values if isinstance(node.op, Map) else run_op(node.op, values)
        return values


def _can_be_undone(node: Node) -> bool:
    if isinstance(node.op, Map) and node.op.formula is dequantize:
        return node.op.settings["quantization"].per_tensor
    return isinstance(node.op, Reshape | Transpose)
