"""Float operators against ONNX Runtime and `onnx.reference`, bit for bit."""

import numpy as np
import pytest

import qconv
from tests.support.onnx_models import Model, random_codes
from tests.support.onnx_oracles import EXACT_UINT8, assert_same, run_reference, run_runtime, skip_unless_x86

FEATURES = np._core._multiarray_umath.__cpu_features__
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seeded():
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def reals(*shape, size=1):
    return rng.normal(0, size, shape).astype(np.float32)


def stored(_, *shape):
    return reals(*shape)


def dequantized(model, *shape):
    return model.dequantize(random_codes(rng, np.uint8, shape), 0.0123, np.uint8(128))


def one(kind, *constants, **attributes):
    return lambda model, *inputs: model.node(kind, *inputs, *constants, **attributes)


def built(build, inputs, opset):
    model = Model(opset)
    feeds = {model.input(f"x{index}", x.dtype, x.shape): x for index, x in enumerate(inputs)}
    model.name_of(np.zeros(1, np.uint8))  # a model without any quantized tensor is refused
    return model.build(build(model, *feeds)), feeds


def check(build, *inputs, opset=21, by_reference=False, engines=("reference", "native")):
    """Against the runtime on this CPU, under the profile with the same width of vectors."""
    skip_unless_x86()
    if not (FEATURES["AVX2"] and FEATURES["FMA3"]):
        pytest.skip("without AVX2 the runtimes add floats in other orders")
    proto, feeds = built(build, inputs, opset)
    expected = run_reference(proto, feeds) if by_reference else run_runtime(proto, feeds, EXACT_UINT8)
    profile = "onnx" if by_reference else "onnxruntime" if FEATURES["AVX512F"] else "onnxruntime-avx2"
    for engine in engines:
        model = qconv.load(proto.SerializeToString(), profile, 2, engine=engine)
        assert_same(model.run(list(inputs)), expected)
    return proto, model


def function_inputs(kind):
    """Whole vectors of values, because the runtime leaves the rest to the system's maths library."""
    x = np.concatenate([reals(3000, size=3), reals(988, size=40), np.float32([0, 1, -1, 1e-40, -100, -87.5] * 2)])
    return (np.abs(x) if kind == "Log" else x)[None]


FUNCTIONS = {
    "onnxruntime": "Celu Cos Elu Erf Exp Gelu HardSigmoid HardSwish Log Mish Selu Sigmoid Sin Softplus Softsign Tanh "
    "ms.Gelu ms.QuickGelu",
    "onnx": "Erf Exp Gelu HardSigmoid HardSwish Log Sigmoid Softsign Swish",
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the reference overflows on its way
@pytest.mark.parametrize(("peer", "kind"), [(peer, kind) for peer in FUNCTIONS for kind in FUNCTIONS[peer].split()])
def test_function(peer, kind):
    opset = 24 if kind == "Swish" else 21
    check(one(kind), function_inputs(kind), opset=opset, by_reference=peer == "onnx", engines=["reference"])


def test_gelu_by_tanh():
    check(one("Gelu", approximate="tanh"), function_inputs("Gelu"))


@pytest.mark.parametrize("by_reference", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 40, 3), -1), ((1, 40, 10), 2), ((9, 100), 1), ((2, 1000), 1), ((2, 17, 9), 1)]
)
def test_softmax(shape, axis, by_reference):
    x = reals(*shape, size=3)
    x.flat[1:3] = -3e38, -95
    check(one("Softmax", axis=axis), x, by_reference=by_reference)


@pytest.mark.parametrize("by_reference", [False, True])
@pytest.mark.parametrize("count", [8, 15, 100, 384])
def test_layer_normalization(count, by_reference):
    check(
        one("LayerNormalization", reals(count), reals(count)),
        reals(1, 20, count, size=3) + 1,
        by_reference=by_reference,
    )


@pytest.mark.parametrize("batch", [1, 2])
def test_the_references_layer_normalization_of_a_transposed_image(batch):
    def build(model, x):
        return model.node("LayerNormalization", model.node("Transpose", x, perm=[0, 2, 3, 1]), reals(24), reals(24))

    check(build, reals(batch, 24, 3, 5), by_reference=True)


@pytest.mark.parametrize("by_reference", [False, True])
def test_channel_normalizations(by_reference):
    x, parameters = reals(2, 6, 10, 14), (reals(6), reals(6), reals(6), np.abs(reals(6)))
    check(one("BatchNormalization", *parameters), x, by_reference=by_reference)
    check(one("InstanceNormalization", *parameters[:2]), x, by_reference=by_reference)


@pytest.mark.parametrize("kind", ["ReduceMean", "ReduceSum", "ReduceL1", "ReduceL2"])
@pytest.mark.parametrize("axes", [[3], [2, 3], [1], [1, 2], [0, 2], [1, 3], [0, 1, 2, 3]], ids=str)
def test_reduction(kind, axes):
    x = reals(1, 6, 7, 19)
    check(one(kind, np.array(axes)), x, engines=["reference"])
    if kind != "ReduceL2":  # which the reference scales first
        check(one(kind, np.array(axes)), x, by_reference=True, engines=["reference"])


@pytest.mark.parametrize(("channels", "opset"), [(6, 17), (32, 17), (6, 21)])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 4], "pads": [1, 2, 1, 0]},
        {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1},
        {"kernel_shape": [3, 3], "strides": [3, 3]},
        {"kernel_shape": [13, 11]},
    ],
    ids=str,
)
def test_average_pool(window, channels, opset):
    check(one("AveragePool", **window), reals(1, channels, 13, 11), opset=opset, engines=["reference"])


