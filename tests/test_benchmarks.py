"""The benchmark's report on a folder of models."""

import shutil

import numpy as np
import pytest

from benchmarks import corpus, report
from tests.cli.support import TFLITE, onnx_conv


@pytest.mark.parametrize(
    ("expected", "words"),
    [
        (np.array([1, np.nan, 3]), "equal"),
        (np.array([1, np.nan, 3.5]), "1 of 3 differ, by up to 0.5"),
        (np.array([1, 2, 3.0]), "1 of 3 differ, by up to nan"),
        (np.array([[1, np.nan, 3]]), "other shapes or types"),
    ],
)
def test_outputs_are_compared(expected, words):
    assert corpus.compared([np.array([1, np.nan, 3])], [expected]) == words


def test_each_file_is_timed_or_skipped_with_a_reason(tmp_path, monkeypatch):
    for package in ("onnxruntime", "ai_edge_litert", "tflite_micro"):
        pytest.importorskip(package, reason=f"{package} is not installed")
    monkeypatch.delitem(corpus.PEERS[".onnx"], "OpenVINO")  # only the bench extra installs it
    weights = np.random.default_rng(0).integers(-60, 60, (4, 3, 3, 3), np.int8)
    for name in ("sized_conv", "open_conv"):
        (tmp_path / f"{name}.onnx").write_bytes(onnx_conv(["batch", 3, "height", "width"], weights))
    (tmp_path / "empty.onnx").touch()
    shutil.copy(TFLITE, tmp_path)
    # The shorter prefix gives an image that is smaller than the kernel.
    text = report.folder_of_models(report.Run(tmp_path, 1, tmp_path, tmp_path, {"s": 1, "sized": 8}))
    rows = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        (name, threads, "equal") for name in ("`sized_conv`", "`digits`") for threads in "12"
    ]
    assert "- `open_conv.onnx`: input 'x' has open sizes: give them with --size" in text
    assert "- `empty.onnx`: " in text
