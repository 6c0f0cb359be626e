"""The benchmark's report on a folder of models."""

import shutil

import numpy as np
import pytest

from benchmarks import corpus, report, summary
from qconv.analysis.race import Race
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
    run = report.Run(tmp_path, 1, tmp_path, tmp_path, {"s": 1, "sized": 8})
    text = report.folder_of_models(run)
    rows = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        (name, threads, "equal") for name in ("`sized_conv`", "`digits`") for threads in "12"
    ]
    assert "- `open_conv.onnx`: input 'x' has open sizes: give them with --size" in text
    assert "- `empty.onnx`: " in text
    assert "The slowest of all 2 models" in summary.targets(run)


def test_a_ratio_compares_the_same_rounds():
    """The machine halves its speed in the middle of the third round. The two medians would make qconv a loser."""
    timed = Race({"qconv": [[1, 9], [1], [2], [2], [2]], "near": [[1.5], [1.5], [1.5], [3], [3]], "far": [[9]] * 5})
    assert timed.seconds["near"] < timed.seconds["qconv"]
    assert timed.times_as_fast("qconv", "near", "far") == 1.5


def test_the_targets_name_every_loss(tmp_path):
    run, ratios = report.Run(tmp_path, 1, tmp_path, tmp_path, {}), {"a": 9, "b": 0.5, "c": 0.95, "d": 1.5}
    run.corpus[".onnx"] = [
        corpus.CorpusResult(name, 1, Race({"qconv": [[1]], "peer": [[ratio]]}), "equal")
        for name, ratio in ratios.items()
    ]
    assert summary.targets(run).splitlines()[4:] == [
        "| 4 ONNX models of the corpus: geometric mean | 1.59 |  | 1.8, **missed** |",
        "| The slowest of all 4 models: `b` | 0.50 |  | 1, **missed** |",
        "| The next slowest: `c` | 0.95 (level) |  | 1, **missed** |",
        "| The next slowest: `d` | 1.50 |  | 1 |",
    ]
