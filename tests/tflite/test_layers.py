"""Layers on sums that tell the rescale rules apart. Listed values are the real runtimes', which rerun if installed."""

import numpy as np
import pytest

import qconv
from qconv.formats import read_model
from tests.support import tflite_cases, tflite_oracles
from tests.support.tflite_builder import ModelBuilder
from tests.support.tflite_oracles import RUNTIMES

ZERO = np.zeros((1, 1, 1, 1), np.int8)


def layer_with_sums(kind, sums, scales, zero_point=0, activation="none", circle=False):
    """One channel for each sum, which is its bias. Its input is ZERO."""
    model, count, (x_scale, w_scale, y_scale) = ModelBuilder(), len(sums), scales
    w_shape, y_shape, options = {
        "CONV_2D": ((count, 1, 1, 1), (1, 1, 1, count), {}),
        "DEPTHWISE_CONV_2D": ((1, 1, 1, count), (1, 1, 1, count), {"depth_multiplier": count}),
        "FULLY_CONNECTED": ((count, 1), (1, count), {}),
    }[kind]
    x, w = model.input(ZERO.shape, np.int8, x_scale), model.constant(np.ones(w_shape, np.int8), w_scale)
    bias = model.constant(np.array(sums, np.int32), np.float32(x_scale) * np.float32(w_scale))
    model.op(kind, [x, w, bias], y_shape, None, y_scale, zero_point, activation=activation, **options)
    return model.build(circle=circle)


NEAR_TIE = (0.05296124517917633, 0.024093778803944588, 0.11484327912330627)
VECTORS = [  # the layer, then its output under each of RUNTIMES
    (("CONV_2D", [1, 2, -2, -6], (1, 0.25, 1)), [[1, 1, -1, -2], [1, 1, -1, -2], [1, 1, 0, -1], [0, 0, 0, -2]]),
    (
        ("CONV_2D", [-10, -6, -2, 2, 5, 10], (1, 1, 4)),
        [[-3, -2, -1, 1, 2, 3], [-3, -2, -1, 1, 2, 3], [-2, -1, 0, 1, 2, 3], [-2, -2, 0, 0, 1, 2]],
    ),
    (("CONV_2D", [585], NEAR_TIE, -126), [[-119], [-119], [-119], [-120]]),
    (("CONV_2D", [1000], (1, 1, 12), 0, "relu6"), [[1], [1], [1], [0]]),
    (("DEPTHWISE_CONV_2D", [-2] * 9, (1, 0.25, 1)), [[-1] * 9, [-1] * 9, [0] * 8 + [-1], [0] * 9]),
    (("FULLY_CONNECTED", [1, -1, -5], (1, 0.5, 1)), [[1, 0, -2], [1, -1, -3], [1, 0, -2], [0, 0, -2]]),
    (("FULLY_CONNECTED", [1], (0.75, 0.06, 0.03)), [[2], [2], [2], [2]]),
    (("FULLY_CONNECTED", [2**29], (1, 4, 1)), [[0], [-128], [0], [127]]),
]


@pytest.mark.parametrize("judge", ["reference", "native", "runtime"])
@pytest.mark.parametrize(("layer", "expected"), VECTORS)
def test_known_values(layer, expected, judge):
    content = layer_with_sums(*layer)
    for runtime, values in zip(RUNTIMES, expected, strict=True):
        if judge == "runtime":
            (y,) = tflite_oracles.run(runtime, content, [ZERO]).outputs
        else:
            (y,) = qconv.load(content, runtime, engine=judge).run(ZERO)
        assert y.ravel().tolist() == values, runtime


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_the_precision_of_the_multiplier(kind, runtime):
    """With a multiplier near 2**-23, sums around a tie show its last bits."""
    rng, told_apart = np.random.default_rng(0), set()
    for _ in range(4):
        scales = np.float32(rng.uniform(1, 2, 3) * [2**-12, 2**-12, 1])
        ties = (np.arange(-100, 100, 7) + 0.5) / (float(scales[0]) * float(scales[1]) / float(scales[2]))
        content = layer_with_sums(kind, (ties[:, None] + [-20, -3, -1, 0, 1, 3, 20]).ravel().round(), scales)
        (observed,) = tflite_oracles.run(runtime, content, [ZERO]).outputs
        np.testing.assert_array_equal(qconv.load(content, runtime, engine="reference").run(ZERO)[0], observed)
        for precision in ("float64", "mixed", "float32"):
            match = qconv.profile(runtime).replace(precision=precision)
            if (qconv.load(content, match, engine="reference").run(ZERO)[0] != observed).any():
                told_apart.add(precision)
    assert len(told_apart) == 2 or runtime == "xnnpack"  # whose float32 product hides the multiplier's last bits


def test_a_circle_file_takes_onert_micro_and_its_multiplier():
    """float32(0.75 * 0.06) / 0.03 lies just under 1.5, where the float64 quotient rounds to it."""
    model = qconv.load(layer_with_sums("FULLY_CONNECTED", [1], (0.75, 0.06, 0.03), circle=True))
    assert (model.profile.name, model.run(ZERO)[0].item()) == ("onert-micro", 1)


