"""Pools, softmax, movement, resizing and the light float operators, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import qconv
from tests.support.onnx_models import Model, random_codes
from tests.support.onnx_oracles import (
    FUSE_INT8,
    assert_same,
    run_reference,
    run_runtime,
    runtime_profile,
    skip_unless_x86,
)

SHAPE = (2, 8, 9, 10)
TYPES = [np.uint8, np.int8]


def both(build, dtype=np.uint8, shape=SHAPE, opset=21):
    """qconv's outputs and the runtime's, for a graph on the bytes "x" with the zero point that `build` is given."""
    model, x = Model(opset), random_codes(np.random.default_rng(0), dtype, shape)
    outputs = build(model, model.input("x", dtype, shape), dtype(100 if dtype == np.uint8 else -28))
    proto = model.build(*([outputs] if isinstance(outputs, str) else outputs))
    return qconv.load(proto.SerializeToString(), runtime_profile(), engine="reference").run(x), run_runtime(
        proto, x, FUSE_INT8
    )


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * abs(expected).max(), strict=True)


def in_group(kind, *inputs, scale=0.04, **attributes):
    return lambda m, x, z: m.quantize(m.node(kind, m.dequantize(x, 0.05, z), *inputs, **attributes), scale, z)


WINDOWS = [
    {"kernel_shape": [2, 2], "strides": [2, 2]},
    {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "strides": [3, 3], "ceil_mode": 1, "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [9, 10]},
]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("window", WINDOWS)
def test_pools(window, dtype):
    def pools(m, x, z):
        averages = [in_group("AveragePool", count_include_pad=counted, **window)(m, x, z) for counted in (0, 1)]
        integer = m.node("ms.QLinearAveragePool", x, 0.05, z, 0.05, z, count_include_pad=1, **window)
        return [*averages, integer, m.node("MaxPool", x, **window), in_group("MaxPool", **window)(m, x, z)]

    assert_same(*both(pools, dtype))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(2, 16, 11), (1, 16, 7, 7), (1, 4, 3, 4, 5)])
def test_global_pools(shape, dtype):
    def pools(m, x, z):
        last = m.node("ms.QLinearGlobalAveragePool", x, 0.05, z, 0.03, z, channels_last=1)
        return [last, *(in_group(kind)(m, x, z) for kind in ("GlobalAveragePool", "GlobalMaxPool"))]

    assert_same(*both(pools, dtype, shape))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("opset", "axis"), [(12, 1), (12, 3), (13, 1), (21, -1)])
@pytest.mark.parametrize("shape", [SHAPE, (50, 2, 1, 2)])
def test_softmax(shape, opset, axis, dtype):
    def softmaxes(m, x, z):
        lowest = dtype(np.iinfo(dtype).min)
        scales = itertools.product((0.01, 0.3), (1 / 256, 1 / 255, 0.005))
        return [m.quantize(m.node("Softmax", m.dequantize(x, a, z), axis=axis), b, lowest) for a, b in scales]

    assert_same(*both(softmaxes, dtype, shape, opset))


FILL = object()
MOVES = [
    ("Reshape", [[0, -1, 5]], {}),
    ("Flatten", [], {"axis": -2}),
    ("Identity", [], {}),
    ("Unsqueeze", [[-1, 1]], {}),
    ("Transpose", [], {}),
    ("Slice", [[-2, 1], [-99, 99], [3, 1], [-3, 2]], {}),
    ("Slice", [[5], [2], [2]], {}),
    ("Gather", [[[-1, 0], [2, 2]]], {"axis": 2}),
    ("Pad", [[0, 1, 2, -1, 0, 0, 1, 3]], {}),
    ("Pad", [[1, 2], FILL, [-1]], {}),
    ("Pad", [[0, 0, 2, 1, 0, 0, 1, 3]], {"mode": "reflect"}),
    ("Pad", [[0, 0, 2, 1, 0, 0, 1, 3]], {"mode": "edge"}),
    ("Tile", [[1, 2, 1, 3]], {}),
    ("Expand", [[3, 1, 1, 1, 1]], {}),
    ("DepthToSpace", [], {"blocksize": 2}),
    ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
    ("GatherElements", [np.arange(-6, 6).reshape(1, 2, 3, 2)], {"axis": 2}),
    ("GatherND", [[[1, -1, 2], [0, 3, 3]]], {}),
    ("GatherND", [[[[1, -1]], [[7, 3]]]], {"batch_dims": 1}),
    ("ReduceMax", [[1, -1]], {"keepdims": 0}),
]


@pytest.mark.parametrize(("kind", "inputs", "attributes"), MOVES)
def test_movement_on_bytes_and_floats(kind, inputs, attributes):
    def moves(m, x, z):
        def move(y, fill):
            return m.node(kind, y, *(fill if value is FILL else value for value in inputs), **attributes)

        real = m.dequantize(x, 0.05, z)
        groups = [m.quantize(move(y, 0.7), 0.04, z) for y in (real, m.node("Neg", real))]
        return [move(x, np.uint8(7)), move(real, 0.7), *groups]

    assert_same(*both(moves))


def test_shape_arithmetic_with_symbolic_sizes():
    m = Model()
    x = m.input("x", np.uint8, ("N", 6, "H", "W"))
    size = m.node("Shape", x)
    half = m.node("Div", m.node("Unsqueeze", m.node("Gather", size, 1), [0]), [2])
    shape = m.node("Concat", m.node("Slice", size, [0], [1]), [2], half, [-1], axis=0)
    parts = m.node("Split", m.node("Reshape", x, shape), axis=2, num_outputs=2, outputs=2)
    proto = m.build(*parts, m.node("Range", 0, m.node("Gather", size, 2), 2), m.node("ConstantOfShape", half))
    model = qconv.load(proto.SerializeToString())
    for sizes in ((1, 6, 4, 5), (3, 6, 7, 2)):
        codes = random_codes(np.random.default_rng(0), np.uint8, sizes)
        assert_same(model.run(codes), run_runtime(proto, codes))


@pytest.mark.parametrize("kind", ["ArgMax", "ArgMin"])
def test_arg_extremes(kind):
    def extremes(m, x, z):
        coarse = m.node("Round", m.dequantize(x, 0.01, z))
        options = itertools.product((x, coarse), (0, 1), (0, 1))
        return [m.node(kind, y, axis=1, keepdims=keep, select_last_index=last) for y, keep, last in options]

    assert_same(*both(extremes))


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_and_its_ties(largest):
    def tops(m, x, z):
        real = m.dequantize(x, 0.01, z)
        options = itertools.product((real, m.node("Round", real)), (1, -1), (1, 5))
        return [y for v, axis, k in options for y in m.node("TopK", v, [k], axis=axis, largest=largest, outputs=2)]

    assert_same(*both(tops))


def test_assignment_to_slices():
    def assignments(m, x, z):
        rows, one = np.arange(20, dtype=np.uint8).reshape(2, 1, 10), np.float32([0.5])
        real = m.node("ScatterND", m.dequantize(x, 0.05, z), [[1, 2, 3, -4]], one)
        return [m.node("ScatterND", x, [[[1, -1, 2]], [[0, 3, 3]]], rows), real]

    assert_same(*both(assignments))


@pytest.mark.parametrize(
    ("kind", "inputs", "cause"),
    [
        ("TopK", [[11]], "k: expected 0 to 10"),
        ("GatherND", [[[2, 0]]], "inside shape"),
        ("GatherND", [[0] * 5], "expected tuples"),
        ("GatherElements", [[0]], "a shape within"),
        ("GatherElements", [[[[[2]]]]], "indices into 2 entries"),
        ("ScatterND", [[[0]], np.uint8([1])], "updates: expected shape"),
    ],
)
def test_indices_that_do_not_fit(kind, inputs, cause):
    with pytest.raises(qconv.QConvError, match=cause):
        both(lambda m, x, z: m.node(kind, x, *inputs))


TRANSFORMS = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
SIZES = [(None, [1.0, 1, 2, 2]), (None, [1.0, 1, 1.7, 0.6]), (None, None, [2, 8, 20, 7]), (None, None, [2, 8, 9, 1])]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest_resize(transform):
    def resizes(m, x, z):
        options = itertools.product(SIZES, ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))
        attributes = {"coordinate_transformation_mode": transform}
        return [in_group("Resize", *sizes, nearest_mode=mode, **attributes)(m, x, z) for sizes, mode in options]

    assert_same(*both(resizes))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("form", ["bytes", "bytes after a convolution", "group", "group with equal scales"])
def test_linear_resize(form, transform, dtype):
    skip_unless_x86()

    def resize(m, x, z, sizes):
        attributes = {"mode": "linear", "coordinate_transformation_mode": transform}
        if form.startswith("group"):
            return in_group("Resize", *sizes, scale=0.04 if form == "group" else 0.05, **attributes)(m, x, z)
        if form != "bytes":
            x = m.node("QLinearConv", x, 1.0, z, np.ones((8, 1, 1, 1), dtype), 1.0, dtype(0), 1.0, z, group=8)
        return m.node("Resize", x, *sizes, **attributes)

    for sizes in SIZES:
        assert_same(*both(lambda m, x, z, sizes=sizes: resize(m, x, z, sizes), dtype))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("options", [{}, {"exclude_outside": 1, "cubic_coeff_a": -0.5}])
def test_cubic_resize(transform, options):
    def resizes(m, x, z):
        attributes = {"mode": "cubic", "coordinate_transformation_mode": transform, **options}
        return [m.node("Resize", m.dequantize(x, 0.05, z), *sizes, **attributes) for sizes in SIZES]

    for found, expected in zip(*both(resizes), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("shape", [(1, 64, 7, 7), (3, 5, 6, 9), (2, 7, 1, 3), (1, 9, 2, 3)])
def test_float_means_follow_the_runtimes_order(shape):
    skip_unless_x86()

    def means(m, x, z):
        real = m.dequantize(x, 0.0371, z)
        group = in_group("ReduceMean", [-1, -2], scale=0.01, keepdims=0)(m, x, z)
        return [m.node("GlobalAveragePool", real), m.node("ReduceMean", real, [2, 3]), group]

    assert_same(*both(means, shape=shape))


CHANNELS = np.linspace(0.5, 2, 8, dtype=np.float32)
FLOATS = [
    *((kind, [], {}) for kind in ("Exp", "Erf", "Elu", "Selu", "Softplus", "Mish", "Gelu", "Softmax", "LogSoftmax")),
    ("Gelu", [], {"approximate": "tanh"}),
    *((kind, [], {}) for kind in ("Softsign", "Tan", "Atan", "ms.Gelu", "ms.QuickGelu", "LpNormalization")),
    *((kind, [], {"alpha": 0.7}) for kind in ("Celu", "ThresholdedRelu", "Swish")),
    ("Mean", [0.3, CHANNELS.reshape(8, 1, 1)], {}),
    ("LpNormalization", [], {"p": 1, "axis": 1}),
    ("LayerNormalization", [np.linspace(-1, 2, 10, dtype=np.float32)] * 2, {}),
    ("LayerNormalization", [np.linspace(-1, 2, 90, dtype=np.float32).reshape(9, 10)], {"axis": 2, "epsilon": 0.1}),
    ("GroupNormalization", [CHANNELS] * 2, {"num_groups": 2}),
    ("ReduceL1", [[1]], {}),
    ("Dropout", [], {}),
    ("Pow", [2], {}),
    ("ms.FusedConv", [CHANNELS.reshape(1, 8, 1, 1)], {"activation": "Clip", "activation_params": [-1.0, 2.0]}),
    ("ms.FusedConv", [CHANNELS.reshape(1, 8, 1, 1), [1.0]], {"activation": "LeakyRelu", "activation_params": [0.1]}),
    (
        "ms.FusedMatMul",
        [np.linspace(-1, 1, 27, dtype=np.float32).reshape(3, 9)],
        {"transA": 1, "transB": 1, "alpha": 0.5},
    ),
    ("PRelu", [CHANNELS.reshape(8, 1, 1)], {}),
    ("BatchNormalization", [CHANNELS] * 4, {}),
    ("InstanceNormalization", [CHANNELS] * 2, {}),
    ("LRN", [], {"size": 5, "alpha": 0.01}),
    ("ReduceMean", [[1]], {}),
    ("ReduceL2", [[1, 3]], {}),
    ("ReduceSum", [], {"keepdims": 0}),
    ("Conv", [np.linspace(-1, 1, 72, dtype=np.float32).reshape(2, 4, 3, 3), [1.0, 2]], {"group": 2, "pads": [1] * 4}),
    ("ConvTranspose", [np.linspace(-1, 1, 96, dtype=np.float32).reshape(8, 3, 2, 2)], {"group": 2, "strides": [2, 1]}),
    ("MatMul", [np.linspace(-1, 1, 30, dtype=np.float32).reshape(10, 3)], {}),
    *(("AveragePool", [], {**window, "count_include_pad": counted}) for window in WINDOWS for counted in (0, 1)),
]


@pytest.mark.parametrize(("kind", "inputs", "attributes"), FLOATS)
def test_float_operators_to_the_stated_tolerance(kind, inputs, attributes):
    def node(m, x, z):
        return m.node(kind, m.dequantize(x, 0.03, z), *inputs, **attributes)

    (found,), (expected,) = both(node, opset=24)
    assert_close(found, expected)


@pytest.mark.parametrize("pads", [{}, {"pads": [0] * 6}, {"pads": [1, 1, 1] * 2}])
def test_each_profile_counts_the_overhang_of_a_dilated_average_like_its_runtime(pads):
    m, x = Model(), random_codes(np.random.default_rng(0), np.uint8, (1, 1, 6, 6, 6))
    window = {"kernel_shape": [2] * 3, "dilations": [2] * 3, "strides": [2] * 3, "ceil_mode": 1, **pads}
    real = m.dequantize(m.input("x", np.uint8, x.shape), 0.1, np.uint8(0))
    proto = m.build(m.node("AveragePool", real, count_include_pad=1, **window))
    for match, run in (("onnx", run_reference), ("onnxruntime", run_runtime)):
        assert_close(*qconv.load(proto.SerializeToString(), match).run(x), *run(proto, {"x": x}))


@pytest.mark.parametrize("values", [[-1.3, 0.2, 7.7], [0.5, 3], [-2, -0.001], [0, 0], [-1, 1], [1e-30, 1e30]])
def test_dynamic_quantization(values):
    model, x = Model(), np.float32(values)
    proto = model.build(*model.node("DynamicQuantizeLinear", model.input("x", np.float32, x.shape), outputs=3))
    assert_same(qconv.load(proto.SerializeToString()).run(x), run_runtime(proto, x))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16])
def test_quantization_of_ties_and_extremes(dtype):
    model, x = Model(), np.float32([*np.arange(-20, 20) * 0.05, 3e9, -3e9, np.inf, -np.inf])
    codes = model.quantize(model.input("x", np.float32, x.shape), 0.1, dtype(3))
    proto = model.build(codes, model.dequantize(codes, 0.1, dtype(3)))
    assert_same(qconv.load(proto.SerializeToString()).run(x), run_runtime(proto, x))
