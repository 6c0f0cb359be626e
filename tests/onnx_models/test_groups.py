"""Which QDQ groups become integer operators: exactly those that ONNX Runtime fuses."""

import numpy as np
import onnx
import pytest

import qconv
from qconv.api.model import session_of
from tests.support.onnx_models import Model, random_codes
from tests.support.onnx_oracles import EXACT_UINT8, assert_same, runtime_profile, session

U8 = np.uint8
RNG = np.random.default_rng(0)
X = random_codes(RNG, U8, (2, 4, 12, 12))
W = random_codes(RNG, np.int8, (4, 4, 3, 3)) // 2
W_SCALES = np.float32([0.004, 0.005, 0.006, 0.007])
BIAS = np.int32([500, -700, 90, 3000])
X_SCALE = np.float32(0.05)


def image(m):
    return m.dequantize("x", X_SCALE, U8(120))


def weights(m, w=W, axis=0):
    return m.dequantize(w, W_SCALES, np.zeros(4, np.int8), axis=axis)


def bias(m, error=1.0):
    return m.dequantize(BIAS, X_SCALE * W_SCALES * np.float32(error), np.zeros(4, np.int32), axis=0)


def conv(m, x=None, w=None, b=None):
    return m.node("Conv", x or image(m), w or weights(m), bias(m) if b is None else b)


def rows(m):
    return m.node("Reshape", image(m), [-1, 36])


def matrix(m):
    return weights(m, W.reshape(4, 36).T.copy(), axis=1)


def out(m, y, zero_point=128, scale=0.06):
    return m.quantize(y, scale, U8(zero_point))


def two_readers(m):
    y = conv(m)
    return out(m, y), m.node("Abs", y)


GROUPS = {
    "plain": lambda m: out(m, conv(m)),
    "no bias": lambda m: out(m, m.node("Conv", image(m), weights(m))),
    "idle relu": lambda m: out(m, m.node("Relu", conv(m)), 0),
    "working relu": lambda m: out(m, m.node("Relu", conv(m))),
    "idle clip": lambda m: out(m, m.node("Clip", conv(m), 0.0, 6.0), 0, 6 / 255),
    "nearly idle clip": lambda m: out(m, m.node("Clip", conv(m), 0.0, 6.0), 0, 6 / 254.7),
    "working clip": lambda m: out(m, m.node("Clip", conv(m), 0.0, 6.0), 0),
    "leaky relu": lambda m: out(m, m.node("LeakyRelu", conv(m))),
    "float bias": lambda m: out(m, conv(m, b=np.float32([0.1, -0.2, 0.33, 1]))),
    "bias scale slightly off": lambda m: out(m, conv(m, b=bias(m, 1.009))),
    "bias scale off": lambda m: out(m, conv(m, b=bias(m, 1.02))),
    "float weights": lambda m: out(
        m, conv(m, w=m.name_of(W * np.float32(0.005) + np.float32(0.02)), b=np.float32([1, 0, 2, 0]))
    ),
    "weights quantized in the graph": lambda m: out(
        m, conv(m, w=m.pair(W * np.float32(0.004), 0.005, np.int8(0)), b="")
    ),
    "two readers": two_readers,
    "float output": conv,
    "other output type": lambda m: m.quantize(conv(m), 0.06, np.int8(0)),
    "across a pool": lambda m: out(m, m.node("MaxPool", m.node("Relu", conv(m)), kernel_shape=[2, 2]), 0),
    "across a transpose": lambda m: out(m, m.node("Transpose", conv(m), perm=[0, 2, 3, 1])),
    "across a flatten": lambda m: out(m, m.node("Flatten", conv(m))),
    "across a concat": lambda m: out(m, m.node("Concat", conv(m), conv(m, b=""), axis=1)),
    "after a reshape": lambda m: out(m, conv(m, m.node("Reshape", image(m), [2, 4, 6, 24]))),
    "after a pad": lambda m: out(m, conv(m, m.node("Pad", image(m), [0, 0, 1, 2, 0, 0, 2, 1]))),
    "after a split": lambda m: out(m, conv(m, m.node("Split", image(m), [6, 6], axis=2, outputs=2)[0])),
    "double pair": lambda m: m.pair(m.pair(conv(m), 0.06, U8(128)), 0.04, U8(30)),
    "triple pair": lambda m: m.pair(m.pair(m.pair(conv(m), 0.06, U8(128)), 0.04, U8(30)), 0.03, U8(90)),
    "transposed": lambda m: out(m, m.node("ConvTranspose", image(m), weights(m, axis=1), bias(m), strides=[2, 2])),
    "transposed with float bias": lambda m: out(
        m,
        m.node("ConvTranspose", image(m), weights(m, axis=1), np.float32([0.1, -0.2, 0.33, 1]), strides=[3, 3]),
        scale=0.002,
    ),
    "transposed with float weights": lambda m: out(
        m, m.node("ConvTranspose", image(m), W * np.float32(0.005) + np.float32(0.02))
    ),
    "matmul": lambda m: out(m, m.node("MatMul", rows(m), matrix(m))),
    "matmul of transposed weights": lambda m: out(
        m, m.node("MatMul", rows(m), m.node("Transpose", weights(m, W.reshape(4, 36))))
    ),
    "matmul to float": lambda m: m.node("MatMul", rows(m), matrix(m)),
    "matmul and float bias": lambda m: out(
        m, m.node("Add", m.node("MatMul", rows(m), matrix(m)), np.float32([0.1, -0.2, 0.33, 1]))
    ),
    "matmul and integer bias": lambda m: out(m, m.node("Add", m.node("MatMul", rows(m), matrix(m)), bias(m))),
    "gemm": lambda m: out(m, m.node("Gemm", rows(m), matrix(m), bias(m))),
    "gemm with alpha": lambda m: out(m, m.node("Gemm", rows(m), matrix(m), bias(m), alpha=0.5)),
    "gemm with beta": lambda m: out(m, m.node("Gemm", rows(m), matrix(m), bias(m), beta=0.5)),
    "gemm with bias scale off": lambda m: out(m, m.node("Gemm", rows(m), matrix(m), bias(m, 1.5))),
    "gemm with float bias": lambda m: out(m, m.node("Gemm", rows(m), matrix(m), np.float32([0.1, -0.2, 0.33, 1]))),
    "gemm with alpha and no bias": lambda m: out(m, m.node("Gemm", rows(m), matrix(m), alpha=0.5)),
    "gemm and working relu": lambda m: out(m, m.node("Relu", m.node("Gemm", rows(m), matrix(m), bias(m)))),
    "matmul and working relu": lambda m: out(m, m.node("Relu", m.node("MatMul", rows(m), matrix(m)))),
    "matmul and leaky relu": lambda m: out(m, m.node("LeakyRelu", m.node("MatMul", rows(m), matrix(m)))),
    "pairs around an identity": lambda m: m.pair(m.node("Identity", m.pair(conv(m), 0.06, U8(128))), 0.04, U8(30)),
    "add and idle relu": lambda m: out(m, m.node("Relu", m.node("Add", image(m), m.dequantize(U8(9), 0.03, U8(0)))), 0),
    "weights transposed by a stated order": lambda m: out(
        m, m.node("MatMul", rows(m), m.node("Transpose", weights(m, W.reshape(4, 36)), perm=[1, 0]))
    ),
    "weights reshaped as floats": lambda m: out(m, conv(m, w=m.node("Reshape", weights(m), [4, 4, 1, 9]))),
    "stacked matmul and bias": lambda m: out(
        m,
        m.node(
            "Add",
            m.node("MatMul", m.node("Reshape", image(m), [2, -1, 36]), matrix(m)),
            np.float32([0.1, -0.2, 0.33, 1]),
        ),
        scale=0.02,
    ),
    "after a concat": lambda m: out(m, conv(m, m.node("Concat", image(m), image(m), axis=0))),
    "add after pads": lambda m: out(
        m, m.node("Add", *(m.node("Pad", image(m), [0, 0, k, k, 0, 0, 2 - k, 2 - k]) for k in (0, 1)))
    ),
    "gemm to float": lambda m: m.node("Gemm", rows(m), matrix(m), bias(m)),
}


