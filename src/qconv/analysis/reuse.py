"""Tells a tensor that was overwritten before it was dumped from one that was computed wrongly."""

import numpy as np

from qconv.analysis.gaps import differs
from qconv.analysis.layers import Values, layers_of
from qconv.analysis.observed import agrees
from qconv.arithmetic.types import Array
from qconv.graph.lowered import Graph
from qconv.io.dumps import Dump

_TELLING_BYTES, _FEWEST_DISTINCT = 24, 8


def reuse_of(name: str, graph: Graph, ours: Values, dump: Dump, agreeing: set[str]) -> str | None:
    """Why the dump's `name` cannot be what the `agreeing` tensors were computed from, or None if it can."""
    observed = dump.against(name, ours[name])
    wrong = differs(observed, ours[name])
    if not wrong.any():
        return None
    source = _source(name, observed, wrong, graph, ours)
    far = np.abs(observed[wrong].astype(np.float64) - ours[name][wrong]) > 2 * (observed.dtype.kind != "f")
    if not source and not (far.size >= _FEWEST_DISTINCT and 2 * far.sum() > far.size):
        return None
    readers = [layer for layer in layers_of(graph, {name, *agreeing}).values() if name in layer.inputs]
    for layer in readers:
        if not agrees(dump, layer.output, layer.run({**ours, name: observed})):
            later = f"#{graph.traced.index(layer.output)}"
            holds = f", and it holds bytes of #{graph.traced.index(source)}" if source else ""
            return (
                f"{later} comes later and agrees, which it would not if it had been computed from these values{holds}. "
                "So this tensor's memory was reused before it was dumped: dump each tensor as soon as its layer has run"
            )
    return None


def _source(name: str, observed: Array, wrong: Array, graph: Graph, ours: Values) -> str | None:
    """A later tensor that holds the bytes which follow the first wrong value."""
    start = int(wrong.argmax()) * observed.itemsize
    sought = observed.tobytes()[start : start + _TELLING_BYTES]
    if len(set(sought)) < _FEWEST_DISTINCT:
        return None
    later = graph.traced[graph.traced.index(name) + 1 :]
    return next((each for each in reversed(later) if sought in ours[each].tobytes()), None)
