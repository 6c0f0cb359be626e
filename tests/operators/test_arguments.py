"""What the operators accept, and what they say about the rest."""

import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pytest

import qconv
from qconv.codegen import llvm

X, W = np.ones((1, 4, 5, 5), np.uint8), np.ones((6, 4, 3, 3), np.int8)
GOOD = {
    "x": X,
    "x_scale": 1,
    "x_zero_point": 0,
    "w": W,
    "w_scale": 1,
    "w_zero_point": 0,
    "y_scale": 1,
    "y_zero_point": 0,
}


@pytest.fixture
def no_code(monkeypatch):
    monkeypatch.setattr(llvm, "Library", None)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"x": X.astype(np.float32)}, TypeError, "x: expected int8 or uint8, got float32"),
        ({"x": None}, TypeError, "x: expected an array"),
        ({"x": X[0]}, ValueError, r"x: expected rank 4, got shape \(4, 5, 5\)"),
        ({"x": X[:, :3]}, ValueError, "x: expected 4 channels.*got 3"),
        ({"x": X[:, :, :2]}, ValueError, r"kernel: .*\(2, 5\).*\(3, 3\)"),
        ({"w": W[0, 0]}, ValueError, "w: expected rank 3 or 4 or 5"),
        ({"w": W[:0]}, ValueError, "w: expected no empty axis"),
        ({"group": 4}, ValueError, "group: expected a divisor of the 6 output channels, got 4"),
        ({"group": 0}, ValueError, "group"),
        ({"group": 1.5}, TypeError, "group"),
        ({"w_scale": np.ones(4)}, ValueError, r"w_scale: .*\(6,\).*\(4,\)"),
        ({"w_scale": np.ones((6, 1))}, ValueError, r"w_scale: .*\(6, 1\)"),
        ({"x_scale": [1, 1]}, ValueError, "x_scale: expected a scalar"),
        ({"x_scale": np.nan}, ValueError, "x_scale: expected finite"),
        ({"y_scale": 0}, ValueError, "y_scale: .*got 0"),
        ({"x_scale": 1e30, "w_scale": 1e30}, ValueError, "w_scale.*finite multiplier.*inf"),
        ({"x_zero_point": np.int8(0)}, TypeError, "x: expected int8 to suit x_zero_point, got uint8"),
        ({"x_zero_point": 256}, ValueError, "x_zero_point: .*256"),
        ({"x_zero_point": 0.5}, TypeError, "x_zero_point"),
        ({"w_zero_point": np.uint8(0)}, TypeError, "w_zero_point: expected int8"),
        ({"y_zero_point": np.int32(0)}, TypeError, "y_zero_point: expected int8 or uint8, got int32"),
        ({"bias": np.zeros(6, np.float32)}, TypeError, "bias: expected int32, got float32"),
        ({"bias": np.zeros(1, np.int32)}, ValueError, r"bias: expected shape \(6,\)"),
        ({"kernel_shape": [2, 2]}, ValueError, r"kernel_shape: expected \(3, 3\)"),
        ({"strides": [0, 1]}, ValueError, "strides"),
        ({"dilations": 2}, TypeError, "dilations"),
        ({"pads": [1, 1]}, ValueError, "pads: expected 4 integers"),
        ({"pads": [10**9] * 4}, ValueError, "Limits.tensor_bytes"),
        ({"pads": [1] * 4, "auto_pad": "VALID"}, ValueError, "pads: .*auto_pad"),
        ({"auto_pad": "SAME"}, ValueError, "auto_pad"),
        ({"match": "tensorrt"}, ValueError, "match: expected one of onnx, "),
        ({"engine": "gpu"}, ValueError, "engine"),
        ({"threads": 0}, ValueError, "threads"),
    ],
)
def test_bad_input_is_named_before_any_code_is_made(changes, kind, message, no_code):
    with pytest.raises(kind, match=message) as raised:
        qconv.qlinear_conv(**GOOD | changes)
    assert isinstance(raised.value, qconv.QConvError)


def test_infer_makes_no_code(no_code):
    info = qconv.QLinearConv(1, np.int8(0), W, 1, 0, 1, None, strides=[2, 1]).infer((7, 4, 9, 9))
    assert (info.shape, info.dtype, info.macs) == ((7, 6, 4, 7), np.int8, 7 * 6 * 4 * 7 * 36)


