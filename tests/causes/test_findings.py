"""What `diff` says in words, and what it says when it cannot establish a cause."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import qconv
from qconv.cli.main import app
from tests.causes.network import network, sample
from tests.causes.planted import MISTAKES
from tests.causes.rig import Device
from tests.support.sweeps import case

MODEL, DEVICE, X = qconv.load(network(), "tflite-micro"), Device(network()), sample()
RIGHT = DEVICE.run(X)


def up_to(name, values, tensors=RIGHT):
    names = list(tensors)
    return {each: tensors[each] for each in names[: names.index(name)]} | {name: values}


def causes(name, values):
    return qconv.diff(MODEL, X, observed=up_to(name, values)).layers[-1].causes


def noise(name, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, RIGHT[name].shape, np.int8)


@pytest.mark.parametrize(
    ("mistake", "layer", "words"),
    [
        ("conv_shift_off_by_one", "stem", "the right shift is one too large"),
        ("conv_relu_at_0", "stem", "the lower clamp is 0, not -128"),
        ("conv_unsigned_weights", "stem", "the weights are read as unsigned"),
        ("conv_sum_16_bits", "down", "the sum has 16 bits, and wraps"),
        ("conv_last_input_channel", "down", "leaves out the last input channel"),
    ],
)
def test_a_cause_relates_the_device_to_the_truth(mistake, layer, words):
    (cause,) = causes(layer, DEVICE.run(X, MISTAKES[mistake], layer)[layer])
    assert cause.established
    assert words in cause.detail


@pytest.mark.parametrize("name", ["flat", "hidden"])
def test_an_image_that_is_flattened_with_its_channels_first(name):
    tensors = {"flat": RIGHT["average_pool"].transpose(0, 3, 1, 2).reshape(1, -1)}
    tensors["hidden"] = DEVICE.layers["hidden"].run(tensors)
    observed = up_to("average_pool", RIGHT["average_pool"]) | {name: tensors[name]}
    (cause,) = qconv.diff(MODEL, X, observed=observed).layers[-1].causes
    assert (cause.kind, cause.established) == ("swapped-layout", True)


def test_words_that_were_stored_in_the_other_byte_order():
    (cause,) = causes("stem", RIGHT["stem"].ravel().view(np.uint32).byteswap().view(np.int8))
    assert cause.detail == "the bytes of each 32-bit word are in reverse order"


def test_a_fault_that_strikes_only_a_tail_says_where():
    values = RIGHT["gate"].copy()
    values[..., 16:] = DEVICE.run(X, MISTAKES["conv_no_bias"], "gate")["gate"][..., 16:]
    (cause,) = causes("gate", values)
    assert (cause.kind, cause.established) == ("bias-missing", True)
    assert "only in the last 3 channels" in cause.detail


@pytest.mark.parametrize(
    ("where", "words"),
    [(np.s_[:, :, -1], "only the last column, in every channel"), (np.s_[..., 5], "only channel 5")],
)
def test_noise_in_one_place_is_a_partial_finding(where, words):
    values = RIGHT["gate"].copy()
    values[where] = noise("gate")[where]
    (cause,) = causes("gate", values)
    assert (cause.kind, cause.established) == ("partial", False)
    assert words in cause.detail


def test_a_monotone_output_clears_the_sum():
    bent = np.cbrt(RIGHT["gate"] / 128) * 127
    (cause,) = causes("gate", bent.astype(np.int8))
    assert not cause.established
    assert "the fault is in the bias, the rescale or the clamp" in cause.detail


@pytest.mark.parametrize("name", ["flat", "logits", *(case(name, in_ci=True) for name in ("stem", "sum"))])
def test_noise_is_unknown(name):
    (cause,) = causes(name, noise(name))
    assert (cause.kind, cause.established) == ("unknown", False)


def test_one_value_that_no_cause_gives_keeps_it_from_being_established():
    values = DEVICE.run(X, MISTAKES["conv_flipped_kernel"], "gate")["gate"]
    values[0, 4, 5, 6] ^= 64
    (cause,) = causes("gate", values)
    assert not cause.established
    assert "all but 1 value would follow if the kernel is flipped" in cause.detail


def test_a_constant_output_establishes_nothing():
    (cause,) = causes("gate", np.zeros_like(RIGHT["gate"]))
    assert not cause.established
    assert "every value is 0" in cause.detail
    assert "nothing is written" in cause.detail


def test_a_tensor_that_was_overwritten_before_it_was_dumped():
    result = qconv.diff(MODEL, X, observed=RIGHT | {"depthwise": RIGHT["product"]})
    (layer,) = (each for each in result.layers if each.own.count)
    assert (layer.tensor, layer.causes[0].kind) == ("depthwise", "reused-buffer")
    assert "bytes of #7" in layer.causes[0].detail


def test_a_cause_is_found_from_the_first_values_alone():
    values = DEVICE.run(X, MISTAKES["conv_no_bias"], "stem")["stem"]
    layer = qconv.diff(MODEL, X, observed=up_to("stem", values.ravel()[:300])).layers[-1]
    assert (layer.values, [(each.kind, each.established) for each in layer.causes]) == (300, [("bias-missing", True)])


def test_the_command_tells_a_finding_from_a_cause(tmp_path, monkeypatch):
    values = RIGHT["gate"].copy()
    values[:, :, -1] = noise("gate")[:, :, -1]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.tflite").write_bytes(network())
    np.save("x.npy", X)
    np.savez("dump.npz", **up_to("gate", values))
    command = ["diff", "model.tflite", "x.npy", "--observed", "dump.npz"]
    text, fields = (CliRunner().invoke(app, command + flags).output for flags in ([], ["--json"]))
    assert "found     only the last column" in text
    assert json.loads(fields)["layers"][-1]["causes"][0]["established"] is False
