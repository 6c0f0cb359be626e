"""The Arm kernels, cross-compiled and emulated, against the reference."""

import pytest

from qconv.kernels.base import Target
from tests.support import sweeps
from tests.support.emulator import CPUS, emulated
from tests.support.engines import assert_engines_agree
from tests.support.layers import FAMILIES, layer
from tests.support.random_floats import random_floats
from tests.support.random_graphs import random_graph, random_layer


def check(case, isa, folder, cpu=None, threads=1):
    with emulated(folder, cpu or CPUS[isa]) as allocate:
        assert_engines_agree(*case, Target(isa), threads, [allocate])


@pytest.mark.tools
@pytest.mark.parametrize("isa", CPUS)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernel_family(family, isa, tmp_path):
    check(layer(**FAMILIES[family], match="tflite-micro"), isa, tmp_path, threads=3)


@pytest.mark.parametrize("isa", CPUS)
@pytest.mark.parametrize("seed", [sweeps.case(seed, in_ci=seed < 3) for seed in range(15)])
@pytest.mark.parametrize("make", [random_layer, random_graph, random_floats])
def test_random(make, seed, isa, tmp_path):
    check(make(100 * list(CPUS).index(isa) + seed), isa, tmp_path, threads=1 + seed % 2)


@pytest.mark.tools
def test_the_emulator_really_runs_the_new_instructions(tmp_path):
    with pytest.raises(ChildProcessError):
        check(layer(**FAMILIES["pointwise"]), "neon-i8mm", tmp_path, cpu=CPUS["neon-dot"])
