"""run, inspect, bench and profiles."""

import hashlib

import numpy as np
import pytest

import qconv
from qconv.analysis.peers import PEERS
from qconv.profiles import PROFILES
from tests.cli import support
from tests.cli.support import DIGIT, HOSTILE, LABELS, ONNX, TFLITE, error_of, json_of, saved, text_of
from tests.support.tflite_builder import ModelBuilder, small_network


@pytest.fixture
def scores(tmp_path):
    """A model that returns its input, with scale 0.5 and zero point -2, and an input."""
    model = saved(tmp_path / "m.tflite", support.reshaping_model((1, 4), np.int8, 0.5, -2))
    return model, saved(tmp_path / "x.npy", np.int8([[4, -128, 9, 4]]))


def test_run_ranks_dequantizes_and_names_classes(scores, tmp_path):
    (output,) = json_of("run", *scores, "--top", 3, "--labels", saved(tmp_path / "l.txt", b"a\nb\nc\nd"))["outputs"]
    assert [tuple(entry.values()) for entry in output["top"][0]] == [(2, "c", 9, 5.5), (0, "a", 4, 3), (3, "d", 4, 3)]
    assert output["sha256"] == hashlib.sha256(bytes([4, 128, 9, 4])).hexdigest()
    assert (output["min"], output["mean"], output["max"]) == (-128, -27.75, 9)


def test_run_lists_the_top_class_of_each_sample(scores, tmp_path):
    lines = text_of("run", scores[0], saved(tmp_path / "stack.npy", np.eye(4, dtype=np.int8)[::-1])).splitlines()
    assert [line.split()[:2] for line in lines[-4:]] == [["0", "3"], ["1", "2"], ["2", "1"], ["3", "0"]]


