"""The vectors' content and format. test_testbenches.py runs them."""

import json

import numpy as np
import pytest

import qconv
from tests.cli.support import DIGIT, ONNX, TFLITE, error_of, json_of, reshaping_model, saved, text_of
from tests.support import tflite_oracles
from tests.support.real_models import noise_input
from tests.support.tflite_builder import small_network


def cases_of(folder, purpose=None):
    cases = json.loads((folder / "manifest.json").read_text())["cases"]
    return [(c, dict(np.load(folder / c["name"] / "case.npz"))) for c in cases if purpose in (None, c["purpose"])]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model, folder = qconv.load(small_network()), tmp_path_factory.mktemp("vectors")
    qconv.write_vectors(model, noise_input(model.inputs[0]), folder, corners=True)
    return folder


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES)
def test_inputs_and_outputs_are_the_real_runtimes(runtime, tmp_path):
    model = qconv.load(small_network(), runtime)
    x = noise_input(model.inputs[0])
    real = tflite_oracles.run(runtime, small_network(), [x], trace=True).tensors
    qconv.write_vectors(model, x, tmp_path)
    reads = {"stem": "image", "depthwise": "stem", "pointwise": "depthwise", "logits": "mean"}
    assert [case["tensor"] for case, _ in cases_of(tmp_path)] == list(reads)
    for case, arrays in cases_of(tmp_path):
        np.testing.assert_array_equal(arrays["input"], real[reads[case["tensor"]]], strict=True)
        np.testing.assert_array_equal(arrays["output"], real[case["tensor"]], strict=True)


def test_manifest_states_its_version_and_each_layer(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format"], manifest["version"], manifest["profile"]) == ("qconv-vectors", 1, "tflite-micro")
    layers = [case for case, _ in cases_of(folder, "layer")]
    assert [case["name"] for case in layers] == ["layer001", "layer002", "layer003", "layer007"]
    assert [case["kind"] for case in layers] == ["conv", "depthwise", "conv", "fully_connected"]
    expected = {"input_offset": 90, "output_offset": -128, "activation_min": -128, "activation_max": -128 + 120}
    expected |= {"groups": 12, "kernel": [3, 3], "pads_before": [1, 1], "index": 2}
    assert layers[1].items() >= expected.items()


def test_hex_files_hold_the_arrays_in_twos_complement(folder):
    for case, arrays in cases_of(folder):
        assert case["arrays"] == {k: {"dtype": a.dtype.name, "shape": list(a.shape)} for k, a in arrays.items()}
        for name, array in arrays.items():
            words = (folder / case["name"] / f"{name}.hex").read_text().splitlines()
            assert words == [f"{v % 256**array.itemsize:0{2 * array.itemsize}x}" for v in array.ravel().tolist()]


def test_tie_cases_hold_exact_ties_of_both_signs_and_parities(folder):
    for _, arrays in cases_of(folder, "ties"):
        exact = arrays["sums"] * np.ldexp(arrays["multipliers"].astype(float), arrays["shifts"] - 31)
        assert {-2.5, -1.5, -0.5, 0.5, 1.5, 2.5} <= set(exact.ravel().tolist())


def test_clamp_cases_straddle_both_clamps_in_every_channel(folder):
    for (layer, own), (case, arrays) in zip(cases_of(folder, "layer"), cases_of(folder, "clamps"), strict=True):
        low, high = layer["activation_min"], layer["activation_max"]
        assert (case["activation_min"], case["activation_max"], case["kind"]) == (low, high, layer["kind"])
        np.testing.assert_array_equal(arrays["multipliers"], np.tile(own["multipliers"], 6))
        outputs = arrays["output"].reshape(2, 6, -1).T
        steps = [[low, low], [low, low + 1], [high - 1, high], [high, high], [low, low], [high, high]]
        assert outputs.tolist() == [steps] * layer["output_channels"]
        assert (arrays["sums"].min(), arrays["sums"].max()) == (-(2**31), 2**31 - 1)


def test_extreme_cases_reach_the_largest_sums_that_the_weights_allow(folder):
    for case, arrays in cases_of(folder, "extremes"):
        weights = arrays["weights"].reshape(len(arrays["bias"]), -1).astype(int)
        terms = np.stack([weights * (end + case["input_offset"]) for end in (-128, 127)])
        assert arrays["sums"].max() == (arrays["bias"] + terms.max(0).sum(1)).max()
        assert arrays["sums"].min() == (arrays["bias"] + terms.min(0).sum(1)).min()


def test_onnx_layers_are_written_channels_last(tmp_path):
    first = json_of("vectors", ONNX, DIGIT, "-o", tmp_path)["cases"][0]
    assert first["arrays"]["output"] == {"dtype": "uint8", "shape": [1, 8, 8, 16]}
    assert first["arrays"]["weights"]["shape"] == [16, 3, 3, 1]
    assert "real_multipliers" in first["arrays"] and "shifts" not in first["arrays"]


def test_layers_are_chosen_by_name_or_number(tmp_path):
    chosen = json_of("vectors", TFLITE, DIGIT, "-o", tmp_path / "a", "--layer", "logits", "--layer", "#2")
    assert [case["tensor"] for case in chosen["cases"]] == ["conv2", "logits"]
    assert "one of #1, #2, #3, #4" in error_of("vectors", TFLITE, DIGIT, "-o", tmp_path / "b", "--layer", "image")
    assert not (tmp_path / "b").exists()


def test_two_runs_write_the_same_bytes(tmp_path):
    contents = []
    for folder in (tmp_path / "a", tmp_path / "deep" / "b"):
        assert "16 cases for 4 layers" in text_of("vectors", TFLITE, DIGIT, "-o", folder, "--corners")
        contents.append({p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()})
    assert contents[0] == contents[1]


def test_a_file_that_is_in_the_way_is_left_alone(tmp_path):
    mine = saved(tmp_path / "Makefile", b"mine")
    assert "'Makefile' is in the way" in error_of("vectors", TFLITE, DIGIT, "-o", tmp_path)
    assert "not a folder" in error_of("vectors", TFLITE, DIGIT, "-o", mine)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_bytes() == b"mine"


def test_earlier_vectors_are_replaced_and_nothing_else_is_lost(tmp_path):
    def contents(folder):
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    used, fresh = tmp_path / "used", tmp_path / "fresh"
    used.mkdir()
    saved(used / "yours.c", b"mine")
    qconv.write_vectors(TFLITE, DIGIT, used)
    saved(used / "kernel.c", b"edited")
    saved(used / "layer002" / "notes.txt", b"notes")
    for folder in (used, fresh):
        qconv.write_vectors(qconv.load(TFLITE, "xnnpack"), DIGIT, folder, layers=["#1"])
    kept = {"yours.c": b"mine", "kernel.c.orig": b"edited", "layer002/notes.txt": b"notes"}
    assert contents(used) == contents(fresh) | kept
    assert not (used / "layer003").exists()


def test_a_stack_and_a_model_without_convolutions_are_refused(tmp_path):
    with pytest.raises(qconv.QConvError, match="one sample, got a stack of 3"):
        qconv.write_vectors(qconv.load(TFLITE), np.zeros((3, 8, 8, 1), np.int8), tmp_path)
    with pytest.raises(qconv.QConvError, match="no integer convolution"):
        qconv.write_vectors(qconv.load(reshaping_model((1, 4), scale=1)), np.zeros((1, 4), np.int8), tmp_path)
    assert not list(tmp_path.iterdir())
