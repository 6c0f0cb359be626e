"""Runs operators and graphs. Each module of this package registers its operators with `compute`."""

from collections.abc import Mapping, Sequence
from functools import singledispatch

import numpy as np

from qconv.arithmetic.types import Array
from qconv.graph.lowered import Graph
from qconv.graph.ops.base import Op

CACHED_VALUES = 2**15
"""So many values at a time keep the steps of a formula in the CPU's cache."""


@singledispatch
def compute(op: Op, *inputs: Array) -> Array:
    raise NotImplementedError(f"{type(op).__name__} has no reference definition")


def run_op(op: Op, *inputs: Array) -> Array:
    # Overflow, infinities and NaN are part of the arithmetic being imitated.
    with np.errstate(all="ignore"):
        return np.asarray(compute(op, *inputs))


def run_graph(graph: Graph, feeds: Mapping[str, Array], wanted: Sequence[str]) -> list[Array]:
    """The `wanted` tensors, each a new array."""
    values = {name: tensor.data for name, tensor in graph.tensors.items() if tensor.data is not None} | dict(feeds)
    last_reader = graph.last_readers()
    kept = set(wanted)
    for node in graph.nodes:
        values[node.output] = run_op(node.op, *(values[name] for name in node.inputs))
        for name in set(node.inputs) - kept:
            if last_reader[name] is node:
                del values[name]
    return [np.array(values[name], order="C") for name in wanted]
