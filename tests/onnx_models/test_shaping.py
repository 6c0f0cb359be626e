"""Which inputs must be known before lowering, and that all others stay tensors of the running model."""

import numpy as np
import pytest

import qconv
from qconv import frontend
from qconv.api.model import session_of
from tests.support.onnx_models import Model, random_codes
from tests.support.onnx_oracles import EXACT_UINT8, assert_same, run_runtime, runtime_profile

U8, I8 = np.uint8, np.int8
RNG = np.random.default_rng(0)
# Small enough that no pair of products clips.
W = random_codes(RNG, I8, (4, 3, 3, 3)) // 2
FEEDS = {
    "x": random_codes(RNG, U8, (1, 3, 5, 6)),
    "a": random_codes(RNG, U8, (5, 27)),
    "w": W,
    "b": W.reshape(4, 27).T.copy(),
    "bias": np.int32([500, -700, 90, 3000]),
    "zero": np.array(7, U8),
    "weight_zero": np.array(0, I8),
    "scale": np.array(0.06, np.float32),
    "sizes": np.int64([3, -1]),
}
B = FEEDS["b"]


def real(m, x):
    return m.dequantize(x, 0.05, U8(120))


def weights(m, w):
    return m.dequantize(w, 0.004, I8(0))


def bias(m, codes):
    return m.dequantize(codes, np.float32(0.05) * np.float32(0.004), np.int32(0))


def out(m, y):
    return m.quantize(y, 0.06, U8(128))


def conv(m, w=W, codes=FEEDS["bias"]):
    return m.node("Conv", real(m, "x"), weights(m, w), bias(m, codes))


CASES = {
    "a shape": (["sizes"], lambda m: m.node("Reshape", "x", "sizes")),
    "a computed shape": (["sizes"], lambda m: m.node("Reshape", "x", m.node("Mul", "sizes", [2, 1]))),
    "the shape of an input": ([], lambda m: m.node("Reshape", "x", m.node("Shape", m.node("Transpose", "x")))),
    "weights of a convolution": (["w"], lambda m: out(m, conv(m, w="w"))),
    "the scale of a group": (["scale"], lambda m: m.node("QuantizeLinear", conv(m), "scale", U8(128))),
    "a scale computed from constants": (
        [],
        lambda m: m.node("QuantizeLinear", m.node("Relu", conv(m)), m.node("Mul", 0.03, 2.0), U8(0)),
    ),
    "a scale of a concatenation": (
        ["scale"],
        lambda m: m.node("ms.QLinearConcat", 0.1, U8(3), "x", 0.05, U8(9), "x", "scale", U8(4), axis=1),
    ),
    "the bias of a convolution": ([], lambda m: out(m, conv(m, codes="bias"))),
    "the bias of a product": ([], lambda m: out(m, m.node("Gemm", real(m, "a"), weights(m, B), bias(m, "bias")))),
    "a right side with a bias": (
        [],
        lambda m: out(m, m.node("Gemm", real(m, "a"), weights(m, "b"), bias(m, FEEDS["bias"]))),
    ),
    "a right side": ([], lambda m: out(m, m.node("MatMul", real(m, "a"), weights(m, "b")))),
    "zero points of a product": ([], lambda m: m.node("MatMulInteger", "a", B, "zero", "weight_zero")),
    "the zero point of a convolution's input": ([], lambda m: m.node("ConvInteger", "x", W.view(U8), "zero")),
}


@pytest.mark.parametrize("name", CASES)
def test_only_weights_scales_and_shapes_shape_a_model(name):
    (shaping, build), m = CASES[name], Model()
    output = build(m)
    feeds = {name: x for name, x in FEEDS.items() if any(name in node.input for node in m.nodes)}
    for name, x in feeds.items():
        m.input(name, x.dtype, x.shape)
    proto = m.build(output)
    model = qconv.load(proto.SerializeToString(), runtime_profile())
    assert sorted(frontend.shaping_inputs(session_of(model).source)) == shaping
    assert (session_of(model).declared_graph() is None) == bool(shaping)
    assert_same(model.run(feeds), run_runtime(proto, feeds, EXACT_UINT8))


def test_a_fused_group_never_makes_float_weights():
    m = Model()
    m.input("x", U8, (1, 16, 3, 3))
    w = np.ones((16, 16, 3, 3), I8)
    y = out(m, m.node("Reshape", m.node("Conv", real(m, "x"), weights(m, w)), [1, 16]))
    model = qconv.load(
        m.build(y).SerializeToString(), limits=qconv.Limits(tensor_bytes=2 * w.nbytes), engine="reference"
    )
    assert [x.dtype for x in session_of(model).declared_graph().tensors.values()] == [U8] * 3
