"""The rig itself: it is TFLite Micro until a mistake is planted, and every mistake shows."""

import numpy as np
import pytest

import qconv
from tests.causes.network import network, sample
from tests.causes.planted import MISTAKES
from tests.causes.rig import KERNELS, Device
from tests.support import tflite_oracles
from tests.support.real_models import photo_input, real_file


def assert_is_tflite_micro(content, x):
    theirs = tflite_oracles.run("tflite-micro", content, [x], trace=True).tensors
    ours = Device(content).run(x)
    assert len(ours) >= len(theirs) - 2  # all but the input and a softmax
    for name, values in ours.items():
        np.testing.assert_array_equal(values, theirs[name], name, strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_correct_kernels_are_tflite_micro(seed):
    assert_is_tflite_micro(network(seed), sample(seed))


@pytest.mark.parametrize("name", ["resnet8_cifar", "kws_dscnn", "vww_mobilenet", "har_cnn", "micro_speech"])
def test_correct_kernels_are_tflite_micro_on_published_models(name):
    path = real_file(f"{name}_int8.tflite")
    assert_is_tflite_micro(path.read_bytes(), photo_input(qconv.load(path).inputs[0]))


def test_the_network_uses_every_kernel_and_its_ranges():
    device = Device(network())
    assert {layer.kernel for layer in device.layers.values()} >= set(KERNELS)
    for name, values in device.run(sample()).items():
        assert np.ptp(values.astype(int)) > 100, name
        assert np.mean(values == 127) < 0.05, name


@pytest.mark.parametrize("name", MISTAKES)
def test_every_mistake_bites(name):
    assert Device(network()).bitten(sample(), MISTAKES[name])


def test_a_mistake_is_in_one_layer_or_in_all():
    device, model, x, mistake = Device(network()), qconv.load(network()), sample(), MISTAKES["conv_no_bias"]

    def faulty(layer):
        found = qconv.diff(model, x, match="tflite-micro", observed=device.run(x, mistake, layer))
        return [each.tensor for each in found.layers if each.own.count]

    assert faulty("down") == ["down"]
    assert faulty(None) == ["stem", "down", "pointwise", "gate"]
