"""Convolution in matrix registers."""

import subprocess
import sys
from ctypes import c_void_p
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from qconv.codegen import llvm
from qconv.codegen.isa import ISAS, best_isa, host
from qconv.codegen.isa.amx import MOST_ROWS, configuration
from qconv.codegen.thread_state import matrix_register_release
from qconv.codegen.vector import Function
from qconv.compiler import routines
from qconv.compiler.artifact import Sizes
from qconv.compiler.assembly import compile_graph
from qconv.compiler.planner import make_plan
from qconv.graph.limits import Limits
from qconv.kernels.base import Target
from qconv.kernels.strip_tile import StripLayout
from qconv.kernels.strips import Strips
from qconv.runtime.native_executable import NativeExecutable
from tests.support.engines import NATIVE_ISAS, assert_engines_agree, target
from tests.support.layers import layer
from tests.support.random_graphs import random_graph, random_layer
from tests.support.sweeps import case

needs_amx = pytest.mark.skipif("amx" not in NATIVE_ISAS, reason="this CPU has no matrix registers")


def strips_in(graph):
    steps = make_plan(graph, graph.outputs, ISAS["amx"], 1).steps
    return [step.kernel for step in steps if isinstance(step.kernel, Strips)]


@pytest.fixture
def always_chosen(monkeypatch):
    offers = Strips.offers
    monkeypatch.setattr(Strips, "offers", lambda *arguments: [replace(step, work=0) for step in offers(*arguments)])


@pytest.mark.parametrize("make", [random_layer, random_graph])
@pytest.mark.parametrize("turn", [*range(10), *(case(turn, in_ci=False) for turn in range(10, 300))])
def test_random_case(always_chosen, make, turn):
    graph, inputs = next(drawn for drawn in map(make, count(40 * turn)) if strips_in(drawn[0]))
    build = Target("amx", portable=turn % 4 == 0 or "amx" not in NATIVE_ISAS, checked=turn % 3 == 0)
    assert_engines_agree(graph, inputs, build, 1 + turn % 2, sizes=Sizes(are_open=turn % 5 < 2))


@pytest.mark.parametrize("seed", [100014, 101321])
def test_planes_whose_taps_lie_together_only_in_a_band_of_one_row(always_chosen, seed):
    graph, inputs = random_graph(seed)
    assert any(kernel.band.window.kernel == (3, 3, 1) and kernel.band.rows > 1 for kernel in strips_in(graph))
    assert_engines_agree(graph, inputs, target("amx", checked=True))


@pytest.mark.parametrize(("inputs", "in_place"), [(64, True), (96, True), (116, False), (130, False)])
def test_a_pointwise_layer_is_read_in_place_unless_a_step_would_pass_its_end(inputs, in_place):
    graph, values = layer(inputs, 80, 13, kernel=1)
    assert [kernel.reads_in_place for kernel in strips_in(graph)] == [in_place]
    assert_engines_agree(graph, values, target("amx"), threads=2)


def test_panels_of_unequal_width():
    graph, values = layer(256, 330, 9, kernel=1)
    (kernel,) = strips_in(graph)
    assert 1 < kernel.panel_blocks < kernel.block_count
    assert kernel.block_count % kernel.panel_blocks
    assert_engines_agree(graph, values, target("amx"))


@pytest.mark.parametrize("row_step", [0, 150, 151, 170, 300, 2000])
@pytest.mark.parametrize("width", [1, 2, 7, 15])
@pytest.mark.parametrize("rows", [1, 3, 37])
def test_each_pixel_has_its_place_in_a_strip_and_no_strip_passes_the_last(rows, width, row_step):
    layout, spacing = StripLayout.of(rows, width, row_step, 10), 10
    starts, (strip, within) = layout.starts(row_step, spacing), np.divmod(layout.places(rows, width), MOST_ROWS)
    offsets = np.add.outer(np.arange(rows) * row_step, np.arange(width) * spacing).ravel()
    assert (starts[strip] + within * spacing == offsets).all()
    assert within.max() < layout.strip_pixels <= MOST_ROWS
    assert starts.max() + (layout.strip_pixels - 1) * spacing == offsets.max()


def test_the_checked_build_catches_a_strip_that_overruns(monkeypatch):
    tables = Strips.tables
    monkeypatch.setattr(Strips, "tables", lambda *arguments: (t := tables(*arguments)) | {"strips": t["strips"] + 1})
    graph, inputs = layer(64, 64, 12, kernel=1)
    artifact = compile_graph(graph, graph.outputs, target("amx", checked=True), 1, Limits())
    with pytest.raises(RuntimeError, match="outside its buffer"):
        NativeExecutable(artifact, None).run(inputs)


@needs_amx
def test_a_system_that_withholds_the_registers_gets_the_vector_kernels(monkeypatch):
    monkeypatch.setattr(host, "grants_matrix_registers", lambda: False)
    assert best_isa().name == "avx512-vbmi"


@needs_amx
def test_the_shapes_that_another_library_set_survive_a_run():
    def instruction(name):
        (f := Function()).effect(f"llvm.x86.{name}", f.table)
        return llvm.load_function(f.text, routines.host_machine(target("amx")), c_void_p)

    load, store = instruction("ldtilecfg"), instruction("sttilecfg")
    theirs, found = configuration([(3, 8), (5, 64)]), np.ones(8, np.int64)
    graph, values = layer(64, 64, 12, kernel=1)
    assert strips_in(graph)
    load(theirs.ctypes.data)
    assert_engines_agree(graph, values, target("amx"))
    store(found.ctypes.data)
    assert found.tolist() == theirs.tolist()
    matrix_register_release()()
    store(found.ctypes.data)
    assert not found.any()


@needs_amx
def test_a_new_process_asks_for_the_registers_even_if_its_code_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("QCONV_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("QCONV_ISA", raising=False)
    program = """
import numpy as np, qconv
x, w, one = np.full((1, 256, 14, 14), 2, np.uint8), np.ones((64, 256, 1, 1), np.int8), np.float32(1)
print(np.unique(qconv.qlinear_conv(x, one, np.uint8(0), w, one, np.int8(0), np.float32(4), np.uint8(0))))
"""
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[128]\n"
