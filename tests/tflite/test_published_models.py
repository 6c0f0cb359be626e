"""Models that other people published, against the real runtimes and the outputs shipped with them."""

import numpy as np
import pytest

import qconv
from qconv.formats import read_model
from tests.support import tflite_oracles
from tests.support.real_models import noise_input, photo_input, real_file
from tests.support.tflite_checks import assert_every_tensor_equals_the_runtime, fidelities
from tests.support.tflite_oracles import RUNTIMES

SMALL = (
    *("har_cnn_int8", "kws_dscnn_int8", "kws_dscnn_int16", "micro_speech_int8", "mobilenet_v1_025_uint8"),
    *("person_detect_int8", "resnet8_cifar_int8", "seanet_conv4_int16", "vww_mobilenet_int8", "wakeword_1d_int8"),
)
LARGE = {
    "deeplabv3_dm05_uint8": "litert-builtin",
    "mobilenet_v2_torch_int8": "litert-reference",
    "movenet_lightning_int8": "xnnpack",
    "ssd_mobilenet_v3_int8": "tflite-micro",
}
"""One runtime each, to keep the suite quick. `pytest -m tools` runs the others."""
PAIRS = [(name, runtime) for name in SMALL for runtime in RUNTIMES] + [
    pytest.param(name, runtime, marks=[] if runtime == usual else [pytest.mark.tools])
    for name, usual in LARGE.items()
    for runtime in RUNTIMES
]
REFUSED_BY_MICRO = ("deeplabv3_dm05_uint8", "mobilenet_v1_025_uint8", "movenet_lightning_int8")


@pytest.mark.parametrize(("name", "runtime"), PAIRS)
def test_every_tensor(name, runtime):
    content = real_file(f"{name}.tflite").read_bytes()
    model = qconv.load(content, runtime, engine="reference")
    photo, noise = photo_input(model.inputs[0]), noise_input(model.inputs[0], seed=1)
    if runtime == "tflite-micro" and name in REFUSED_BY_MICRO:
        assert "borrowed" in fidelities(model)
        with pytest.raises(tflite_oracles.RefusedError):
            tflite_oracles.run(runtime, content, [photo])
        return
    for x in (photo,) if name in LARGE else (photo, noise):
        assert_every_tensor_equals_the_runtime(model, content, [x])


@pytest.mark.parametrize("name", [*SMALL, *LARGE])
def test_the_native_engine_gives_the_default_runtimes_outputs(name):
    content = real_file(f"{name}.tflite").read_bytes()
    model = qconv.load(content, "litert-builtin" if name in REFUSED_BY_MICRO else None, engine="native")
    photo = photo_input(model.inputs[0])
    observed = tflite_oracles.run(model.profile.name, content, [photo]).outputs
    for ours, theirs in zip(model.run(photo), observed, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("match", RUNTIMES)
@pytest.mark.parametrize("name", ["kws_dscnn_int16", "seanet_conv4_int16", "seanet_tconv3_int16"])
def test_published_output(name, match, engine):
    model, published = qconv.load(real_file(f"{name}.tflite"), match), np.load(real_file(f"{name}.io.npz"))
    inputs = {info.name: published[f"input{index}"] for index, info in enumerate(model.inputs)}
    np.testing.assert_array_equal(model.run(inputs, engine=engine)[0], published["output0"], strict=True)


def test_spoken_words_are_recognized():
    model = qconv.load(real_file("micro_speech_int8.tflite"))
    silence, _, yes, no = range(4)
    (scores,) = model.run(np.load(real_file("speech_features.npy"))[:3])
    assert scores.argmax(axis=1).tolist() == [yes, no, silence]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_each_convolution_of_person_detect_through_the_single_operators(runtime):
    content = real_file("person_detect_int8.tflite").read_bytes()
    photo = photo_input(qconv.load(content).inputs[0])
    seen = tflite_oracles.run(runtime, content, [photo], trace=True).tensors
    source = read_model(content, qconv.Limits())
    layers = [node for node in source.nodes if node.kind.endswith("CONV_2D")]
    assert len(layers) == 28
    for node in layers:
        x, w, bias, y = (source.tensors[name] for name in (*node.inputs, *node.outputs))
        options = node.attributes
        params = qconv.conv_params(
            *(x.quantization.scale, x.quantization.zero_point, w.quantization.scales, 0),
            *(y.quantization.scale, y.quantization.zero_point),
            activation=options["fused_activation_function"],
            match=runtime,
        )
        convolve = qconv.conv2d if node.kind == "CONV_2D" else qconv.depthwise_conv2d
        strides = options["stride_h"], options["stride_w"]
        result = convolve(seen[x.name], w.data, bias.data, params, strides=strides, padding=options["padding"])
        np.testing.assert_array_equal(result, seen[y.name], err_msg=y.name, strict=True)
