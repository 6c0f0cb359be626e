"""Pairs the two models' layers by their weights, and works out what quantization did to those."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from qconv.analysis.accuracy import operators
from qconv.analysis.accuracy.operators import plain
from qconv.analysis.inspection_hazards import centered_weights
from qconv.arithmetic.types import FLOAT32, INT8, Array, code_range
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.conv import Conv
from qconv.graph.source import SourceGraph, SourceNode

_COMPARED_ROWS, _ALIKE = 64, 0.6
_ROUNDING_IN_STEPS = 0.6
"""Rounding to the nearest leaves 0.29 steps, and methods that round otherwise on purpose leave up to twice that."""


@dataclass(frozen=True, eq=False)
class Weights:
    name: str
    node: Node
    position: int
    levels: int
    values: Array
    """A row for each output channel."""
    in_steps: bool
    """Whether the values are codes less their zero point. Scales for blocks leave them real."""


class Fit(NamedTuple):
    """The float layer's weights, as rows."""

    exact: Array
    rounded: Array
    steps: Array
    """For each row, the float weight that stands for one of the quantized layer's."""


def weights_of(source: SourceGraph, graph: Graph, as_run: Graph) -> list[Weights]:
    """Of the layers that have quantized ones. `graph` is under the literal profile."""
    positions = {node.name: position for node, position in zip(as_run.nodes, as_run.positions(), strict=True)}
    nodes, writers = {x.name: x for x in source.nodes}, {name: x for x in source.nodes for name in x.outputs}
    found: dict[str, Weights] = {}
    for node, position in zip(graph.nodes, graph.positions(), strict=True):
        if not isinstance(node.op, Conv) or not (origin := nodes.get(node.name)) or len(origin.inputs) < 2:
            continue
        name, converters = origin.inputs[3 if "QLinear" in origin.kind or "QGemm" in origin.kind else 1], []
        while (writer := writers.get(name)) and plain(writer.kind) in operators.KEEP_EVERY_VALUE - {"concat"}:
            converters += [writer] * (plain(writer.kind) in operators.CONVERTERS)
            name = writer.inputs[0]
        stored, values = source.tensors.get(name), _rows(node)
        if is_float := node.op.weights.dtype.kind == "f":
            if not stored or (stored.dtype.kind == "f" and len(converters) < 2):
                continue
            scales = _scales(source, converters[0]) if converters else None
            if scales is not None and scales.size in (1, len(values)) and scales.all():
                codes = values / scales.reshape(-1, 1)
                is_float = not np.allclose(codes, np.rint(codes), atol=0.01)
                values = values if is_float else np.rint(codes)
        dtype = stored.dtype if stored and stored.dtype.kind in "iu" else INT8
        bits = next((x.attributes["bits"] for x in (*converters, origin) if "bits" in x.attributes), None)
        lowest, highest = code_range(dtype, bits or getattr(stored, "bits", None))
        name = name if name not in found else f"{name} in {node.name}"
        found.setdefault(
            name, Weights(name, node, positions.get(node.name, position), highest - lowest + 1, values, not is_float)
        )
    return list(found.values())


def _scales(source: SourceGraph, dequantizer: SourceNode) -> Array | None:
    if source.family == "onnx":
        return scales.data if (scales := source.tensors.get(dequantizer.inputs[1])) else None
    return found.scales if (found := source.tensors[dequantizer.inputs[0]].quantization) else None


def _rows(node: Node) -> Array:
    op = node.op
    assert isinstance(op, Conv)
    weights = op.weights if op.weights.dtype.kind == "f" else centered_weights(op)
    return weights.reshape(len(weights), -1).astype(FLOAT32)


