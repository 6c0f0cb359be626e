import numpy as np
import pytest

import qconv
from tests.analysis.device import IMAGE, MODEL, one_layer, run_device
from tests.support import tflite_oracles
from tests.support.real_models import photo_input, real_file


def test_lists_the_profiles_that_round_as_the_device_does():
    twice, once = (qconv.identify(MODEL, IMAGE, run_device(rounding=each)).matches for each in ("twice", "once"))
    assert {"tflite-micro", "cmsis-nn"} <= set(twice)
    assert "cmsis-nn-single" in once
    assert not set(twice) & set(once)


def test_an_intermediate_tensor_and_a_stack():
    stack = np.concatenate([IMAGE, IMAGE // 2])
    observed = np.concatenate([run_device(x[None])["second"] for x in stack])
    result = qconv.identify(MODEL, stack, observed, tensor="#2")
    assert (result.tensors, result.values, result.matches[0]) == (("second",), observed.size, "tflite-micro")
    observed[1, 0, 0, 0] ^= 1
    assert not qconv.identify(MODEL, stack, observed, tensor="#2").matches


def test_remarks_on_a_device_that_was_fed_another_input():
    result = qconv.identify(MODEL, IMAGE, {"image": IMAGE // 2, **run_device(IMAGE // 2)})
    assert (result.matches, result.tensors) == ((), ("first", "second", "third"))
    assert "check its preprocessing" in result.remarks[0]


def test_gives_the_nearest_when_nothing_matches():
    y = run_device()["third"]
    y[0, 0, 0, :2] ^= 4
    result = qconv.identify(MODEL, IMAGE, y)
    nearest = result.candidates[0]
    assert (result.matches, nearest.profile, nearest.gap.count, nearest.gap.largest) == ((), "tflite-micro", 2, 4)


def test_the_probe_tells_the_real_runtimes_apart():
    content, x = one_layer([0, 4, -4, -200], 0.25)
    runtimes = ["tflite-micro", "litert-builtin", "xnnpack"]
    result = qconv.identify(content, x, [0, 1, -1, -50], match=[*runtimes, "cmsis-nn"])
    assert result.identical == (("tflite-micro", "cmsis-nn"),)
    assert result.probe.groups == (("tflite-micro", "cmsis-nn"), ("litert-builtin",), ("xnnpack",))
    outputs = {tflite_oracles.run(name, content, [result.probe.inputs["x"]]).outputs[0].tobytes() for name in runtimes}
    assert len(outputs) == 3


def test_no_probe_is_offered_for_identical_arithmetic():
    assert qconv.identify(MODEL, IMAGE, run_device(), match=["tflite-micro", "cmsis-nn"]).probe is None


def test_the_published_shufflenet_output_came_from_a_cpu_that_clips():
    model, published = qconv.load(real_file("shufflenet_v2_qop.onnx")), real_file("shufflenet_v2_qop.io.npz")
    assert qconv.identify(model, published, published).matches == ("onnxruntime-avx2",)
    result = qconv.diff(model, published, observed=published)
    assert (result.layers[-1].causes[0].kind, result.layers[-1].profiles) == ("16-bit-clipping", ("onnxruntime-avx2",))


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES)
def test_recognizes_each_real_runtime_from_mobilenet_v2(runtime, monkeypatch):
    monkeypatch.setattr("qconv.analysis.identify.find_probe", lambda *_: None)  # tested above, and slow here
    content = real_file("mobilenet_v2_torch_int8.tflite").read_bytes()
    model = qconv.load(content)
    x = photo_input(model.inputs[0])
    outputs = tflite_oracles.run(runtime, content, [x]).outputs
    matches = qconv.identify(model, x, outputs, match=tflite_oracles.RUNTIMES).matches
    assert runtime in matches
    assert ("xnnpack" in matches) == (runtime == "xnnpack")
