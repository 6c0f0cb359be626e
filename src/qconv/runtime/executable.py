"""A lowered graph made ready to run on one engine."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from qconv.arithmetic.rounding import Array
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.reference import run_graph


class Executable(Protocol):
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """New arrays for the wanted tensors. The inputs have the graph's shapes and types."""

    def run_stack(self, inputs: Sequence[Array]) -> list[Array]:
        """The same for inputs and results with one more axis in front, which counts samples."""


class ReferenceExecutable:
    def __init__(self, graph: Graph, wanted: Sequence[str]) -> None:
        self._graph, self._wanted = graph, wanted

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return run_graph(self._graph, dict(zip(self._graph.inputs, inputs, strict=True)), self._wanted)

    def run_stack(self, inputs: Sequence[Array]) -> list[Array]:
        tensors = [self._graph.tensors[name] for name in self._wanted]
        results = [np.empty((len(inputs[0]), *tensor.shape), tensor.dtype) for tensor in tensors]
        for sample in range(len(inputs[0])):
            for result, value in zip(results, self.run([x[sample, ...] for x in inputs]), strict=True):
                result[sample] = value
        return results


def prepare(graph: Graph, wanted: Sequence[str], engine: str, threads: int, limits: Limits) -> Executable:
    return ReferenceExecutable(graph, wanted)


def scratch_bytes(graph: Graph, threads: int) -> int:
    return 0
