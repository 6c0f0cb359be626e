"""Single convolutions and matrix products, on cases that tell the runtimes' rules apart."""

import numpy as np
import pytest

import qconv
from tests.support.onnx_models import Model, random_codes
from tests.support.onnx_oracles import assert_same, run_reference, run_runtime, skip_unless_runtime_clips

U8, S8 = np.uint8, np.int8
# Input shape, weight shape, attributes.
GEOMETRIES = [
    ((2, 5, 9), (4, 5, 3), {"pads": [2, 0], "strides": [2]}),
    ((1, 3, 9, 8), (8, 3, 3, 3), {"pads": [1, 0, 2, 1]}),
    ((1, 16, 6, 6), (16, 16, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ((1, 6, 9, 9), (4, 3, 2, 3), {"group": 2, "dilations": [2, 1]}),
    ((1, 16, 7, 7), (16, 1, 3, 3), {"group": 16, "pads": [1, 1, 1, 1]}),
    ((1, 4, 7, 7), (8, 1, 3, 3), {"group": 4, "auto_pad": "SAME_UPPER"}),
    ((1, 1, 6, 6), (1, 1, 3, 3), {}),
    ((1, 1, 6, 6), (5, 1, 3, 3), {}),
    ((1, 33, 4, 4), (7, 33, 1, 1), {"auto_pad": "VALID"}),
    ((1, 2, 4, 5, 4), (3, 2, 2, 3, 2), {}),
]


def one_node(kind, x, *parameters, **attributes):
    model = Model()
    return model.build(model.node(kind, model.input("x", x.dtype, x.shape), *parameters, **attributes))


def check(kind, x, parameters, attributes, match, oracle):
    """The function and the one-node model both give what `oracle` does."""
    proto = one_node(kind, x, *parameters, **attributes)
    expected = oracle(proto, {"x": x})
    function = {"QLinearConv": qconv.qlinear_conv, "ConvInteger": qconv.conv_integer}[kind]
    assert_same([function(x, *parameters, **attributes, match=match)], expected)
    assert_same(qconv.load(proto.SerializeToString(), match, engine="reference").run(x), expected)
    return expected[0]


def layer(geometry, x_type, w_type, w_zero_points):
    rng = np.random.default_rng(0)
    x_shape, w_shape, attributes = geometry
    x, w, channels = random_codes(rng, x_type, x_shape), random_codes(rng, w_type, w_shape), w_shape[0]
    w = np.maximum(w, -127).astype(w_type) if w_type == S8 else w  # -128 wraps in the runtime's Arm kernels
    middle = 128 if w_type == U8 else 0
    zero_points = {"symmetric": [0] * channels, "equal": [3] * channels, "mixed": range(channels)}[w_zero_points]
    scales = rng.uniform(0.5, 1, channels).astype(np.float32) / np.float32(200 * np.sqrt(w[0].size))
    bias = rng.integers(-999, 999, channels, np.int32)
    zero, one = x_type(121 if x_type == U8 else -7), np.float32(1)
    return x, (one, zero, w, scales, (np.array(zero_points) + middle).astype(w_type), one, zero, bias), attributes


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("dtype", [U8, S8])
def test_exact_sums_equal_the_runtime(geometry, dtype):
    check("QLinearConv", *layer(geometry, dtype, dtype, "mixed"), "onnxruntime", run_runtime)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("w_zero_points", ["symmetric", "equal", "mixed"])
def test_clipped_pairs_equal_the_runtime(geometry, w_zero_points):
    skip_unless_runtime_clips()
    check("QLinearConv", *layer(geometry, U8, S8, w_zero_points), "onnxruntime-avx2", run_runtime)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize(("x_type", "w_type"), [(U8, U8), (U8, S8), (S8, U8), (S8, S8)])
def test_conv_integer_clips_as_the_runtime_does(geometry, x_type, w_type):
    skip_unless_runtime_clips()
    x, (_, zero, w, *_), attributes = layer(geometry, x_type, w_type, "equal")
    check("ConvInteger", x, (w, zero, w_type(5)), attributes, "onnxruntime-avx2", run_runtime)


@pytest.mark.parametrize("geometry", [geometry for geometry in GEOMETRIES if len(geometry[0]) == 4])
@pytest.mark.parametrize(("x_type", "w_type"), [(U8, S8), (S8, U8)])
def test_the_onnx_profile_equals_the_reference_evaluator(geometry, x_type, w_type):
    x, parameters, attributes = layer(geometry, x_type, w_type, "mixed")
    check("QLinearConv", x, parameters, attributes, "onnx", run_reference)
    check("ConvInteger", x, (parameters[2], parameters[1], parameters[4]), attributes, "onnx", run_reference)


@pytest.mark.parametrize(("multiplier", "zero_point"), [(0.5, 1), (0.1, 0), (0.3, 7)])
def test_ties_tell_the_runtime_from_the_reference_evaluator(multiplier, zero_point):
    x, one = np.arange(256, dtype=U8).reshape(1, 1, 16, 16), np.float32(1)
    parameters = (one, U8(0), np.ones((1, 1, 1, 1), U8), np.float32(multiplier), U8(0), one, U8(zero_point))
    runtime = check("QLinearConv", x, parameters, {}, "onnxruntime", run_runtime)
    assert (runtime != check("QLinearConv", x, parameters, {}, "onnx", run_reference)).any()


def matrix_products(a, b):
    """Each integer matrix product of the runtime, as (kind, inputs after the first, attributes)."""
    scales = np.linspace(1e-3, 2e-3, b.shape[-1], dtype=np.float32) if b.ndim == 2 else np.float32(2e-3)
    zeros, zero, bias = np.ones(np.shape(scales), b.dtype), a.dtype.type(100), np.arange(b.shape[-1], dtype=np.int32)
    yield "MatMulInteger", (b, zero, zeros), {}
    yield "QLinearMatMul", (0.7, zero, b, scales, zeros, 1.1, zero), {}
    if a.ndim == b.ndim == 2:
        yield "ms.QGemm", (0.7, zero, b.T.copy(), scales, zeros, bias, 1.1, zero), {"transB": 1, "alpha": 0.9}
        yield "ms.QGemm", (0.7, zero, b, scales, zeros, bias), {"alpha": 0.9}
        yield "ms.MatMulIntegerToFloat", (b, 0.7, scales, zero, zeros, bias.astype(np.float32)), {}


@pytest.mark.parametrize(("a_shape", "b_shape"), [((3, 33), (33, 5)), ((2, 3, 8), (8, 4)), ((2, 3, 9), (2, 9, 4))])
@pytest.mark.parametrize(("a_type", "b_type"), [(U8, U8), (S8, S8), (U8, S8)])
def test_matrix_products_equal_the_runtime(a_shape, b_shape, a_type, b_type):
    if a_type != b_type:
        skip_unless_runtime_clips()
    rng = np.random.default_rng(0)
    a, b = random_codes(rng, a_type, a_shape), random_codes(rng, b_type, b_shape)
    for kind, parameters, attributes in matrix_products(a, b):
        proto = one_node(kind, a, *parameters, **attributes)
        assert_same(
            qconv.load(proto.SerializeToString(), "onnxruntime-avx2", engine="reference").run(a), run_runtime(proto, a)
        )


def test_dynamic_matrix_product_clips_as_the_runtime_does():
    skip_unless_runtime_clips()
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((4, 64), np.float32), random_codes(rng, S8, (64, 6))
    proto = one_node("ms.DynamicQuantizeMatMul", a, b, 0.01, S8(0), np.arange(6, dtype=np.float32))
    assert_same(
        qconv.load(proto.SerializeToString(), "onnxruntime-avx2", engine="reference").run(a), run_runtime(proto, a)
    )