@pytest.mark.parametrize("by_reference", [False, True])
def test_global_average_pool(by_reference):
    check(one("GlobalAveragePool"), reals(2, 6, 13, 11), by_reference=by_reference)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize(mode):
    check(one("Resize", None, [1, 1, 2.0, 2.0], mode=mode), reals(1, 3, 7, 9))


@pytest.mark.parametrize("weights", [dequantized, stored])
@pytest.mark.parametrize(
    ("channels", "filters", "side", "kernel", "pad", "groups"),
    [
        (3, 8, 9, 3, 1, 1),
        (36, 8, 12, 3, 1, 1),
        (30, 8, 8, 3, 1, 1),
        (64, 8, 5, 3, 1, 1),
        (128, 8, 3, 3, 1, 1),
        (300, 8, 9, 1, 0, 1),
        (16, 1, 9, 3, 1, 1),
        (64, 32, 6, 3, 1, 2),
        (8, 8, 9, 3, 1, 8),
        (6, 6, 9, 5, 2, 6),
        (8, 16, 9, 3, 1, 8),
        (300, 11, 1, 1, 0, 1),
        (24, 6, 1, 1, 0, 1),
        (18, 9, 3, 3, 0, 1),
    ],
)
def test_convolution(weights, channels, filters, side, kernel, pad, groups):
    def build(model, x):
        w = weights(model, filters, channels // groups, kernel, kernel)
        return model.node("Conv", x, w, reals(filters), group=groups, pads=[pad] * 4)

    check(build, reals(2, channels, side, side))


@pytest.mark.parametrize("weights", [dequantized, stored])
@pytest.mark.parametrize(("channels", "kernel", "side"), [(20, 4, 6), (16, 3, 5), (300, 2, 5), (300, 2, 9)])
def test_transposed_convolution(weights, channels, kernel, side):
    def build(model, x):
        return model.node("ConvTranspose", x, weights(model, channels, 8, kernel, kernel), reals(8), strides=[2, 2])

    check(build, reals(1, channels, side, side))


SIZES = [(1, 603, 43), (5, 600, 30), (5, 300, 200), (3, 20, 7)]


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_matrix_products(rows, depth, columns):
    a, b, bias = reals(rows, depth), reals(depth, columns), reals(columns)
    check(one("MatMul", b), a)
    check(one("MatMul"), a[None], b[None])
    check(one("Gemm", b.T, bias, transB=1, beta=0.7), a)
    check(one("Gemm", bias), a, b)
    check(one("Gemm", transA=1), a.T.copy(), b)
    check(lambda model, x: model.node("Add", model.node("MatMul", x, b), bias), a)
    check(lambda model, x: model.node("Gemm", x, dequantized(model, columns, depth), bias, transB=1), a)


@pytest.mark.parametrize("rows", [1, 5])
def test_a_scaled_product_joins_its_bias_in_one_step(rows):
    check(one("Gemm", reals(rows, 9), alpha=0.3, beta=0.7), reals(rows, 70), reals(70, 9))


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_a_group_that_is_not_fused_adds_floats(rows, depth, columns):
    def build(model, x):
        return model.node(
            "Gemm", model.pair(x, 0.03, np.uint8(120)), dequantized(model, columns, depth), bias, transB=1
        )

    bias = reals(columns)
    check(build, reals(rows, depth))


def spelled_out_layer_norm(model, x):
    deviation = model.node("Sub", x, model.node("ReduceMean", x, axes=[-1]))
    variance = model.node("ReduceMean", model.node("Pow", deviation, 2.0), axes=[-1])
    normal = model.node("Div", deviation, model.node("Sqrt", model.node("Add", variance, 1e-5)))
    return model.node("Add", model.node("Mul", normal, reals(24)), reals(24))


def gate(model, x):
    return model.node("Add", model.node("Erf", model.node("Div", x, 2**0.5)), 1.0)


def scores(model, x, factor=None):
    sides = x, model.node("Transpose", x, perm=[0, 2, 1])
    return model.node("MatMul", *(model.node("Mul", side, factor) if factor else side for side in sides))


PATTERNS = {
    "layer norm": spelled_out_layer_norm,
    "gelu halved last": lambda m, x: m.node("Mul", m.node("Mul", x, gate(m, x)), 0.5),
    "gelu halved first": lambda m, x: m.node("Mul", m.node("Mul", x, 0.5), gate(m, x)),
    "not quite gelu": lambda m, x: m.node("Mul", m.node("Mul", x, gate(m, x)), 0.25),
    "gelu with a bias": lambda m, x: m.node("Gelu", m.node("Add", x, reals(24))),
    "swish": lambda m, x: m.node("Mul", x, m.node("Sigmoid", x)),
    "scaled scores": lambda m, x: m.node("Div", scores(m, x), 24**0.5),
    "scaled sides": lambda m, x: scores(m, x, 0.45),
    "scaled thrice": lambda m, x: m.node("Mul", 0.3, scores(m, x, 0.45)),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_patterns_that_the_optimizer_fuses(name):
    x = reals(2, 10, 24, size=2)
    proto, model = check(PATTERNS[name], x, opset=20 if "bias" in name else 13)
    assert list(model.trace(x))[-len(proto.graph.node) :] == [node.output[0] for node in proto.graph.node]
