"""What the planner fuses, what it leaves as a view, and how it shares memory."""

from itertools import combinations

import pytest

from qconv.arithmetic.types import FLOAT32, UINT8
from qconv.codegen.isa import ISAS
from qconv.compiler.planner import make_plan
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Pad
from qconv.graph.quantized import float_add
from qconv.graph.window import Window
from qconv.profiles import PROFILES
from tests.support.engines import assert_engines_agree, target
from tests.support.random_graphs import RandomGraph, random_graph


def kernels(graph, wanted=None):
    return [step.kernel.describe() for step in make_plan(graph, wanted or graph.outputs, ISAS["avx2"], 1).steps]


def block():
    g = RandomGraph(1, PROFILES["onnxruntime"])
    (x,) = g.start(((1, 9, 9, 16), UINT8))
    padded = g.emit(Pad((0, 1, 1, 0), (0, 1, 1, 0), 7), x)
    y = g.conv(padded, True, Window.of((3, 3)), outputs=16, groups=1, zero_point=7)
    total = g.emit(Map(float_add, ratios=(0.5, 0.75), offset=-3, dtype=UINT8), x, y)
    return g.finish([total])


def test_padding_and_residual_join_the_convolution():
    graph, inputs = block()
    assert len(kernels(graph)) == 1
    assert_engines_agree(graph, inputs, target("avx2"))


def test_a_wanted_tensor_is_not_fused_away():
    graph, _ = block()
    assert [kernel.split()[0] for kernel in kernels(graph, graph.traced)][-1] == "map"


def test_concatenation_needs_no_copy_and_quantization_changes_the_layout():
    g = RandomGraph(2, PROFILES["onnxruntime"])
    x = g.quantize(*g.start(((1, 3, 20, 20), FLOAT32)), UINT8)
    branches = [g.conv(x, False, Window.of((1, 1)), outputs=count, groups=1) for count in (8, 24)]
    nested = g.emit(Concat(1), g.emit(Concat(1), *branches), x)
    graph, inputs = g.finish([g.conv(nested, False, Window.of((20, 20)), outputs=4, groups=1)])
    assert [kernel.split()[0] for kernel in kernels(graph)] == ["transposing", "dense", "dense", "dense"]
    assert_engines_agree(graph, inputs, target("avx2"))


@pytest.mark.parametrize("seed", range(40))
def test_buffers_that_are_alive_together_do_not_overlap(seed):
    graph, _ = random_graph(seed)
    plan = make_plan(graph, graph.outputs, ISAS["avx2"], 1)
    uses = {buffer: [] for buffer in plan.arena_offsets}
    for time, step in enumerate(plan.steps):
        for view in step.request.views.values():
            uses.get(view.buffer, []).append(time)
    for a, b in combinations(sorted(uses, key=plan.arena_offsets.get), 2):
        together = uses[a][0] <= uses[b][-1] and uses[b][0] <= uses[a][-1]
        empty = not plan.buffers[b].nbytes
        assert empty or not together or plan.arena_offsets[a] + plan.buffers[a].nbytes <= plan.arena_offsets[b]
    assert plan.live_bytes <= plan.arena_bytes
