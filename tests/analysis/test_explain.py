import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import qconv
from qconv.cli.main import app
from tests.analysis.device import IMAGE, INPUT_ZERO_POINT, LAYERS, MODEL, one_layer, run_device
from tests.support import tflite_oracles
from tests.support.onnx_models import Model
from tests.support.real_models import noise_input, real_file
from tests.support.tflite_builder import ModelBuilder, small_network


def test_a_corner_of_a_convolution():
    (working,) = qconv.explain(MODEL, IMAGE, "first[0,0,5,2]").workings
    window = np.pad(IMAGE[0].astype(int), ((1, 1), (1, 1), (0, 0)), constant_values=INPUT_ZERO_POINT)[:3, 5:]
    assert [term.value for term in working.terms] == window.ravel().tolist()
    assert [term.weight for term in working.terms] == LAYERS[0].weights[2].ravel().tolist()
    assert sum(term.position is None for term in working.terms) == 5 * 3
    assert working.steps["sum"] == ((window - INPUT_ZERO_POINT) * LAYERS[0].weights[2]).sum() + LAYERS[0].bias[2]
    assert working.value == run_device()["first"][0, 0, 5, 2]


def test_both_roundings_side_by_side():
    micro, xnnpack = qconv.explain(*one_layer([5], 0.25), "y[0,0,0,0]", match=["tflite-micro", "xnnpack"]).workings
    wanted = ("exact", "fixed-point multiplier", "shift", "high word", "first rounding", "output")
    assert [micro.steps[name] for name in wanted] == [1.25, 2**30, -1, 3, 1.5, 2]
    assert [xnnpack.steps.get(name) for name in wanted] == [1.25, None, None, None, None, 1]


@pytest.mark.parametrize("at", ["second[0,5,1,3]", "#2[5, 1, 3]", "second[0][5][1][3]", " second [0,-1,1,-1] "])
def test_ways_to_name_a_value(at):
    result = qconv.explain(MODEL, IMAGE, at)
    assert (result.tensor, result.position, result.index) == ("second", 2, (0, 5, 1, 3))


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ("second", "a tensor and an index"),
        ("secnd[0,0,0,0]", "did you mean 'second'"),
        ("#4[0]", "#0 to #3"),
        ("second[0,6,0,0]", r"shape \[1, 6, 6, 4\]"),
        ("second[0,-,0,0]", "expected an index"),
        ("image[0,0,0,0]", "a layer computes"),
        (3, "expected text"),
    ],
)
def test_a_bad_place(at, message):
    with pytest.raises(qconv.QConvError, match=message):
        qconv.explain(MODEL, IMAGE, at)


def assert_adds_up(working):
    steps = working.steps
    if "sum of products" in steps:
        assert steps["sum of products"] + steps["bias"] == steps["sum"]
    if "unclamped" in steps:
        assert min(max(steps["unclamped"], steps["lowest"]), steps["highest"]) == working.value


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES)
def test_every_kind_of_layer_ends_at_the_real_runtimes_value(runtime):
    content, rng = small_network(), np.random.default_rng(0)
    model = qconv.load(content, runtime)
    x = noise_input(model.inputs[0])
    for name, y in list(tflite_oracles.run(runtime, content, [x], trace=True).tensors.items())[1:]:
        index = rng.integers(y.shape).tolist()
        (working,) = qconv.explain(model, x, f"{name}{index}").workings
        assert working.value == y[tuple(index)]
        assert working.terms
        assert_adds_up(working)


def test_a_transposed_convolution_ends_at_the_published_value():
    published = np.load(real_file("seanet_tconv3_int16.io.npz"))
    model = qconv.load(real_file("seanet_tconv3_int16.tflite"))
    for index in ([0, 0, 0, 0], [0, 2, 41, 7], [0, 3, 81, 15]):
        (working,) = qconv.explain(
            model, [published["input0"], published["input1"]], f"{model.outputs[0].name}{index}"
        ).workings
        assert working.value == published["output0"][tuple(index)]
        assert_adds_up(working)


