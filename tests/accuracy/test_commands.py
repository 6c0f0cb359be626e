"""`qconv accuracy`, its page and its guide, and the ranges that `qconv inspect` warns of."""

import re
import shlex
import shutil
from html import escape

import numpy as np
import pytest
from onnx import helper

import qconv
from tests.accuracy.onnx_pairs import detector, float_network, model_of, quantized, rescaled
from tests.cli.support import EXAMPLES, HOSTILE, TFLITE, error_of, json_of, saved, text_of
from tests.support.browser import opened
from tests.support.real_models import case_file
from tests.support.tflite_builder import ModelBuilder

MISCALIBRATED = [EXAMPLES / "digits_miscalibrated.tflite", EXAMPLES / "held_out.npz", "--study", 16]
AGAINST = ["--labels", EXAMPLES / "held_out.txt", "--float", EXAMPLES / "digits_float.tflite"]


@pytest.mark.tools
def test_the_guide_shows_what_the_commands_print(tmp_path, monkeypatch):
    guide = (EXAMPLES.parent / "docs" / "accuracy.md").read_text("utf-8")
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL)
    assert {language for language, _ in blocks} == {"console", "sh", "python"}
    for language, block in blocks:
        if language == "python":
            exec(block, {})
            continue
        command, _, shown = block.replace("\\\n", "").removeprefix("$ ").partition("\n")
        assert re.fullmatch(
            ".*".join(map(re.escape, shown.split("...\n"))) or ".*", text_of(*shlex.split(command)[1:]), re.S
        )


def test_json():
    found = json_of("accuracy", *MISCALIBRATED, *AGAINST)
    assert found["accuracy"] == 322 / 360  # as test_scores.py finds with LiteRT
    assert set(found["worst"][:4]) == {"conv1", "conv2", "conv3", "logits"}
    assert json_of("accuracy", *MISCALIBRATED)["accuracy"] is None
    guide = (EXAMPLES.parent / "docs" / "accuracy.md").read_text("utf-8")
    fields = (*found, *found["outputs"][0], *found["findings"][0], *found["tensors"][0])
    assert [name for name in fields if f"`{name}`" not in guide] == []


def test_the_preprocessing_of_images_is_told(tmp_path):
    shutil.copy(EXAMPLES / "digit.png", tmp_path)
    assert "(pixel - 10) / 20" in text_of("accuracy", TFLITE, tmp_path, "--mean", 10, "--std", 20)


def test_the_page_never_replaces_an_input():
    assert "also an input" in error_of("accuracy", *MISCALIBRATED, *AGAINST, "--html", AGAINST[3])


def one_layer(name, output_scale=None):
    """Without a scale it is the float model."""
    model, codes = ModelBuilder(), np.int8([[100, -3], [20, 90]])
    if output_scale:
        inputs = [model.input((1, 2), np.int8, 0.05), model.constant(codes, 0.01), model.constant([0, 0], 0.05 * 0.01)]
    else:
        inputs = [model.input((1, 2), np.float32), model.constant(codes * np.float32(0.01)), -1]
    model.op("FULLY_CONNECTED", inputs, (1, 2), None, output_scale, name=name)
    return model.build()


@pytest.fixture
def hostile(tmp_path):
    """The arguments for a model whose clipped tensor has a hostile name."""
    data = saved(tmp_path / "x.npy", np.random.default_rng(0).normal(0, 2, (200, 2)).astype(np.float32))
    twin = saved(tmp_path / "float.tflite", one_layer("y"))
    return "accuracy", saved(tmp_path / "<b>.tflite", one_layer(HOSTILE, 0.01)), data, "--float", twin