def test_a_layer_keeps_its_own_weights_and_pickles():
    w = W.copy()
    layer = qconv.QLinearConv(1, None, w, 1, None, 1, None)
    w[:] = 0
    assert (layer(X) == 36).all()
    assert pickle.loads(pickle.dumps(layer))(X.astype(np.int8)).dtype == np.int8


@pytest.mark.parametrize(("isa", "message"), [("sse9", "expected one of generic"), (None, "cannot run")])
def test_an_instruction_set_that_cannot_run_is_refused(isa, message, monkeypatch):
    monkeypatch.setenv("QCONV_ISA", isa or ("neon" if "x86" in llvm.host_triple() else "avx2"))
    with pytest.raises(qconv.QConvError, match=message):
        qconv.qlinear_conv(**GOOD)


def test_conv_params():
    p = qconv.conv_params(0.5, -3, [0.5, 3, 0, 2**-33], 0, 0.25, 5, activation="relu6")
    assert (p.input_offset, p.weights_offset, p.output_offset, p.activation_min, p.activation_max) == (3, 0, 5, 5, 29)
    assert p.multipliers.tolist() == [2**30, 3 * 2**29, 0, 2**30]
    assert p.shifts.tolist() == [1, 3, 0, -31]
    assert qconv.conv_params(1, 0, 2**-33, 0, 1, 0).multipliers.tolist() == [0]
    with pytest.raises(FrozenInstanceError):
        p.output_offset = 0
    with pytest.raises(ValueError, match="read-only"):
        p.shifts[0] = 0


def test_a_multiplier_that_rounds_up_to_one_carries_into_the_shift():
    p = qconv.conv_params(1 + 2**-23, 0, 1 - 2**-23, 0, 1, 0)  # 1 - 2**-46
    assert (*p.multipliers, *p.shifts) == (2**30, 1)


@pytest.mark.parametrize(
    ("activation", "match", "expected"),
    [("none", "xnnpack", (0, 255)), ("relu", "xnnpack", (10, 255)), ("relu6", "tflite-micro", (10, 11)),
     ("relu6", "xnnpack", (10, 10)), ("relu_n1_to_1", "tflite-micro", (10, 10))],
)  # fmt: skip
def test_activation_ranges(activation, match, expected):
    p = qconv.conv_params(1, 0, 1, 128, 12, 10, activation=activation, dtype=np.uint8, match=match)
    assert (p.weights_offset, p.activation_min, p.activation_max) == (-128, *expected)


def test_params_from_the_integers_alone():
    p = qconv.ConvParams(1, 0, -2, -128, 3, [2**30, 2**30], [0, 1])
    x, w = np.int8([3, 1]).reshape(1, 1, 1, 2), np.int8([3, 2]).reshape(1, 1, 1, 2)
    assert qconv.depthwise_conv2d(x, w, None, p).ravel().tolist() == [3, 2]  # 12 / 2 - 2 clamped, and 4 - 2
    assert p == qconv.ConvParams(1, 0, -2, -128, 3, (2**30, 2**30), (0, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: qconv.conv2d(X, W, None, p), "x: expected 3 channels"),
        (lambda p: qconv.conv2d(X[..., :3], W, None, p), "x: expected int8, the dtype that p was made for"),
        (lambda p: qconv.conv2d(W, W, None, p), "p: expected 1 or 6 multipliers"),
        (lambda p: qconv.depthwise_conv2d(W, W, None, p), "w: expected shape"),
        (lambda p: qconv.conv2d(W, W, None, p, padding="full"), "padding"),
        (lambda p: qconv.conv_params(1, 0, -1, 0, 1, 0), "filter_scales: .*negative"),
        (lambda p: qconv.conv_params(1, 200, 1, 0, 1, 0), "input_zero_point: .*200"),
        (lambda p: qconv.conv_params(1, 0, 1, 0, 1, 0, activation="tanh"), "activation"),
        (lambda p: qconv.ConvParams(0, 0, 0, -128, 127, [1, 2], [0]), "shifts: expected 2"),
        (lambda p: qconv.profile("xnnpack").replace(rounding="nearest"), "rounding: expected one of"),
    ],
)
def test_bad_fixed_point_input(call, message, no_code):
    with pytest.raises(qconv.QConvError, match=message):
        call(qconv.conv_params(1, 0, [1, 1], 0, 1, 0))
