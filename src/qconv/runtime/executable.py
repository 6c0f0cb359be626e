"""A lowered graph made ready to run on one engine."""

import time
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Protocol

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen import llvm
from qconv.codegen.isa import chosen_isa
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.kernels.base import Target
from qconv.reference import run_graph, run_op
from qconv.runtime.native_executable import NativeExecutable, plan_for
from qconv.runtime.summary import StepSummary, Summary


class Executable(Protocol):
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """New arrays for the wanted tensors. The inputs have the graph's shapes and types."""

    def run_stack(self, inputs: Sequence[Array]) -> list[Array]:
        """The same for inputs and results with one more axis in front, which counts samples."""

    def summary(self) -> Summary: ...

    def time_steps(self, inputs: Sequence[Array], repeats: int) -> list[float]:
        """The best seconds for each step of the summary."""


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

    def summary(self) -> Summary:
        steps = tuple(StepSummary((node.output,), "reference", False) for node in self._graph.nodes)
        return Summary("reference", 0, 0, 0, steps)

    def time_steps(self, inputs: Sequence[Array], repeats: int) -> list[float]:
        graph = self._graph
        feeds, names = dict(zip(graph.inputs, inputs, strict=True)), list(graph.tensors)
        values = dict(zip(names, run_graph(graph, feeds, names), strict=True))
        best = [float("inf")] * len(graph.nodes)
        for index, node in list(enumerate(graph.nodes)) * repeats:
            start = time.perf_counter()
            run_op(node.op, *(values[name] for name in node.inputs))
            best[index] = min(best[index], time.perf_counter() - start)
        return best


def prepare(graph: Graph, wanted: Sequence[str], engine: str, threads: int, limits: Limits) -> Executable:
    if engine == "native" and _native_is_available():
        return NativeExecutable(graph, wanted, Target(chosen_isa().name), threads, limits)
    limits.check("arena_bytes", graph.live_bytes(), "bytes of working memory")
    return ReferenceExecutable(graph, wanted)


def scratch_bytes(graph: Graph, threads: int) -> int:
    plan, threads = plan_for(graph, graph.outputs, Target(chosen_isa().name), threads)
    return plan.arena_bytes + threads * plan.scratch_bytes


@cache
def _native_is_available() -> bool:
    if not (available := llvm.can_execute()):
        message = "this process may not have executable memory, so qconv uses its slower reference engine"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return available