def paired_layers(ours: Graph, theirs: Graph) -> dict[Node, Node]:
    """Among layers of one size, those whose filters point the same way, which a folded batch norm does not change."""
    groups: dict[tuple[int, int], tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate((ours, theirs)):
        for node in graph.nodes:
            if isinstance(node.op, Conv):
                groups[node.op.output_channels, node.op.weights.size][side].append(node)
    return {a: b for group in groups.values() for a, b in _paired_in_group(*group)}


def _paired_in_group(ours: list[Node], theirs: list[Node]) -> Iterator[tuple[Node, Node]]:
    directions = {node: _directions(node) for node in (*ours, *theirs)}

    def likeness(a: Node, b: Node) -> float:
        """Coarse, so that the order decides among layers that share their weights."""
        live = directions[a].any(axis=1)
        return round(float(np.abs((directions[a] * directions[b]).sum(axis=1)).sum() / max(live.sum(), 1)), 2)

    choices = [(-likeness(a, b), abs(i - j), i, j) for (i, a), (j, b) in product(enumerate(ours), enumerate(theirs))]
    free, other_free = dict(enumerate(ours)), dict(enumerate(theirs))
    for unlikeness, _, i, j in sorted(choices):
        if -unlikeness > _ALIKE and i in free and j in other_free:
            yield free.pop(i), other_free.pop(j)
    # A change of layout reorders the inputs of a fully connected layer, and then only the order of the layers is left.
    if len(free) == len(other_free):
        yield from zip(free.values(), other_free.values(), strict=True)


def _directions(node: Node) -> Array:
    rows = np.nan_to_num(_rows(node)[:_COMPARED_ROWS].astype(np.float64))
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def fitted(weights: Weights, layer: Node) -> Fit | None:
    """None if the quantized weights are not the float layer's, rounded. A factor for each channel may lie between."""
    exact = _rows(layer)
    # Rounding keeps the order of a row's values, whichever order its places are in.
    reordered = np.empty_like(exact)
    np.put_along_axis(reordered, np.argsort(exact, axis=1), np.sort(weights.values, axis=1), axis=1)
    for values, tolerance in ((weights.values, 0.25), (reordered, 0.02)):
        for axis in (None, 1)[not weights.in_steps :]:
            if _is_rounding(fit := _fit(exact, values, axis), weights, tolerance):
                return fit
    return None


def _fit(exact: Array, values: Array, axis: int | None) -> Fit:
    """With one step for all, or one for each row. Codes that crowd the ends are clipped, and say little about it."""
    is_inner = _is_inner(values)
    is_crowded = (~is_inner).sum(axis, keepdims=True) > (2 if axis else 2 * len(values))
    inner = np.where(is_inner, values, 0).astype(np.float64)
    used = np.where(is_crowded & inner.any(axis, keepdims=True), inner, values)
    steps = (used * exact).sum(axis, keepdims=True) / np.maximum((used * used).sum(axis, keepdims=True), 1e-300)
    return Fit(exact, (values * steps).astype(FLOAT32), np.broadcast_to(steps, (len(values), 1)))


def _is_rounding(fit: Fit, weights: Weights, tolerance: float) -> bool:
    """Without steps to count in, the error may be this share of the weights."""
    if not weights.in_steps:
        return bool(np.linalg.norm(fit.rounded - fit.exact) <= tolerance * np.linalg.norm(fit.exact))
    if not (live := fit.steps[:, 0] != 0).any():
        return True
    errors = (fit.rounded - fit.exact)[live] / fit.steps[live]
    unclipped = _is_inner(np.rint(fit.rounded[live] / fit.steps[live]))
    return not unclipped.any() or bool(np.sqrt(np.mean(np.square(errors[unclipped]))) <= _ROUNDING_IN_STEPS)


def _is_inner(codes: Array) -> Array:
    """Codes so few that all but 0 are at an end have no inside."""
    return ((codes > codes.min()) & (codes < codes.max())) | (np.ptp(codes) <= 2)


def clipped_share(weights: Weights, fit: Fit) -> float:
    if not weights.in_steps or not (live := fit.steps[:, 0] != 0).any():
        return 0.0
    codes, exact = np.rint(fit.rounded[live] / fit.steps[live]), fit.exact[live] / fit.steps[live]
    return float(np.count_nonzero(~_is_inner(codes) & (np.abs(exact) > np.abs(codes) + 1.5)) / fit.exact.size)


def with_rows(layer: Node, rows: Array) -> Node:
    op = layer.op
    assert isinstance(op, Conv)
    return replace(layer, op=replace(op, weights=rows.reshape(op.weights.shape).astype(op.weights.dtype)))
