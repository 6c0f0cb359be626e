"""`diff` names the mistakes that are planted in C kernels."""

import functools

import pytest

import qconv
from tests.causes import held_out, held_out_later, planted
from tests.causes.network import network, sample
from tests.causes.rig import Device
from tests.support.real_models import photo_input, real_file
from tests.support.sweeps import case

MISTAKES = planted.MISTAKES | held_out.MISTAKES | held_out_later.MISTAKES
SHORTFALLS = {
    "fc_pairs_saturate": [],  # it changes one value
    "fc_product_32_bits": [],  # every value is the same
    "max_compares_by_difference": [],  # the solver has no part for a comparison
    "fc_folded_offset_of_first_row+fc_input_tail": [],  # 45 values give no lead to either half
    "fc_weights_byte_swapped+fc_bias_twice": [],  # likewise
    "conv_pads_with_offset+conv_single_rounding": ["padding-value"],  # several roundings fit
}
# In some layers these give the very values that the planted mistake does.
ALSO_TRUE = {
    "conv_logical_shift": ["signedness", "tie-direction"],  # the faulty line rounds ties up, too
    "conv_clamp_before_offset": ["no-saturation"],  # where no result reaches the misplaced clamp
    "depthwise_zero_point_unsigned": ["zero-point-sign"],  # where the zero point is -128
    "average_offset_not_restored": ["signedness"],  # likewise
    "average_coarse_reciprocal": ["divisor"],  # 256 // 125 is 2, which divides by 128
}


@functools.cache
def loaded(content):
    return Device(content), qconv.load(content, "tflite-micro")


def faulty_layers(content, x, mistake, layer):
    device, model = loaded(content)
    return [each for each in qconv.diff(model, x, observed=device.run(x, mistake, layer)).layers if each.own.count]


def established(layer):
    return sorted(cause.kind for cause in layer.causes if cause.established)


@pytest.mark.parametrize("name", [case(name, in_ci=True) if at % 6 else name for at, name in enumerate(MISTAKES)])
def test_the_right_cause_is_established_and_no_other(name):
    mistake, x = MISTAKES[name], sample()
    layer = loaded(network())[0].bitten(x, mistake)[0]
    (found,) = faulty_layers(network(), x, mistake, layer)
    assert (found.tensor, established(found)) == (layer, SHORTFALLS.get(name, sorted(mistake.expected)))


def test_a_mistake_in_every_layer_is_named_in_each():
    found = faulty_layers(network(), sample(), MISTAKES["conv_last_input_channel+conv_shift_off_by_one"], None)
    assert {each.tensor: established(each) for each in found} == {
        name: ["shift", "terms"] for name in ("stem", "down", "pointwise", "gate")
    }


@pytest.mark.sweep
@pytest.mark.parametrize("name", MISTAKES)
@pytest.mark.parametrize("model", ["resnet8_cifar", "kws_dscnn"])
def test_no_layer_of_a_published_model_gets_a_wrong_cause(model, name):
    mistake, path = MISTAKES[name], real_file(f"{model}_int8.tflite")
    content, x = path.read_bytes(), photo_input(qconv.load(path).inputs[0])
    if not (layers := loaded(content)[0].bitten(x, mistake)):
        pytest.skip("the mistake changes nothing in this model")
    for layer in layers:
        (found,) = faulty_layers(content, x, mistake, layer)
        kinds = established(found)
        assert set(kinds) <= set(mistake.expected) or kinds == ALSO_TRUE.get(name), found.causes
