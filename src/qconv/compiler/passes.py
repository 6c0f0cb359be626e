"""Rewrites of a lowered graph that make it easier to fuse. No wanted tensor changes."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import BYTE_TYPES, Array, every_value
from qconv.compiler.short_add import shortened
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import Op
from qconv.graph.ops.indexing import Gather, checked_index
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape, Slice
from qconv.graph.ops.reduction import Reduce
from qconv.graph.quantized import tabulated
from qconv.graph.tensor import Tensor
from qconv.reference import run_op


def prepared(graph: Graph, wanted: Collection[str]) -> Graph:
    """New nodes take the `name` of the output that they stand for, which is how a step lists what it covers."""
    tensors, aliases, nodes = dict(graph.tensors), dict[str, str](), list[Node]()
    for node in graph.nodes:
        node = replace(node, inputs=tuple(aliases.get(name, name) for name in node.inputs), name=node.output)
        if (
            isinstance(node.op, Reshape)
            and node.op.shape == tensors[node.inputs[0]].shape
            and node.output not in wanted
        ):
            aliases[node.output] = node.inputs[0]
        else:
            nodes += _taken_apart(node, tensors)
    return replace(graph, tensors=tensors, nodes=_tabulated(nodes, tensors))


def _taken_apart(node: Node, tensors: dict[str, Tensor]) -> Iterator[Node]:
    """A reduction's formulas become nodes, as does the check of a gather's indices. A regular gather is a slice."""

    def inner(op: Op, name: str, role: str) -> Node:
        output = f"\0{role} of {node.output}"
        tensors[output] = Tensor(output, *op.result(tensors[name]), internal=True)
        return replace(node, op=op, inputs=(name,), output=output)

    op, (first, *rest) = node.op, node.inputs
    if isinstance(op, Reduce):
        if op.terms:
            yield (terms := inner(op.terms, first, "terms"))
            first = terms.output
        if op.finish:
            yield (totals := inner(replace(op, terms=None, finish=None), first, "totals"))
            yield replace(node, op=op.finish, inputs=(totals.output,))
        else:
            yield replace(node, op=replace(op, terms=None), inputs=(first,))
    elif isinstance(op, Gather):
        shape, indices = tensors[first].shape, tensors[rest[0]]
        check = Map(checked_index, size=shape[op.axis])
        checked = inner(check, indices.name, "indices")
        if indices.data is None:
            yield checked
        else:
            tensors[checked.output] = replace(tensors[checked.output], data=(places := run_op(check, indices.data)))
            if kept := _progression(places.ravel()):
                ranges = tuple(kept if axis == op.axis else range(size) for axis, size in enumerate(shape))
                yield (sliced := inner(Slice(ranges), first, "slice"))
                yield replace(node, op=Reshape(tensors[node.output].shape), inputs=(sliced.output,))
                return
        yield replace(node, inputs=(first, checked.output))
    elif isinstance(op, Map):
        yield replace(node, op=shortened(op, tensors[first], tensors[node.output]))
    else:
        yield node


def _progression(places: Array) -> range | None:
    steps = set(np.diff(places).tolist()) or {1}
    if not places.size or len(steps) > 1 or 0 in steps:
        return None
    return range(int(places[0]), int(places[-1]) + (step := steps.pop()), step)


def _tabulated(nodes: list[Node], tensors: dict[str, Tensor]) -> tuple[Node, ...]:
    """Bytes that several maps make of one tensor of bytes are one table, whatever rounding lies between."""
    tables: dict[str, tuple[str, Array]] = {}
    rewritten = []
    for node in nodes:
        inputs, output = [tensors[name] for name in node.inputs], tensors[node.output]
        varying = [x for x in inputs if x.data is None or x.size != 1]
        sources = {tables[x.name][0] if x.name in tables else x.name for x in varying}
        source = tensors[next(iter(sources), node.output)]
        suits = len(sources) == 1 and source.dtype in BYTE_TYPES and source.shape == output.shape
        if suits and isinstance(node.op, Map) and node.op.is_uniform(*inputs):
            own = (source.name, every_value(source.dtype))
            operands = [tables.get(x.name, own)[1] if x in varying else np.reshape(x.data, ()) for x in inputs]  # type: ignore[arg-type]
            tables[node.output] = source.name, (table := run_op(node.op, *operands))
            if output.dtype in BYTE_TYPES and any(x.name in tables for x in varying):
                node = replace(node, op=Map(tabulated, table=table), inputs=(source.name,))
        rewritten.append(node)
    return tuple(rewritten)