def test_run_saves_outputs(scores, tmp_path):
    for name in ("y.npz", "y.npy"):
        text_of("run", *scores, "-o", tmp_path / name)
    assert np.load(tmp_path / "y.npz")["y"].tolist() == np.load(tmp_path / "y.npy").tolist() == [[4, -128, 9, 4]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--match", "tflite"], "expected one of onnx,"),
        (["--threads", 0], "threads"),
        (["--mean", "grey"], "--mean: expected numbers"),
        (["--labels", LABELS], "expected 4 names, one a line; found 10"),
        (["--labels", "absent.txt"], "cannot read 'absent.txt'"),
        (["-o", "x.npy"], "also an input"),
        (["-o", "m.tflite"], "ends in .npz"),
        (["-o", "x.npy/y.npz"], "cannot write"),
    ],
)
def test_run_refuses_bad_options_and_loses_nothing(options, cause, scores, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in error_of("run", *scores, *options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_inspect_numbers_layers_as_a_trace_does(tmp_path):
    report = json_of("inspect", saved(tmp_path / "m.tflite", small_network()))
    traced = list(qconv.load(small_network()).trace(np.zeros((1, 12, 12, 3), np.int8)))
    assert {layer["index"]: layer["tensor"] for layer in report["layers"]} == dict(enumerate(traced[1:], 1))
    assert report["macs"] == 6 * 6 * 12 * (27 + 9 + 12) + 12 * 10


@pytest.mark.parametrize(
    ("weights", "bias", "expected"),
    [
        ([64, 64], 0, []),  # 255 * 128 fits 16 bits
        ([64, 65], 0, ["avx2-clip"]),
        ([-64, -65], 0, ["avx2-clip"]),
        ([127, -128, 127], 0, []),
        ([1, -1], 2**31 - 1 - 255, []),
        ([1, -1], 2**31 - 255, ["int32-wrap"]),
        ([1, -1], -(2**31) + 254, ["int32-wrap"]),
    ],
)
def test_inspect_warns_exactly_when_a_hazard_is_possible(weights, bias, expected, tmp_path):
    content = support.onnx_conv([1, len(weights), 1, 1], np.int8(weights).reshape(1, -1, 1, 1), [bias])
    path = saved(tmp_path / "m.onnx", content)
    report = json_of("inspect", path)
    assert [hazard["kind"] for layer in report["layers"] for hazard in layer["hazards"]] == expected
    assert text_of("inspect", path).count("Warning") == len(expected) + len(report["bad_ranges"])


def test_inspect_states_the_sizes_it_assumes(tmp_path):
    path = saved(tmp_path / "m.onnx", support.onnx_conv(["N", 1, "H", "W"], np.ones((1, 1, 3, 3), np.int8)))
    assert "taken here as [1, 1, 224, 224]" in text_of("inspect", path)
    given = json_of("inspect", path, saved(tmp_path / "x.npy", np.zeros((1, 1, 5, 4), np.uint8)))
    assert given["layers"][-1]["shape"] == [1, 1, 3, 2]


@pytest.mark.parametrize("engine", ["native", "reference"])
def test_bench_accounts_for_every_layer(engine):
    timing = json_of("bench", TFLITE, "--runs", 2, "--no-peers", "--threads", 1, "--engine", engine)
    assert (timing["runs"], timing["threads"], timing["peers"]) == (2, 1, [])
    assert {index for step in timing["steps"] for index in step["indices"]} == {1, 2, 3, 4}
    assert sum(step["macs"] for step in timing["steps"]) == 1024 * 9 + 512 * 144 + 128 * 288 + 10 * 128


@pytest.mark.parametrize(
    ("path", "match", "name"), [(ONNX, "onnxruntime", "ONNX Runtime, exact"), (TFLITE, "xnnpack", "LiteRT")]
)
def test_bench_runs_the_installed_peers(path, match, name):
    if not next(peer for peer in PEERS if peer.name == name).installed_version():
        pytest.skip(f"{name} is not installed")
    peers = {p["name"]: p for p in json_of("bench", path, DIGIT, "--runs", 1, "--match", match)["peers"]}
    assert peers[name]["same_bytes"]
    assert peers[name]["level"] == (0.9 < peers[name]["times_as_fast"] < 1.1)
    assert "the fastest other runtime at its defaults" in " ".join(text_of("bench", path, "--runs", 2).split())
    assert all((peer["error"] is None) != (peer["best_seconds"] is None) for peer in peers.values())


def test_profiles_lists_every_name_and_rule():
    listed = {record["name"]: record for record in json_of("profiles")["profiles"]}
    assert list(listed) == list(PROFILES) and listed["xnnpack"]["rules"]["conv"]["rounding"] == "half-even"
    assert max(map(len, text_of("profiles").splitlines())) <= 80
    assert "clip at 16 bits" in text_of("profiles", "onnxruntime-avx2")
    assert "expected one of" in error_of("profiles", "nothing")
    shown = " ".join(text_of("profiles", "litert-builtin").split())
    for row in ("ADD vector_loops yes", "MUL lacks beyond 16 bits", "MEAN method fixed-point", "SOFTMAX method float"):
        assert row in shown
    assert json_of("profiles", "onnxruntime-arm")["profiles"][0]["operators"]["onnx.Add.method"] == "fixed-point"


def test_hostile_names_stay_text(tmp_path):
    model = ModelBuilder()
    x = model.input((1, 2), np.int8, 1, name=HOSTILE + "in")
    model.op("RELU", [x], (1, 2), None, 1, name=HOSTILE)
    path, x = saved(tmp_path / "m.tflite", model.build()), saved(tmp_path / "x.npy", np.int8([[1, 2]]))
    labels = saved(tmp_path / "l.txt", b"[bold]a\n\x1b[31mb")
    for text in (text_of("run", path, x, "--labels", labels), text_of("inspect", path, "--names")):
        assert text.replace("\n", "").isprintable() and r"</script>[red]:smile:\x1b[2J\x9b\u202eé" in text
    assert error_of("run", path, saved(tmp_path / "bad.npy", np.int8([1, 2, 3]))).isprintable()
    assert json_of("run", path, x, "-o", tmp_path / "y.npz")["outputs"][0]["name"] == HOSTILE
    assert list(np.load(tmp_path / "y.npz")) == [HOSTILE]


def test_an_output_shape_that_is_an_input_is_taken_from_the_file(tmp_path):
    model = ModelBuilder()
    shape, x = model.input((4,), np.int32), model.input((1, 3, 3, 2), np.int8, 1)
    weights = model.constant(np.ones((5, 2, 2, 2), np.int8), 1)
    model.op("TRANSPOSE_CONV", [shape, weights, x], (1, 6, 6, 5), None, 8, stride_h=2, stride_w=2)
    (layer,) = json_of("inspect", saved(tmp_path / "m.tflite", model.build()))["layers"]
    assert layer["shape"] == [1, 6, 6, 5]


@pytest.mark.parametrize(("command", "option"), [("diff", "--html"), ("identify", "--probe")])
def test_no_result_is_written_over_a_dump(command, option, tmp_path):
    dump = saved(tmp_path / "dump.bin", bytes(10))
    assert "would be lost" in error_of(command, TFLITE, DIGIT, "--observed", dump, option, dump)
    assert dump.read_bytes() == bytes(10)