@pytest.mark.parametrize("match", RUNTIMES)
def test_same_padding_with_dilation(match):
    model = ModelBuilder()
    inputs = [model.input((1, 1, 5, 1), np.int8, 1), model.constant(np.ones((1, 1, 3, 1), np.int8), 1)]
    model.op("CONV_2D", inputs, (1, 1, 5, 1), None, 1, padding="same", dilation_w_factor=2)
    (y,) = qconv.load(model.build(), match).run(np.arange(1, 6, dtype=np.int8).reshape(1, 1, 5, 1))
    assert y.ravel().tolist() == [4, 6, 9, 6, 8]


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("has_bias", [True, False])
def test_int16_sums_have_64_bits(has_bias, engine):
    model, shape = ModelBuilder(), (1, 1, 1, 1024)
    inputs = [model.input(shape, np.int16, 1), model.constant(np.full(shape, 127, np.int8), 1)]
    model.op("CONV_2D", inputs + [model.constant(np.zeros(1, np.int64), 1)] * has_bias, ZERO.shape, None, 2**18)
    for match in RUNTIMES:
        assert qconv.load(model.build(), match, engine=engine).run(np.full(shape, 32767, np.int16))[0].item() == 16256


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("kind", "shape", "axis"), [("CONV_2D", (2, 2, 2, 1), 0), ("DEPTHWISE_CONV_2D", (1, 2, 2, 2), 3)]
)
def test_circle_weights_have_a_zero_point_for_each_channel(kind, shape, axis, dtype, engine):
    """Four taps of 2 * (100 - zero point), times 0.01 or 0.1."""
    model = ModelBuilder()
    x = model.input((1, 2, 2, 1), dtype, 0.05, 28)
    w = model.constant(np.full(shape, 100, dtype), [0.02, 0.2], [5, 90], axis)
    model.op(kind, [x, w, model.constant([0, 20])], (1, 1, 1, 2), None, 0.1, 28)
    (y,) = qconv.load(model.build(circle=True), engine=engine).run(np.full((1, 2, 2, 1), 30, dtype))
    assert y.ravel().tolist() == [28 + 8, 28 + 10]


def test_tflite_micro_ignores_the_zero_points_of_int8_filters():
    model = ModelBuilder()
    inputs = [model.input(ZERO.shape, np.int8, 1), model.constant(ZERO + 7, 1, 5), model.constant([0], 1)]
    model.op("CONV_2D", inputs, ZERO.shape, None, 1)
    assert qconv.load(model.build()).run(ZERO + 3)[0].item() == 21
    assert tflite_oracles.run("tflite-micro", model.build(), [ZERO + 3]).outputs[0].item() == 21


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_dead_channel_has_a_zero_scale(runtime):
    """XNNPACK then leaves the whole layer to the optimized kernels."""
    model = ModelBuilder()
    inputs = [model.input(ZERO.shape, np.int8, 1), model.constant(np.ones((2, 1, 1, 1), np.int8), [0, 0.25])]
    model.op("CONV_2D", [*inputs, model.constant([9, 2], [0, 0.25])], (1, 1, 1, 2), None, 1)
    assert qconv.load(model.build(), runtime).run(ZERO)[0].ravel().tolist() == [0, 1]
    assert tflite_oracles.run(runtime, model.build(), [ZERO]).outputs[0].ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("match", "shape", "expected"), [("cmsis-nn", (2,), 1), ("cmsis-nn-single", (2,), 0), ("cmsis-nn-single", (1,), 1)]
)
def test_cmsis_nn_multiplies_with_its_own_rounding_unless_it_broadcasts(match, shape, expected):
    """1 * 0.25 is 1 after two roundings, and 0 after one."""
    model = ModelBuilder()
    model.op("MUL", [model.input((2,), np.int8, 1), model.constant(np.ones(shape, np.int8), 1)], (2,), None, 4)
    assert qconv.load(model.build(), match).run(np.ones(2, np.int8))[0].tolist() == [expected] * 2


def test_an_onnx_profile_keeps_its_convolution_rule():
    content = layer_with_sums("CONV_2D", [-10, -6, -2, 2, 5, 10], (1, 1, 4))
    assert qconv.load(content, "onnxruntime").run(ZERO)[0].ravel().tolist() == [-2, -2, 0, 0, 1, 2]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_the_single_operators_equal_the_runtime(kind, dtype, runtime):
    if (runtime, dtype) == ("tflite-micro", "uint8"):
        pytest.skip("TFLite Micro has no uint8 convolution")
    for seed in (1, 2, 4, 5, 7):  # the others may put the one scale on an axis that makes XNNPACK decline
        content, (data,) = tflite_cases.make(kind, dtype, seed)
        source = read_model(content, qconv.Limits())
        (node,) = source.nodes
        x, w, bias, y = (source.tensors[name] for name in (*node.inputs, *node.outputs))
        options = node.attributes
        params = qconv.conv_params(
            *(x.quantization.scale, x.quantization.zero_point, w.quantization.scales, w.quantization.zero_point),
            *(y.quantization.scale, y.quantization.zero_point),
            activation=options["fused_activation_function"],
            dtype=dtype,
            match=runtime,
        )
        result = (qconv.conv2d if kind == "CONV_2D" else qconv.depthwise_conv2d)(
            *(data, w.data, bias.data, params),
            strides=(options["stride_h"], options["stride_w"]),
            dilations=(options["dilation_h_factor"], options["dilation_w_factor"]),
            padding=options["padding"],
            engine="reference",
        )
        np.testing.assert_array_equal(result, tflite_oracles.run(runtime, content, [data]).outputs[0], strict=True)
