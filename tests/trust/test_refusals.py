"""A kernel that meets bad data sets a flag, and the reference engine then says what was wrong."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from qconv.codegen.vector import I64
from qconv.compiler import assembly
from qconv.compiler.arena import with_arena
from qconv.compiler.steps import Buffer, KernelStep
from qconv.compiler.views import View
from qconv.errors import InvalidValueError
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.graph.tensor import Tensor
from qconv.kernels.base import Kernel, Target
from qconv.runtime.native_executable import NativeExecutable

INT64 = np.dtype(np.int64)


@dataclass(frozen=True)
class DoubleUnlessNegative(Kernel):
    def emit(self, k):
        x = k.buffer("input", I64).load()
        k.buffer("output", I64).store(x + x)
        with k.f.when(x < 0):
            k.buffer("refusal", I64).store(k.f.scalar(1))

    def describe(self):
        return "double"


def name_the_cause(inputs):
    raise InvalidValueError(f"found {inputs[0].min()}")


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_refusal_raises_and_leaves_the_model_usable(monkeypatch, checked, threads):
    views = {"input": View.dense(0, INT64, (1,)), "output": View.dense(1, INT64, (1,))}
    step = KernelStep(DoubleUnlessNegative(), 1, views, dict, 1.0, may_refuse=True)
    plan = with_arena([Buffer("input", 8), Buffer("output", 8)], [step])
    monkeypatch.setattr(assembly, "make_plan", lambda *_: plan)
    graph = Graph({name: Tensor(name, (1,), INT64) for name in "xy"}, (), ("x",), ("y",))
    artifact = assembly.compile_graph(graph, ["y"], Target("generic", checked=checked), threads, Limits())
    model = NativeExecutable(artifact, lambda: SimpleNamespace(run=name_the_cause, run_stack=name_the_cause))
    for run, good, bad in ((model.run, [4], [-7]), (model.run_stack, [[1], [2], [3], [4]], [[1], [2], [-7], [4]])):
        with pytest.raises(InvalidValueError, match="found -7"):
            run([np.int64(bad)])
        np.testing.assert_array_equal(run([np.int64(good)])[0], np.int64(good) * 2)
