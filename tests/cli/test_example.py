"""The shipped digit classifier, against the real runtimes."""

import numpy as np
import pytest

import qconv
from qconv.analysis.peers import onnxruntime_exact
from qconv.io.inputs import read_input
from tests.cli.support import DIGIT, EXAMPLES, LABELS, ONNX, TFLITE, json_of
from tests.support import tflite_oracles
from tests.support.real_models import noise_input


def samples(model):
    return [read_input(DIGIT, model).arrays["image"], *(noise_input(model.inputs[0], seed) for seed in range(5))]


@pytest.mark.parametrize("path", [TFLITE, ONNX])
def test_the_sample_is_a_two(path):
    assert json_of("run", path, DIGIT, "--labels", LABELS)["outputs"][0]["top"][0][0]["label"] == "two"


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES)
def test_the_tflite_file_equals_the_real_runtime(runtime):
    model = qconv.load(TFLITE, runtime)
    for x in samples(model):
        (expected,) = tflite_oracles.run(runtime, TFLITE.read_bytes(), [x]).outputs
        np.testing.assert_array_equal(model.run(x)[0], expected, strict=True)


def test_the_onnx_file_equals_the_real_runtime():
    pytest.importorskip("onnxruntime")
    model, real = qconv.load(ONNX), onnxruntime_exact(ONNX, 1)
    for x in samples(model):
        np.testing.assert_array_equal(model.run(x)[0], real([x])[0], strict=True)


def test_the_real_runtimes_disagree_on_the_sample():
    x = samples(qconv.load(TFLITE))[0]
    micro, xnnpack = (tflite_oracles.run(name, TFLITE.read_bytes(), [x]) for name in ("tflite-micro", "xnnpack"))
    assert (micro.outputs[0] != xnnpack.outputs[0]).any()


@pytest.mark.parametrize("path", sorted([*EXAMPLES.glob("*.tflite"), ONNX]))
def test_the_stated_accuracy_is_the_measured_one(path):
    data, model = pytest.importorskip("sklearn.datasets").load_digits(), qconv.load(path)
    x = (np.rint(data.images[-360:] * (255 / 16)) / 255).astype(np.float32).reshape(-1, *model.inputs[0].shape[1:])
    right = np.count_nonzero(model.run(x)[0].argmax(1) == data.target[-360:])
    assert f"| `{path.name}` | {right} of 360" in (EXAMPLES / "README.md").read_text()