def build(group):
    model = Model()
    model.input("x", U8, X.shape)
    outputs = group(model)
    return model.build(*([outputs] if isinstance(outputs, str) else outputs))


def assert_close(found, expected):
    """What the runtime leaves in float: one step in one value of a hundred, or 1e-5 of the largest value."""
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * abs(theirs).max())
        else:
            assert abs(ours.astype(int) - theirs).max() <= 1 and (ours != theirs).mean() < 0.01


@pytest.mark.parametrize("name", GROUPS)
def test_a_group_is_fused_where_the_runtime_fuses_it(name, tmp_path):
    proto = build(GROUPS[name])
    expected = session(proto, EXACT_UINT8, optimized_path=tmp_path / "optimized.onnx").run(None, {"x": X})
    kinds = {node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node}
    in_float = bool(kinds & {"Conv", "FusedConv", "ConvTranspose", "Gemm", "MatMul", "FusedGemm", "FusedMatMul"})
    model = qconv.load(proto.SerializeToString(), runtime_profile(), engine="reference")
    assert any(node.fidelity == "inexact" for node in session_of(model).declared_graph().nodes) == in_float
    (assert_close if in_float else assert_same)(model.run(X), expected)


def test_weight_scales_on_the_input_axis_keep_their_meaning():
    proto = build(lambda m: out(m, conv(m, w=weights(m, axis=1), b="")))
    expected = onnx.reference.ReferenceEvaluator(proto).run(None, {"x": X})
    assert_close(qconv.load(proto.SerializeToString()).run(X), expected)


def test_a_tflite_profile_keeps_its_own_convolution_rule():
    def halved(m):
        w = m.dequantize(np.ones((1, 1, 1, 1), np.int8), 1.0, np.int8(0))
        return m.quantize(
            m.node("Conv", m.dequantize(m.input("s", np.int8, (1, 1, 1, 6)), 1.0, np.int8(0)), w), 4.0, np.int8(0)
        )

    model = Model()
    content, sums = model.build(halved(model)).SerializeToString(), np.int8([[[[-10, -6, -2, 2, 5, 10]]]])
    assert qconv.load(content, "tflite-micro").run(sums)[0].ravel().tolist() == [-3, -2, -1, 1, 2, 3]
    assert qconv.load(content, "onnxruntime").run(sums)[0].ravel().tolist() == [-2, -2, 0, 0, 1, 2]


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 3], "pads": [1, 0, 0, 2], "output_padding": [1, 2]},
        {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [4, 4], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "output_shape": [24, 22]},
        {"strides": [3, 2], "output_shape": [37, 26]},
        {"dilations": [2, 1], "group": 2},
    ],
)
def test_transposed_geometry(attributes):
    proto = build(lambda m: out(m, m.node("ConvTranspose", image(m), weights(m, axis=1), **attributes)))
    model = qconv.load(proto.SerializeToString())
    assert_same(model.run(X), session(proto).run(None, {"x": X}))


def test_a_long_chain_of_shared_floats_lowers_without_blowing_up():
    def chain(m):
        y = image(m)
        for _ in range(500):
            y = m.node("Slice", m.node("Concat", y, y, axis=0), [0], [2])
        return out(m, y, 120, X_SCALE)

    assert_same(qconv.load(build(chain).SerializeToString(), engine="reference").run(X), [X])
