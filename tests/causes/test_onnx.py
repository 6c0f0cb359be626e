"""Causes in channels-first, unsigned and float layers. The device is ONNX's reference evaluator, or NumPy."""

import numpy as np
import pytest

import qconv
from tests.analysis.test_onnx import BIAS, WEIGHTS, conv_model, device
from tests.support.onnx_models import Model
from tests.support.real_models import case_file

RNG = np.random.default_rng(8)
X = RNG.integers(0, 256, (1, 4, 11, 12), np.uint8)


def causes(model, x, observed, match=None):
    return qconv.diff(model, x, match=match, observed=observed).layers[-1].causes


@pytest.mark.parametrize(
    ("observed", "kinds"),
    [
        (lambda: device(X, weights=WEIGHTS[:, :, ::-1, ::-1].copy()), ["flipped-kernel"]),
        (lambda: device(X, weights=WEIGHTS * np.int8([1, 0])[:, None, None]), ["terms"]),
        (lambda: device(X, scale=1000.0), ["multiplier"]),
        (lambda: device(X, zero_point=128), ["zero-point"]),
        (lambda: np.maximum(device(X, zero_point=0), 120), ["activation-bound", "zero-point-missing"]),
    ],
)
def test_a_grouped_convolution(observed, kinds):
    found = causes(conv_model().SerializeToString(), X, observed(), "onnx")
    assert sorted(cause.kind for cause in found if cause.established) == kinds


def test_a_quantization_with_other_ties():
    x = (RNG.integers(-400, 400, (1, 300)) / 8).astype(np.float32)
    m = Model()
    model = m.build(m.quantize(m.input("x", x.dtype, x.shape), 0.5, np.int8(3))).SerializeToString()
    observed = (np.trunc(2 * x + np.copysign(0.5, x)) + 3).astype(np.int8)
    (cause,) = causes(model, x, observed)
    assert (cause.kind, cause.established) == ("tie-direction", True)
    assert "away from zero" in cause.detail


def test_an_addition_as_the_documentation_states_it():
    a, b = (each.astype(np.uint8) for each in np.indices((256, 256)))
    scales, zero = np.float32([0.03, 0.07, 0.1]), np.uint8(128)
    m = Model()
    first, second = (m.input(name, a.dtype, a.shape) for name in "ab")
    total = m.node("ms.QLinearAdd", first, scales[0], zero, second, scales[1], zero, scales[2], zero)
    model = m.build(total).SerializeToString()
    real = (a.astype(np.float32) - 128) * scales[0] + (b.astype(np.float32) - 128) * scales[1]
    (cause,) = causes(model, {"a": a, "b": b}, (np.rint(real / scales[2]) + 128).clip(0, 255).astype(np.uint8))
    assert (cause.kind, cause.established) == ("formula", True)


def test_a_layer_that_was_simulated_with_sloppy_floats():
    model, exact = conv_model(scale=2.0**9).SerializeToString(), device(X, scale=2.0**9)
    padded = np.pad(X[0].astype(float) - 100, [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).reshape(2, 2, 11, 12, 3, 3)
    sums = np.einsum("gchwij,gocij->gohw", windows, WEIGHTS.reshape(2, 3, 2, 3, 3)).reshape(1, 6, 11, 12)
    real = (sums + BIAS[:, None, None]) / 2**9 + 120
    assert np.array_equal(np.rint(real).clip(0, 255), exact)
    (cause,) = causes(model, X, np.rint(real + RNG.uniform(-0.04, 0.04, real.shape)).clip(0, 255).astype(np.uint8))
    assert (cause.kind, cause.established) == ("near-tie", False)


@pytest.mark.parametrize(
    ("file", "kind"),
    [
        ("add_from_the_document.onnx", "formula"),
        ("fake_quantized_layer.tflite", "near-tie"),
        ("reused_buffer.tflite", "reused-buffer"),
    ],
)
def test_cases_that_users_reported(file, kind):
    path = case_file(file)
    with np.load(path.with_suffix(".io.npz")) as pair:
        inputs = [pair[name] for name in pair if name.startswith("input")]
    layers = qconv.diff(path, inputs, observed=path.with_suffix(".observed.npz")).layers
    assert [cause.kind for layer in layers for cause in layer.causes] == [kind]
