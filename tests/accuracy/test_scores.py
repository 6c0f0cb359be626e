"""Accuracy on the shipped digits, data sets in their forms, and bad arguments."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import qconv
from tests.accuracy.onnx_pairs import error, first, model_of, rows
from tests.accuracy.tflite_pairs import in_litert, network
from tests.cli.support import EXAMPLES, ONNX, TFLITE, onnx_model, reshaping_model

FLOAT, MISCALIBRATED = EXAMPLES / "digits_float.tflite", EXAMPLES / "digits_miscalibrated.tflite"
DATA, TRUTH = EXAMPLES / "held_out.npz", EXAMPLES / "held_out.txt"
with np.load(DATA) as _file:
    X = _file["image"][..., None]
DIGITS = np.loadtxt(TRUTH, int)


def test_the_shares_are_those_of_litert():
    result = qconv.accuracy(MISCALIBRATED, DATA, TRUTH, FLOAT, match="litert-reference", study=4)
    ours = in_litert(MISCALIBRATED.read_bytes(), np.int8(np.rint(X * 255) - 128))["logits"][:, 0]
    theirs = in_litert(FLOAT.read_bytes(), X)["logits"][:, 0]
    assert (result.accuracy, result.float_accuracy) == tuple(np.mean(y.argmax(1) == DIGITS) for y in (ours, theirs))
    assert result.agreement == np.mean(ours.argmax(1) == theirs.argmax(1))
    assert (result.profile, result.inputs, result.labelled, result.studied) == ("litert-reference", 360, 360, 4)


def test_top_5_and_ties():
    scores = np.int8([[9, 8, 7, 6, 5, 4, 3]] * 3 + [[5] * 7] * 2)
    # Of equal scores the lower class comes first, so these labels are in the places 1, 5, 6, 1 and 7.
    result = qconv.accuracy(reshaping_model((1, 7), scale=1.0), scores, [0, 4, 5, 0, 6])
    assert (result.accuracy, result.top5, result.float_accuracy) == (2 / 5, 3 / 5, None)


def test_a_float_model_of_another_format_and_layout():
    result = qconv.accuracy(ONNX, X[:8].transpose(0, 3, 1, 2), float_model=FLOAT)
    assert (result.unpaired, result.agreement) == ((), 1)
    assert [rows(result)[name].float_tensor for name in ("conv1", "conv2", "logits")] == ["conv1", "conv2", "logits"]
    assert max(row.error for row in result.tensors) < 0.03


def test_a_segmenter_with_two_inputs_and_integer_edges():
    twin = model_of([helper.make_node("Sub", ["a", "b"], ["y"])], {}, {"b": [1, 3, 4, 4], "a": [1, 3, 4, 4]}, ["y"])
    nodes = [
        helper.make_node("DequantizeLinear", ["a", "fine", "zero"], ["real"]),
        helper.make_node("Sub", ["real", "b"], ["difference"]),
        helper.make_node("QuantizeLinear", ["difference", "coarse", "zero"], ["y"]),
    ]
    ports = {"a": (np.int8, [1, 3, 4, 4]), "b": (np.float32, [1, 3, 4, 4])}
    model = onnx_model(nodes, ports, {"fine": np.float32(1 / 64), "coarse": np.float32(1), "zero": np.int8(0)}, np.int8)
    rng = np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (5, 3, 4, 4), np.int8), rng.random((5, 3, 4, 4), np.float32)
    result, exact = qconv.accuracy(model, {"a": a, "b": b}, float_model=twin), a / 64 - b
    assert result.agreement == np.mean(np.rint(exact).argmax(1) == exact.argmax(1))
    assert (result.outputs[0].error, rows(result)["difference"].harm) == pytest.approx(
        [error(np.rint(exact), exact)] * 2
    )
    assert first(result) == ("difference", "range-too-wide")


def test_a_folder_of_images_with_files_that_cannot_be_used(tmp_path):
    for index in range(4):
        Image.fromarray(np.uint8(np.rint(X[index, ..., 0] * 255))).save(tmp_path / f"{index}.png")
    (tmp_path / "4.png").write_bytes(b"not an image")
    np.save(tmp_path / "5.npy", np.full((8, 8), np.nan, np.float32))
    calls = []
    result = qconv.accuracy(TFLITE, tmp_path, DIGITS[:6], FLOAT, progress=lambda *n: calls.append(n))
    assert [each.name for each in result.skipped] == ["4.png", "5.npy"]
    assert (result.inputs, result.accuracy) == (4, qconv.accuracy(TFLITE, X[:4], DIGITS[:4]).accuracy)
    assert (calls, calls[-1]) == (sorted(calls), (6, 6))


def test_the_float_model_gets_an_image_before_it_is_clipped():
    result = qconv.accuracy(TFLITE, EXAMPLES / "digit.png", float_model=FLOAT, std=[64])
    assert first(result) == ("image", "range-too-narrow")


def test_images_of_open_sizes_are_normalized_as_in_calibration(tmp_path):
    pair = [
        helper.make_node("QuantizeLinear", ["x", "scale"], ["codes"]),
        helper.make_node("DequantizeLinear", ["codes", "scale"], ["y"]),
    ]
    shape, rng = {"x": [1, 3, "height", "width"]}, np.random.default_rng(0)
    for size in (4, 6):
        Image.fromarray(rng.integers(0, 256, (size, size, 3), np.uint8)).save(tmp_path / f"{size}.png")
    twin = model_of([helper.make_node("Relu", ["x"], ["y"])], {}, shape, ["y"])
    result = qconv.accuracy(model_of(pair, {"scale": np.float32(1 / 255)}, shape, ["y"]), tmp_path, None, twin)
    assert (result.studied, rows(result)["x"].clipped) == (2, 0)
    assert result.outputs[0].error < 1e-6


@pytest.mark.parametrize(
    ("save", "run"),
    [(np.savez_compressed, partial(qconv.accuracy, study=1)), (np.savez, partial(qconv.diff_dataset, match="xnnpack"))],
)
def test_an_npz_file_is_streamed(tmp_path, save, run):
    stack = np.zeros((160, 256, 256), np.float32)
    stack[:, 0, 0] = np.arange(160) % 2
    save(tmp_path / "stack.npz", stack)
    model = qconv.load(reshaping_model((1, 256, 256, 1), scale=1.0), engine="reference")
    tracemalloc.start()
    result = run(model, tmp_path / "stack.npz", labels=[0] * 160)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.inputs, result.accuracy) in ((160, 1), (160, (1, 1)))
    assert peak < stack.nbytes / 3


def test_a_file_that_is_damaged_halfway(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", np.random.default_rng(0).random((200, 8, 8, 1), np.float32))
    content = bytearray((tmp_path / "a.npz").read_bytes())
    content[len(content) * 3 // 4] ^= 255
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(qconv.QConvError, match=r"a\.npz': cannot read this NumPy file"):
        qconv.accuracy(TFLITE, tmp_path / "a.npz")
    np.save(tmp_path / "b.npy", X[:2])
    assert "a.npz" in [each.name for each in qconv.accuracy(TFLITE, tmp_path, study=1).skipped]


@pytest.mark.tools
def test_a_dask_cluster_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    run = partial(qconv.accuracy, MISCALIBRATED, DATA, TRUTH, FLOAT, study=8)
    with distributed.LocalCluster(**options) as cluster:
        spread = run(scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 360 / 32 + 8
    assert spread == run()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"float_model": network()}, r"inputs like .*\[1, 8, 8, 1\], found .*\[1, 8, 8, 3\]"),
        ({"float_model": reshaping_model((1, 8, 8, 1), np.float32)}, r"outputs like .*\[1, 10\], found .*\[1, 64\]"),
        ({"float_model": ONNX}, "swapped"),
        ({"float_model": 3}, "float_model: expected"),
        ({"labels": [1, 2, 3]}, "expected 4 labels"),
        ({"labels": [1, 2, 3, 10]}, "classes 0 to 9, found 10"),
        ({"study": 0}, "study: expected"),
        ({"inputs": X[:0]}, "found none"),
        ({"inputs": X[:4, :5]}, "expected shape"),
        ({"inputs": X[:4] * np.nan}, "no input could be used: '0': input 'image' holds NaN"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(qconv.QConvError, match=message):
        qconv.accuracy(**{"model": TFLITE, "inputs": X[:4]} | arguments)


def test_the_caller_s_arrays_stay_as_they_are():
    x = X[:4].copy()
    x.flags.writeable = False
    assert qconv.accuracy(MISCALIBRATED, x, float_model=FLOAT) == qconv.accuracy(MISCALIBRATED, list(x), None, FLOAT)
