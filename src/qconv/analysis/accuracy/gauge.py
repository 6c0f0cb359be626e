"""Where in the float model harm is measured, and how."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qconv.analysis.accuracy import operators
from qconv.analysis.accuracy.operators import plain
from qconv.analysis.subject import literal_profile
from qconv.api.session import Session
from qconv.arithmetic.types import Array
from qconv.graph.cutting import leading_to, split_at
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.movement import Concat, Reshape, Slice, Transpose
from qconv.graph.source import SourceNode
from qconv.reference import run_op

_DEEPEST = 8


def measurable(session: Session) -> Session:
    """The float model as its file states it, up to where it picks classes or boxes, with the logits as outputs too.

    A softmax that is sure of its answer hides an error which would flip a closer case.
    """
    whole = source = replace(session.source, whole=None)
    early, _ = split_at(whole, lambda node: plain(node.kind) in operators.CHOOSE)
    if not set(early.outputs) <= set(whole.inputs):
        source = early
    writers = {name: node for node in source.nodes for name in node.outputs}
    logits = filter(None, (_logits(name, writers) for name in source.outputs))
    part = leading_to(source, tuple(dict.fromkeys((*source.outputs, *logits))))
    return Session(part, literal_profile(whole), session.threads, session.engine, session.limits)


def _logits(name: str, writers: dict[str, SourceNode]) -> str | None:
    while (node := writers.get(name)) and plain(node.kind) in operators.KEEP_EVERY_VALUE - {"concat"}:
        name = node.inputs[0]
    return node.inputs[0] if node and plain(node.kind) == "softmax" else None


def measured_tensors(graph: Graph) -> list[str]:
    computed = [name for name in graph.outputs if graph.tensors[name].data is None]
    return [name for name in computed if graph.tensors[name].dtype.kind == "f"] or computed


def parts_of(graph: Graph, name: str) -> Array | None:
    """If the tensor was concatenated, a number from 0 for each value, which tells from which part."""
    writers, count = {node.output: node for node in graph.nodes}, 0

    def labels(name: str, node: Node | None, depth: int) -> Array:
        nonlocal count
        if node and depth and isinstance(node.op, Concat | Reshape | Transpose | Slice):
            return run_op(node.op, *(labels(each, writers.get(each), depth - 1) for each in node.inputs))
        count += 1
        return np.full(graph.tensors[name].shape, count, np.int32)

    found = labels(name, writers.get(name), _DEEPEST)
    numbers, parts = np.unique(found, return_inverse=True) if count > 1 else ((), found)
    return parts.reshape(found.shape) if len(numbers) > 1 else None


class Gauge:
    """Sums squares over each part of each output, so that scores count as much as the pixel coordinates beside them."""

    def __init__(self, graph: Graph, measured: Sequence[str]) -> None:
        self._parts = [parts_of(graph, name) for name in measured]

    def squares(self, outputs: Sequence[Array]) -> Array:
        sums = []
        for y, parts in zip(outputs, self._parts, strict=True):
            squares = np.square(np.nan_to_num(y, posinf=0, neginf=0), dtype=np.float64).ravel()
            sums.append([squares.sum()] if parts is None else np.bincount(parts.ravel(), squares))
        return np.concatenate([[], *sums])

    def errors(self, outputs: Sequence[Array], reference: Sequence[Array]) -> Array:
        return self.squares([np.subtract(y, z, dtype=np.float64) for y, z in zip(outputs, reference, strict=True)])


def harm_of(errors: Array, signal: Array) -> float:
    live = signal > 0
    return float(np.sqrt(np.mean(errors[live] / signal[live]))) if live.any() else 0.0