def test_names_stay_text(hostile, tmp_path):
    text = text_of(*hostile, "--tensors", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "[red]:smile:\\x1b[2J" in text
    assert all(each not in text + page for each in "\x1b\x9b\u202e")
    assert ("</script>" in page, "<b>.tflite" in page, "{{7*7}}" in page) == (False, False, True)
    assert re.findall(r'(?:src|href)="([^"]*)"', page) == ["data:,"]


@pytest.mark.tools
def test_the_page_in_a_browser(hostile, tmp_path):
    text_of(*hostile, "--html", page := tmp_path / "page.html")
    dom, pixels = opened(page)
    assert re.search(r"<h1>.*Look first at #1 FULLY_CONNECTED: range too narrow\.</h1>", dom)
    assert escape("</script>[red]") in dom
    assert re.search(r'<svg id="harm".*<rect class="outside"[^>]*><title>#1 FULLY_CONNECTED: ', dom, re.DOTALL)
    for colour in ((213, 94, 0), (0, 114, 178)):  # the values outside the range and inside it
        assert (pixels == colour).all(axis=-1).sum() > 2000


def bad_ranges(tmp_path, content):
    path = saved(tmp_path / "model", content)
    found = json_of("inspect", path)["bad_ranges"]
    assert all(each["detail"] in text_of("inspect", path) for each in found)
    return [(each["tensor"], each["reason"]) for each in found]


def test_inspect_warns_of_scores_on_the_scale_of_coordinates(tmp_path):
    assert bad_ranges(tmp_path, detector(True)) == [("all", "shared-scale")]
    model = ModelBuilder()
    boxes, logits = (model.input((1, 4), np.int8, scale) for scale in (2.5, 0.1))
    scores = model.op(
        "QUANTIZE", [model.op("LOGISTIC", [logits], (1, 4), None, 1 / 256, -128)], (1, 4), None, 2.5, name="s"
    )
    model.op("CONCATENATION", [boxes, scores], (1, 8), None, 2.5, axis=1)
    assert bad_ranges(tmp_path, model.build()) == [("s", "shared-scale")]


def test_codes_that_a_product_leaves_as_they_are_take_their_own_scale():
    constants = {"fine": np.float32(0.02), "size": np.float32(250), "coarse": np.float32(5), "z": np.uint8(121)}
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "fine", "z"], ["x_codes"]),
        helper.make_node("DequantizeLinear", ["x_codes", "fine", "z"], ["x_real"]),
        helper.make_node("Mul", ["x_real", "size"], ["boxes"]),
        helper.make_node("QuantizeLinear", ["boxes", "coarse", "z"], ["box_codes"]),
        helper.make_node("DequantizeLinear", ["box_codes", "coarse", "z"], ["y"]),
    ]
    assert qconv.load(model_of(nodes, constants, {"x": [1, 4]}, ["y"]), outputs=["box_codes"]).outputs[0].scale == 5


def test_inspect_warns_of_a_reported_detector(tmp_path):
    assert bad_ranges(tmp_path, case_file("scores_share_a_scale.onnx").read_bytes()) == [("Concat8", "shared-scale")]


def test_inspect_warns_of_ranges_that_no_input_suits(tmp_path):
    # The sums lie within 128 * 110 * 0.05 * 0.01, which is 7, of 0.
    assert bad_ranges(tmp_path, one_layer("y", 1.0)) == [("y", "range-too-wide")]
    assert bad_ranges(tmp_path, one_layer("y", 0.0002)) == [("y", "range-too-narrow")]
    assert bad_ranges(tmp_path, one_layer("y", 0.05)) == bad_ranges(tmp_path, TFLITE.read_bytes()) == []
    assert bad_ranges(tmp_path, rescaled(quantized(float_network()), gate=30)) == [("gate", "range-too-wide")]


@pytest.mark.parametrize("multiplier", [255, 257])
def test_inspect_warns_where_xnnpack_refuses_the_model(tmp_path, multiplier):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    path = saved(tmp_path / "model.tflite", one_layer("y", 0.05 * 0.01 / multiplier))
    try:
        litert.Interpreter(model_path=str(path)).allocate_tensors()
        is_refused = False
    except RuntimeError:
        is_refused = True
    assert is_refused == (multiplier > 256)
    assert ("XNNPACK will not load" in text_of("inspect", path, "--match", "xnnpack")) == is_refused
    assert "XNNPACK" not in text_of("inspect", path)
