"""Runs a plan on the native engine."""

import time
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from qconv.arithmetic.types import Array
from qconv.compiler.planner import make_plan
from qconv.compiler.steps import KernelStep, Plan, ReferenceStep, Step
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.kernels.base import Target
from qconv.runtime.program import Program
from qconv.runtime.routines import Code
from qconv.runtime.summary import StepSummary, Summary
from qconv.runtime.workspace import Stretch, Workspace

_WORK_WORTH_WAKING = 400_000
_WORK_PER_CALL = 5e8
"""Ctrl-C waits for the native call to return, so a batch is cut into calls of about a twentieth of a second."""

_Part = Stretch | ReferenceStep


def plan_for(graph: Graph, wanted: Sequence[str], target: Target, threads: int) -> tuple[Plan, int]:
    """The plan, and the threads that one sample is worth."""
    plan = make_plan(graph, wanted, target.isa, threads)
    if threads > 1 and plan.work < _WORK_WORTH_WAKING:
        return make_plan(graph, wanted, target.isa, 1), 1
    return plan, threads


class NativeExecutable:
    def __init__(self, graph: Graph, wanted: Sequence[str], target: Target, threads: int, limits: Limits) -> None:
        self.plan, self._sample_threads = plan_for(graph, wanted, target, threads)
        plan, self._checked = self.plan, target.checked
        working_bytes = plan.arena_bytes + self._sample_threads * plan.scratch_bytes
        limits.check("arena_bytes", working_bytes, "bytes of working memory")
        self._stack_threads = min(threads, limits.arena_bytes // max(plan.arena_bytes + plan.scratch_bytes, 1))
        self._results = [(graph.tensors[name].shape, graph.tensors[name].dtype) for name in wanted]
        self._program = Program(plan, target)
        self._code = Code(self._program)
        self._is_one_stretch = bool(plan.steps) and all(isinstance(step, KernelStep) for step in plan.steps)
        self._idle: dict[bool, list[tuple[Workspace, list[_Part]]]] = {False: [], True: []}

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        results = [np.empty(shape, dtype) for shape, dtype in self._results]
        self.run_in_place([*map(np.ascontiguousarray, inputs), *results])
        return results

    def run_stack(self, inputs: Sequence[Array]) -> list[Array]:
        samples, threads = len(inputs[0]), self._stack_threads
        results = [np.empty((samples, *shape), dtype) for shape, dtype in self._results]
        externals = [*map(np.ascontiguousarray, inputs), *results]
        # Whole samples need no waiting between steps. Those that would leave threads idle are shared instead.
        whole = samples - (samples % threads if self._sample_threads > 1 else 0) if self._is_one_stretch else 0
        if whole:
            workspace, (stretch,) = taken = self._take(by_sample=True)
            assert isinstance(stretch, Stretch)
            workspace.bind(externals)
            per_call = threads * max(1, int(_WORK_PER_CALL / self.plan.work))
            for first in range(0, whole, per_call):
                stretch.run(first, min(per_call, whole - first))
            self._give_back(taken)
        if whole < samples:
            self.run_in_place(externals, range(whole, samples))
        return results

    def summary(self) -> Summary:
        steps = tuple(
            StepSummary(step.nodes, step.kernel.describe(), True)
            if isinstance(step, KernelStep)
            else StepSummary(step.nodes, "reference", False)
            for step in self.plan.steps
        )
        stretches = sum(native for native, _ in groupby(step.native for step in steps))
        program = self._program
        return Summary(program.target.isa_name, self.plan.arena_bytes, program.constant_bytes, stretches, steps)

    def time_steps(self, inputs: Sequence[Array], repeats: int) -> list[float]:
        """The best seconds for each step. They run in order, so each finds the caches as it would in a real run."""
        externals = [*map(np.ascontiguousarray, inputs), *(np.empty(*result) for result in self._results)]
        workspace = Workspace(self._program, self._code, self._sample_threads, by_sample=False)
        workspace.bind(externals)
        parts = [part for step in self.plan.steps for part in _parts(workspace, [step])]
        best = [float("inf")] * len(parts)
        for _ in range(repeats):
            for index, part in enumerate(parts):
                start = time.perf_counter()
                if isinstance(part, Stretch):
                    part.run()
                else:
                    workspace.run_reference(part, externals, 0)
                best[index] = min(best[index], time.perf_counter() - start)
        return best

    def run_in_place(self, externals: list[Array], samples: Sequence[int] = (0,)) -> None:
        """Run these samples one after another. `externals` are the C-contiguous inputs, then the outputs."""
        workspace, parts = taken = self._take(by_sample=False)
        workspace.bind(externals)
        for sample in samples:
            for part in parts:
                if isinstance(part, Stretch):
                    part.run(sample)
                else:
                    workspace.run_reference(part, externals, sample)
        self._give_back(taken)

    def _take(self, by_sample: bool) -> tuple[Workspace, list[_Part]]:
        try:
            return self._idle[by_sample].pop()
        except IndexError:
            threads = self._stack_threads if by_sample else self._sample_threads
        workspace = Workspace(self._program, self._code, threads, by_sample)
        return workspace, _parts(workspace, self.plan.steps)

    def _give_back(self, taken: tuple[Workspace, list[_Part]]) -> None:
        if self._checked:
            taken[0].check_bounds()
        self._idle[taken[0].by_sample].append(taken)


def _parts(workspace: Workspace, steps: Sequence[Step]) -> list[_Part]:
    parts: list[_Part] = []
    for _, group in groupby(steps, key=type):
        run = list(group)
        kernels = [step for step in run if isinstance(step, KernelStep)]
        parts += [Stretch(workspace, kernels)] if kernels else [s for s in run if isinstance(s, ReferenceStep)]
    return parts
