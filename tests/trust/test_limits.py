"""Past a limit the refusal comes before the allocation. Below it, the work of loading grows linearly."""

import cProfile
import pstats
import sys

import numpy as np
import pytest

import qconv
from tests.support.processes import chain, run

X = np.zeros((1, 4, 4, 8), np.int8)


@pytest.mark.parametrize("limit", ["tensor_bytes", "rank", "nodes", "arena_bytes"])
def test_each_limit_is_enforced_and_named(limit):
    with pytest.raises(qconv.QConvError, match=rf"at most 2 \(Limits.{limit}\)"):
        qconv.load(chain(3), limits=qconv.Limits(**{limit: 2})).run(X)


@pytest.mark.skipif(sys.platform != "linux", reason="uses RLIMIT_AS")
def test_refusals_under_a_memory_cap():
    run("""
        import resource, pytest
        from tests.support.tflite_builder import ModelBuilder
        def padded(side, copies):
            builder = ModelBuilder()
            small, shape = builder.input((1, 1), np.int8, 1.0), (side, side)
            pads = builder.constant(np.int32([[0, side - 1]] * 2))
            large = [builder.op("PAD", [small, pads], shape, np.int8, 1.0) for _ in range(copies)]
            total = large.pop()
            for term in large:
                total = builder.op("ADD", [total, term], shape, np.int8, 1.0)
            builder.op("SLICE", [total, *(builder.constant(np.int32([n, n])) for n in (0, 1))], (1, 1), np.int8, 1.0)
            return builder.build()
        check(qconv.load(content))
        cap = int(open("/proc/self/statm").read().split()[0]) * 4096 + 2**28
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        one = np.ones((1, 1), np.int8)
        assert qconv.load(padded(100, 5)).run(one)[0] == 5
        for engine in ("native", "reference"):
            for side, limit in ((10**6, "tensor_bytes"), (40_000, "arena_bytes")):
                with pytest.raises(qconv.QConvError, match=limit):
                    qconv.load(padded(side, 5), engine=engine).run(one)
        with pytest.raises(qconv.QConvError, match="tensor_bytes"):
            qconv.load(content).run(np.broadcast_to(x, (10**7, *x.shape[1:])))
    """)


def test_ten_times_the_layers_take_ten_times_the_calls():
    def calls(layers):
        content, profile = chain(layers), cProfile.Profile()
        profile.runcall(lambda: qconv.load(content, threads=1).run(X))
        return pstats.Stats(profile).total_calls

    calls(2)  # imports and compilation
    assert calls(1000) < 10.5 * calls(100)
