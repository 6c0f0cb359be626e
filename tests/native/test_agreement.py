"""The native engine gives the reference engine's bytes, on every instruction set."""

import numpy as np
import pytest

from qconv.arithmetic.types import FLOAT32, UINT8
from qconv.codegen.isa import ISAS
from qconv.compiler.artifact import Sizes
from qconv.compiler.planner import make_plan
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.movement import Transpose
from qconv.kernels.paired import Paired
from qconv.kernels.winograd import Winograd
from qconv.profiles import PROFILES
from tests.support.engines import NATIVE_ISAS, assert_engines_agree, guarded_allocator, run_native, target
from tests.support.layers import FAMILIES, layer
from tests.support.random_floats import RandomFloats, random_floats
from tests.support.random_graphs import random_graph, random_layer
from tests.support.sweeps import case


def sizes_for(seed):
    return Sizes(are_open=seed % 5 < 2)


def cases(native, portable):
    """Different seeds for each instruction set: more for those that really run here, and most for the best."""
    counts = dict.fromkeys(NATIVE_ISAS, max(native // max(len(NATIVE_ISAS) - 1, 1), portable))
    counts[NATIVE_ISAS[-1]] = native
    return [(isa, 1000 * place + seed) for place, isa in enumerate(ISAS) for seed in range(counts.get(isa, portable))]


@pytest.mark.parametrize(("isa", "seed"), cases(40, 6))
def test_random_layer(isa, seed):
    assert_engines_agree(*random_layer(seed), target(isa, checked=seed % 3 == 0), 1 + seed % 4, sizes=sizes_for(seed))


@pytest.mark.parametrize(("isa", "seed"), cases(22, 3))
def test_random_graph(isa, seed):
    profile = list(PROFILES.values())[seed % len(PROFILES)]
    assert_engines_agree(
        *random_graph(seed, profile), target(isa, checked=seed % 2 == 0), 1 + seed % 3, sizes=sizes_for(seed)
    )


@pytest.mark.parametrize(("isa", "seed"), cases(24, 6))
def test_random_floats(isa, seed):
    assert_engines_agree(*random_floats(seed), target(isa, checked=seed % 2 == 0), 1 + seed % 3, sizes=sizes_for(seed))


@pytest.mark.parametrize("isa", NATIVE_ISAS)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_family(family, isa):
    assert_engines_agree(*layer(**FAMILIES[family]), target(isa), threads=3)


def checked_cases(matches=("onnx", "onnxruntime-avx2", "litert-builtin")):
    """CI checks each family on each instruction set, with the profiles taking turns."""
    return [
        case(family, match, isa, in_ci=match == matches[(row + column) % len(matches)])
        for row, family in enumerate(FAMILIES)
        for column, isa in enumerate(ISAS)
        for match in matches
    ]


@pytest.mark.parametrize(("family", "match", "isa"), checked_cases())
def test_kernel_family_checked(family, match, isa):
    assert_engines_agree(*layer(**FAMILIES[family], match=match), target(isa, checked=True), threads=2)


@pytest.mark.parametrize("inputs", [227, 228])
@pytest.mark.parametrize(("weight", "x"), [(-128, 0), (-128, 255), (127, 0)])
def test_winograd_at_the_edge_of_its_proof(inputs, weight, x):
    """9 * 227 * 128 * 128 is the last such sum below 2**25, which is what F(4 x 4) can hold."""
    graph, values = layer(inputs, 16, 16, weights=weight, x=x)
    sides = [
        s.kernel.side
        for s in make_plan(graph, graph.outputs, ISAS["generic"], 1).steps
        if isinstance(s.kernel, Winograd)
    ]
    assert sides == [4 if 9 * inputs * abs(weight) * 128 < 2**25 else 2]
    assert_engines_agree(graph, values, target("generic"))


def test_winograd_with_inputs_that_maximize_its_transform():
    signs = np.array([1, 1, -1, -1])[np.arange(1, 17) % 4]  # a patch starts in the padding
    graph, values = layer(32, 16, 16, x=np.where(np.outer(signs, signs) > 0, 255, 0))
    for isa in NATIVE_ISAS:
        assert_engines_agree(graph, values, target(isa))


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
def test_winograd_makes_the_filters_of_a_deep_layer_as_it_goes(isa):
    graph, values = layer(200, 128, 16)
    (kernel,) = (
        s.kernel for s in make_plan(graph, graph.outputs, ISAS[isa], 1).steps if "winograd" in s.kernel.describe()
    )
    assert kernel.taps
    assert kernel.slabs > 1
    assert_engines_agree(graph, values, target(isa))


@pytest.mark.parametrize("isa", ["avx2", "avx512"])
@pytest.mark.parametrize(("inputs", "x"), [(256, 255), (256, 0), (250, None)])
def test_pairs_at_the_edge_of_clipping(isa, inputs, x):
    """255 * 128 fits 16 bits and 255 * 129 does not. A few inputs have no safe partner, and -128 cannot be negated."""
    rng = np.random.default_rng(0)
    weights = rng.choice([64, 65, -64, -65, 0], (32, 1, 1, inputs), p=[0.3, 0.005, 0.3, 0.005, 0.39])
    weights[:2, ..., :12] = [[[[127]]], [[[-128]]]]
    weights[5, ..., 40:44] = 127
    graph, values = layer(inputs, 32, 6, kernel=1, weights=weights, x=x)
    assert any(isinstance(step.kernel, Paired) for step in make_plan(graph, graph.outputs, ISAS[isa], 1).steps)
    assert_engines_agree(graph, values, target(isa))


@pytest.mark.parametrize("isa", ["generic", NATIVE_ISAS[-1]])
@pytest.mark.parametrize("dtype", [FLOAT32, UINT8])
@pytest.mark.parametrize("indices", [[[5, 0], [3, 9]], [7, 2, 2], [*range(19, -1, -1), 4]])
def test_a_gather_whose_axis_a_transpose_makes_the_last(isa, dtype, indices):
    g, indices = RandomFloats(0, PROFILES["onnxruntime"]), np.array(indices)
    (source,) = g.start(((3, 20, 40), dtype))
    order = (indices.ndim + 1, *range(indices.ndim + 1))
    graph, _ = g.finish([g.emit(Transpose(order), g.emit(Gather(1), source, indices))])
    x = np.random.default_rng(0).integers(0, 256, source.shape).astype(dtype)
    (found,) = run_native(graph, [x], target(isa), 1, guarded_allocator(True, 0))
    np.testing.assert_array_equal(found, x[:, indices].transpose(order))
