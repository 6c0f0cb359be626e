"""Takes a source graph apart."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qconv.graph.source import SourceGraph, SourceNode, SourceTensor
from qconv.graph.tensor import Tensor


def leading_to(source: SourceGraph, outputs: Sequence[str]) -> SourceGraph:
    """The nodes that these tensors depend on, in this call or, through a variable, in an earlier one."""
    needed, kept, variables = set(outputs), set[SourceNode](), set(source.variables)
    count = -1
    while len(kept) > count:
        count = len(kept)
        for node in reversed(source.nodes):
            if not needed.isdisjoint((*filter(None, node.outputs), *variables.intersection(node.inputs))):
                kept.add(node)
                needed.update(node.inputs)
    nodes = tuple(node for node in source.nodes if node in kept)
    unused = variables - needed
    tensors = {name: x for name, x in source.tensors.items() if name not in unused}
    variables_kept = tuple(name for name in source.variables if name in needed)
    return with_outputs(replace(source, tensors=tensors, nodes=nodes, variables=variables_kept), outputs)


def between(source: SourceGraph, inputs: Sequence[Tensor], output: str) -> SourceGraph:
    """The nodes that lead from these tensors to that one, as a model of their own."""
    given = {x.name: SourceTensor(x.name, x.shape, x.dtype, x.quantization) for x in inputs}
    rest = tuple(node for node in source.nodes if given.keys().isdisjoint(node.outputs))
    part = leading_to(replace(source, nodes=rest, inputs=tuple(given), whole=None), [output])
    used = {output, *(name for node in part.nodes for name in (*node.inputs, *node.outputs))}
    return replace(part, tensors={name: x for name, x in part.tensors.items() if name in used} | given)


def with_outputs(source: SourceGraph, outputs: Sequence[str]) -> SourceGraph:
    """A tensor that the file does not declare has any shape and type."""
    undeclared = {name: SourceTensor(name, None, np.dtype(np.float32)) for name in outputs}
    return replace(source, tensors=source.tensors | undeclared | source.tensors, outputs=tuple(outputs))


def split_at(source: SourceGraph, is_late: Callable[[SourceNode], object]) -> tuple[SourceGraph, list[SourceNode]]:
    """The graph without the late nodes and all that follows them, and those nodes.

    Its outputs are the model's that remain, and then the computed tensors and inputs that the others read.
    """
    lost, early, late = set[str](), list[SourceNode](), list[SourceNode]()
    for node in source.nodes:
        follows = is_late(node) or not lost.isdisjoint(node.inputs)
        (late if follows else early).append(node)
        if follows:
            lost.update(filter(None, node.outputs), set(source.variables).intersection(node.inputs))
    known = {*source.inputs, *(name for node in early for name in node.outputs if name)}
    read = (name for node in late for name in node.inputs if name in known)
    outputs = dict.fromkeys((*(name for name in source.outputs if name not in lost), *read))
    return replace(with_outputs(source, tuple(outputs)), nodes=tuple(early)), late
