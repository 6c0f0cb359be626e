"""Past a limit the refusal comes before the allocation. Below it, the work of loading grows linearly."""

import cProfile
import pstats
import sys

import numpy as np
import pytest

import qconv
from tests.support.onnx_models import Model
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


def test_computed_constants_are_refused_by_name():
    model = Model()
    sums = model.node("Add", model.node("Expand", np.float32(1), [600]), model.input("x", np.float32, (1,)))
    content = model.build(model.quantize(sums, 1, np.uint8(0))).SerializeToString()
    with pytest.raises(qconv.QConvError, match=r"at most 1,000 \(Limits.constant_bytes\)"):
        qconv.load(content, limits=qconv.Limits(constant_bytes=1000))


@pytest.mark.skipif(sys.platform != "linux", reason="uses RLIMIT_AS")
def test_small_files_that_unfold_are_refused_under_a_memory_cap(tmp_path):
    run(
        f"""
        import resource, pytest, struct, zipfile, zlib
        from PIL import Image
        from qconv.io.inputs import read_input
        from tests.cli.support import TFLITE
        from tests.support.onnx_models import Model
        os.chdir({str(tmp_path)!r})
        def expanded(count, size, source):
            m = Model()
            x = m.input("x", np.float32, (1,))
            small = [m.node("Add", source or np.float32([1]), np.float32(n + 1)) for n in range(count)]
            large = [m.node("Expand", each, [size]) for each in small]
            outputs = [m.quantize(m.node("Add", each, x), 1, np.uint8(0)) for each in large]
            return m.build(*outputs).SerializeToString()
        with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("a.npy", bytes(2**25))
        Image.new("1", (12000, 12000)).save("bomb.png")
        with open("huge.log", "wb") as sparse:
            sparse.truncate(2**33)
        digits, one = qconv.load(TFLITE), np.ones(1, np.float32)
        small = qconv.load(TFLITE, limits=qconv.Limits(tensor_bytes=2**24))
        image = np.zeros(digits.inputs[0].shape, np.int8)
        qconv.diff(digits, image, observed=digits.run(image))
        cap = int(open("/proc/self/statm").read().split()[0]) * 4096 + 2**28
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        attempts = [
            ("constant_bytes", lambda: qconv.load(expanded(12, 375_000_000, None))),
            ("constant_bytes", lambda: qconv.load(expanded(12, 375_000_000, None), "onnx")),
            ("arena_bytes", lambda: qconv.load(expanded(1, 200_000_000, "x"), engine="reference").run(one)),
            ("arena_bytes", lambda: qconv.load(expanded(12, 400_000_000, "x")).run(one)),
            ("arena_bytes", lambda: qconv.diff(expanded(1, 200_000_000, "x"), one, match="onnx")),
            ("tensor_bytes", lambda: read_input("bomb.npz", small)),
            ("tensor_bytes", lambda: read_input("/dev/zero", small)),
            ("tensor_bytes", lambda: qconv.diff(small, image, observed="bomb.npz")),
            ("arena_bytes", lambda: read_input("bomb.png", digits)),
            ("arena_bytes", lambda: qconv.diff(digits, image, observed="huge.log")),
        ]
        for limit, attempt in attempts:
            with pytest.raises(qconv.QConvError, match=limit):
                attempt()
    """,
        PYTHONWARNINGS="ignore",
    )


def test_ten_times_the_layers_take_ten_times_the_calls():
    def calls(layers):
        content, profile = chain(layers), cProfile.Profile()
        profile.runcall(lambda: qconv.load(content, threads=1).run(X))
        return pstats.Stats(profile).total_calls

    calls(2)  # imports and compilation
    assert calls(1000) < 10.5 * calls(100)
