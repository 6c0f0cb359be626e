"""What ONNX Runtime does to a graph before it looks for groups to fuse."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from qconv.arithmetic.expr import saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import Array, type_range
from qconv.frontend.onnx.passes.graph import hidden_name
from qconv.graph.source import SourceGraph, SourceNode, SourceTensor


def drop_identities(source: SourceGraph) -> SourceGraph:
    originals: dict[str, str] = {}
    nodes, outputs = [], set(source.outputs)
    for node in source.nodes:
        if not originals.keys().isdisjoint(node.inputs):
            node = replace(node, inputs=tuple(originals.get(name, name) for name in node.inputs))
        if node.kind == "Identity" and len(node.outputs) == 1 and node.inputs[0] and node.outputs[0] not in outputs:
            originals[node.outputs[0]] = node.inputs[0]
        else:
            nodes.append(node)
    return replace(source, nodes=tuple(nodes))


def merge_double_pairs(source: SourceGraph) -> SourceGraph:
    """Two quantize-dequantize pairs in a row become one that covers the overlap of their ranges."""
    readers = defaultdict(list)
    for index, node in enumerate(source.nodes):
        for name in node.inputs:
            readers[name].append(index)
    nodes, tensors, outputs, removed = list(source.nodes), dict(source.tensors), set(source.outputs), set()

    def followers(index: int, kind: str) -> list[int]:
        """The readers of a node's output, if all are of this kind and nothing else sees it."""
        name = nodes[index].outputs[0]
        suited = name not in outputs and all(
            nodes[i].kind == kind and nodes[i].inputs[0] == name for i in readers[name]
        )
        return readers[name] if suited else []

    def parameters(*pair: int) -> tuple[Array, Array] | None:
        """The scale and zero point, if they are constant, single and the same in all these nodes."""
        stored = [tensors[n].data if n in tensors else None for index in pair for n in nodes[index].inputs[1:]]
        values = [value.reshape(()) for value in stored if value is not None and value.size == 1]
        if len(values) != 2 * len(pair) or values[0].dtype != np.float32 or values[1].dtype.kind not in "iu":
            return None
        return (values[0], values[1]) if all(a == b for a, b in zip(values, values[2:], strict=False)) else None

    for first in range(len(nodes)):
        while (
            nodes[first].kind == "QuantizeLinear"
            and first not in removed
            and len(middle := followers(first, "DequantizeLinear")) == 1
            and len(second := followers(middle[0], "QuantizeLinear")) == 1
            and (last := followers(second[0], "DequantizeLinear"))
            and (outer := parameters(first, *middle))
            and (inner := parameters(*second, *last))
            and outer[1].dtype == inner[1].dtype
        ):
            names = (hidden_name(f"scale {first}"), hidden_name(f"zero point {first}"))
            for name, data in zip(names, _overlap(outer, inner), strict=True):
                tensors[name] = SourceTensor(name, (), data.dtype, data=data)
            codes = nodes[first].outputs[0]
            nodes[first] = replace(nodes[first], inputs=(nodes[first].inputs[0], *names))
            for index in last:
                nodes[index] = replace(nodes[index], inputs=(codes, *names))
            readers[codes] = last
            removed.update(middle + second)
    kept: tuple[SourceNode, ...] = tuple(node for index, node in enumerate(nodes) if index not in removed)
    return replace(source, tensors=tensors, nodes=kept)


def _overlap(outer: tuple[Array, Array], inner: tuple[Array, Array]) -> tuple[Array, Array]:
    if outer == inner:
        return outer
    dtype = outer[1].dtype
    ends = np.array(type_range(dtype), np.float32)
    lows, highs = zip(*((ends - np.float32(zero_point)) * scale for scale, zero_point in (outer, inner)), strict=True)
    scale = (min(highs) - max(lows)) / (ends[1] - ends[0])
    return np.asarray(scale), saturate(round_float(ends[0] - max(lows) / scale, "half-away"), dtype)
