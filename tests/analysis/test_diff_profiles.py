import numpy as np
import pytest

import qconv
from tests.analysis.device import IMAGE, LAYERS, MODEL, convolve, one_layer, run_device
from tests.support import tflite_oracles
from tests.support.real_models import noise_input, photo_input, real_file
from tests.support.tflite_builder import small_network


def causes(result):
    return {cause.kind: cause.values for layer in result.layers for cause in layer.causes}


def test_own_and_inherited_differences_equal_a_hand_computation():
    twice, once = run_device(), run_device(rounding="once")
    result = qconv.diff(MODEL, IMAGE, match=["tflite-micro", "cmsis-nn-single"])
    for layer, x, found in zip(LAYERS, [IMAGE, *once.values()], result.layers, strict=False):
        mixed = convolve(layer, x)
        assert found.own.count == (mixed != once[layer.name]).sum() > 0
        assert found.inherited.count == (mixed != twice[layer.name]).sum()
        assert found.total.count == (twice[layer.name] != once[layer.name]).sum()
        assert found.total.largest == np.abs(twice[layer.name].astype(int) - once[layer.name]).max()
        assert np.array_equal(found.own_mask, mixed != once[layer.name])
        assert sum(cause.values for cause in found.causes) == found.own.count
    assert result.first_difference == "first"
    assert [each.value for each in result.example.workings] == [y["first"][result.example.index] for y in (twice, once)]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("layer", "match", "expected"),
    [
        # 1/4 rounds to 1/2 and then to 1; 2/4 and -2/4 are true ties; 4/4 is no case at all.
        (([1, 2, -2, 4], 0.25), ("tflite-micro", "xnnpack"), {"double-rounding": 1, "tie-direction": 2}),
        (([1, 2, -2, -6], 0.25), ("tflite-micro", "litert-builtin"), {"tie-direction": 2}),
        # With a multiplier of 1/2 nothing is shifted right, so nothing rounds twice.
        (([1, -1, -5], 0.5, "FULLY_CONNECTED"), ("tflite-micro", "litert-reference"), {"tie-direction": 2}),
        (([2**29], 4.0, "FULLY_CONNECTED"), ("tflite-micro", "xnnpack"), {"int32-wrap": 1}),
        (([2**29], 4.0, "FULLY_CONNECTED"), ("litert-reference", "xnnpack"), {"int32-wrap": 1}),
        # 6 / 12 is a tie, which one rounds to 1 and the other to 0.
        (([1000], 1 / 12, "CONV_2D", "relu6", 12.0), ("tflite-micro", "xnnpack"), {"activation-bound": 1}),
        # Float32 holds 2**24 + 1 as 2**24, which turns a value just above a tie into the tie.
        (([2**24 + 1], 2.0**-25), ("cmsis-nn-single", "xnnpack"), {"multiplier-precision": 1}),
        (([1, 3, 5], 0.5, "CONV_2D", "none", 1.0, 1), ("onnx", "onnxruntime"), {"tie-direction": 3}),
    ],
)
def test_names_the_cause(layer, match, expected, backwards):
    result = qconv.diff(*one_layer(*layer), match=match[::-1] if backwards else match)
    assert causes(result) == expected


def test_a_custom_profile_that_truncates():
    custom = qconv.profile("tflite-micro").replace(rounding="floor", rounds_twice=False)
    result = qconv.diff(*one_layer([3, 4, 7], 0.25), match=custom)
    assert result.sides == ("tflite-micro", "tflite-micro+custom")
    assert causes(result) == {"truncation": 2}


def test_equal_arithmetic_has_no_difference():
    result = qconv.diff(MODEL, IMAGE, match=["tflite-micro", "cmsis-nn"])
    assert (result.first_difference, result.example, result.outputs.count, len(result.layers)) == (None, None, 0, 3)


@pytest.mark.parametrize("match", [None, "tflite-micro", ["onnx"] * 3, ["onnx", "nonesuch"], 7])
def test_needs_two_profiles(match):
    with pytest.raises(qconv.QConvError, match="match"):
        qconv.diff(MODEL, IMAGE, match=match)


def agrees_with_the_runtimes(content, x, match):
    result = qconv.diff(content, x, match=match)
    a, b = (tflite_oracles.run(name, content, [x], trace=True).tensors for name in match)
    counts = {layer.tensor: int((a[layer.tensor] != b[layer.tensor]).sum()) for layer in result.layers}
    assert {layer.tensor: layer.total.count for layer in result.layers} == counts
    assert result.first_difference == next((name for name, count in counts.items() if count), None)
    if example := result.example:
        assert [each.value for each in example.workings] == [y[example.tensor][example.index] for y in (a, b)]
    return result


@pytest.mark.parametrize("other", tflite_oracles.RUNTIMES[1:])
def test_the_real_runtimes_agree_on_a_small_network(other):
    content = small_network()
    for seed in range(5):
        agrees_with_the_runtimes(content, noise_input(qconv.load(content).inputs[0], seed), ["tflite-micro", other])


def test_resnet8_parts_from_xnnpack_in_its_first_layer():
    content = real_file("resnet8_cifar_int8.tflite").read_bytes()
    result = agrees_with_the_runtimes(content, photo_input(qconv.load(content).inputs[0]), ["tflite-micro", "xnnpack"])
    assert (result.layers[0].tensor, result.layers[0].causes[0].kind) == (result.first_difference, "double-rounding")


def test_resnet8_parts_from_the_reference_kernels_in_its_fully_connected_layer():
    content, match = real_file("resnet8_cifar_int8.tflite").read_bytes(), ["tflite-micro", "litert-reference"]
    model = qconv.load(content)
    inputs = (noise_input(model.inputs[0], seed) for seed in range(200))
    x = next(x for x in inputs if qconv.diff(model, x, match=match).first_difference)
    result = agrees_with_the_runtimes(content, x, match)
    assert result.example.operator == "FULLY_CONNECTED"