def test_a_formula_is_worked_through():
    m = Model()
    y = m.quantize(m.input("x", np.float32, [2]), 0.5, np.uint8(3))
    (working,) = qconv.explain(m.build(y).SerializeToString(), np.float32([0, 1.25]), f"{y}[1]").workings
    assert working.operations == ("1.25 / 0.5 = 2.5", "half-even(2.5) = 2.0", "2.0 + 3.0 = 5.0")


def test_a_sum_that_lies_just_off_a_tie():
    """In float32 the sum is the tie itself, which then goes to the even neighbour."""
    m, scales, zero_points = Model(), np.float32([0.025346905, 0.03580992, 0.036585972]), np.int8([-106, -120, -105])
    a, b = (m.input(name, np.int8, [1]) for name in "ab")
    grids = list(zip(scales, zero_points, strict=True))
    model = m.build(y := m.node("ms.QLinearAdd", a, *grids[0], b, *grids[1], *grids[2]))
    feeds = {a: np.int8([-114]), b: np.int8([-122])}
    (working,) = qconv.explain(model.SerializeToString(), feeds, f"{y}[0]").workings
    real = float(scales[0]) * -8 + float(scales[1]) * -2
    assert working.steps["real result"] == pytest.approx(real, rel=1e-11)
    assert working.steps["exact output"] == pytest.approx(real / float(scales[2]) - 105, rel=1e-11)
    assert round(working.steps["exact output"], 5) == -112.50001
    assert {term.tensor: term.real for term in working.terms} == {
        "#0": float(scales[0]) * -8,
        "#1": float(scales[1]) * -2,
    }
    assert (working.steps["before rounding"], working.operations[-1]) == (-112.5, "half-even(-112.5) = -112.0")


def one_operator(kind, x, shape=None, scale=1.0, zero_point=0, **options):
    model = ModelBuilder()
    model.op(kind, [model.input(x.shape, np.int8, 0.1, 3)], shape or x.shape, None, scale, zero_point, "y", **options)
    return model.build()


def test_an_average_shows_its_sum_rounding_and_clamp():
    x, window = np.int8([-9, -8, -7, -2]).reshape(1, 2, 2, 1), {"filter_width": 2, "filter_height": 2}
    content = one_operator("AVERAGE_POOL_2D", x, (1, 1, 1, 1), 0.1, 3, activation="relu", **window)
    (working,) = qconv.explain(content, x, "y[0,0,0,0]").workings
    assert working.operations == (
        "sum(-9, -8, -7, -2) = -26",
        "-26.0 / 4.0 = -6.5",
        "half-away(-6.5) = -7.0",
        "clamp(-7, 3, 127) = 3",
    )
    assert [working.steps[name] for name in ("count", "sum", "exact output", "lowest")] == [4, -26, -6.5, 3]


def test_a_change_of_scale_shows_the_rescale_behind_its_table():
    x = np.int8([[8]])
    (working,) = qconv.explain(one_operator("QUANTIZE", x, None, 4 * np.float32(0.1), -1), x, "y[0,0]").workings
    assert working.operations == (
        "8 - 3 = 5",
        f"5 * {2**30} = {5 * 2**30}",
        f"half-up({5 * 2**30} / 2^31) = 3",
        "half-away(3 / 2^1) = 2",
        "2 + -1 = 1",
    )
    assert working.steps["exact output"] == 0.25


@pytest.mark.parametrize("kind", ["LOGISTIC", "SOFTMAX"])
def test_the_real_result_of_a_function(kind):
    x, options = np.int8([[20, -7, 11]]), {"beta": 0.5} if kind == "SOFTMAX" else {}
    (working,) = qconv.explain(one_operator(kind, x, None, 1 / 256, -128, **options), x, "y[0,2]").workings
    reals = (x[0] - 3) * 0.1
    real = 1 / (1 + np.exp(-reals[2])) if kind == "LOGISTIC" else np.exp(reals[2] / 2) / np.exp(reals / 2).sum()
    assert working.steps["exact output"] == pytest.approx(256 * real - 128, abs=1e-3)


def test_the_page_shows_what_the_command_prints(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    page = Path("docs/explain.md").read_text("utf-8")
    command, shown = re.search(r"```console\n\$ qconv (.*?)\n(.*?)```", page, re.DOTALL).groups()
    assert CliRunner().invoke(app, shlex.split(command)).output == shown
