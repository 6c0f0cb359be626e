"""A model at many input sizes: the right bytes, little new code, and bounded memory."""

import gc
import weakref

import numpy as np
import pytest

import qconv
from qconv.api.feeds import fit
from qconv.api.model import session_of
from qconv.api.recent import Recent
from qconv.codegen.vector import Function
from qconv.codegen.vector.size import SizeRecorder
from qconv.compiler.artifact import Sizes
from tests.support.engines import NATIVE_ISAS, assert_engines_agree, target
from tests.support.layers import FAMILIES, layer
from tests.support.onnx_models import Model
from tests.support.onnx_oracles import EXACT_UINT8, assert_same, run_runtime, runtime_profile


def open_model(with_floats):
    """Every kernel family that takes its sizes at run time."""
    model, rng = Model(), np.random.default_rng(0)
    encoding = (np.float32(0.05), np.uint8(100))

    def conv(x, inputs, outputs, kernel, stride=1, groups=1):
        weights = rng.normal(0, 30, (outputs, inputs // groups, kernel, kernel)).clip(-127, 127).astype(np.int8)
        scale = np.float32(1 / 30 / np.sqrt(weights[0].size))
        geometry = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
        return model.node("QLinearConv", x, *encoding, weights, scale, np.int8(0), *encoding, **geometry)

    x = conv(model.quantize(model.input("x", np.float32, (1, 3, "height", "width")), *encoding), 3, 32, 3, stride=2)
    x = conv(conv(conv(x, 32, 32, 3), 32, 32, 3, groups=32), 32, 64, 1)
    x = model.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = conv(x, 64, 16, 1)
    if not with_floats:
        return model.build(x).SerializeToString()
    y = model.node("Conv", model.dequantize(x, *encoding), rng.normal(0, 0.3, (16, 1, 3, 3)).astype("f4"), group=16)
    y = model.node("Conv", y, rng.normal(0, 0.1, (8, 16, 2, 2)).astype("f4"))
    rows = model.node("Reshape", y, np.int64([8, -1]))
    columns = model.node("Transpose", rows)
    attended = model.node("MatMul", model.node("Softmax", model.node("MatMul", columns, rows)), columns)
    codes, *_ = model.node("DynamicQuantizeLinear", rows, outputs=3)
    sums = model.node("ReduceSum", model.node("Cast", codes, to=6), np.int64([1]))
    products = model.node("MatMulInteger", codes, model.node("Transpose", codes))
    return model.build(x, attended, sums, products).SerializeToString()


def image(height, width):
    return np.random.default_rng(height * width).normal(0, 2, (1, 3, height, width)).astype(np.float32)


def executable_for(model, x):
    session = session_of(model)
    return session.executable(fit(session.edges, x), "native")


@pytest.mark.parametrize("threads", [1, 2])
def test_every_size_gives_the_reference_engines_bits(threads):
    model = qconv.load(open_model(with_floats=True), threads=threads)
    sizes = [(70, 90), (64, 64), (71, 133), (101, 58), (15, 14), (96, 97), (70, 90), (64, 64)]
    for x in (image(*size) for size in sizes):
        assert_same(model.run(x), model.run(x, engine="reference"))


def test_new_sizes_give_the_runtimes_bytes_with_the_first_ones_code_and_weights():
    content = open_model(with_floats=False)
    model = qconv.load(content, runtime_profile(), threads=1)
    first = executable_for(model, image(120, 200)).artifact
    for x in (image(*size) for size in [(121, 190), (133, 207), (150, 171), (112, 256)]):
        assert_same(model.run(x), run_runtime(content, x, EXACT_UINT8))
        artifact = executable_for(model, x).artifact
        assert len(set(artifact.symbols) - set(first.symbols)) <= 1
        assert artifact.weights is first.weights


@pytest.mark.parametrize("family", FAMILIES)
def test_a_kernel_stays_inside_its_buffers_at_each_size(family):
    for growth in (8, 1, 5, 0):
        graph, inputs = layer(**FAMILIES[family] | {"size": FAMILIES[family]["size"] + growth})
        assert_engines_agree(graph, inputs, target(NATIVE_ISAS[-1]), sizes=Sizes(are_open=True))


def test_sizes_are_kept_up_to_a_number_of_bytes(monkeypatch):
    model = qconv.load(open_model(with_floats=False), threads=1)

    def run_and_watch(width):
        model.run(x := image(40, width))
        return weakref.ref(executable_for(model, x))

    kept = [run_and_watch(width) for width in range(100, 120)]
    assert all(reference() for reference in kept)
    monkeypatch.setattr(Recent, "MOST_BYTES", 2**20)
    kept.append(run_and_watch(120))
    gc.collect()
    alive = [reference() is not None for reference in kept]
    assert alive == sorted(alive)
    assert 2 <= sum(alive) < 12
    assert_same(model.run(image(40, 100)), model.run(image(40, 100), engine="reference"))


def test_code_serves_only_the_sizes_that_meet_its_conditions():
    recorder = SizeRecorder(Function(), 0)
    length, step = recorder.given(100), recorder.given(8)
    assert length > 64
    assert len(range(length % step)) == 4
    (length // step * 3 + 1).loaded()
    sizing = recorder.sizing()
    assert sizing.table([100, 8]) == [37]
    assert sizing.table([74, 10]) == [22]
    assert sizing.table([60, 8]) is None
    assert sizing.table([101, 8]) is None
