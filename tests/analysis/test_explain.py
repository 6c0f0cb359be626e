import numpy as np
import pytest

import qconv
from tests.analysis.device import IMAGE, INPUT_ZERO_POINT, LAYERS, MODEL, one_layer, run_device
from tests.support import tflite_oracles
from tests.support.onnx_models import Model
from tests.support.real_models import noise_input, real_file
from tests.support.tflite_builder import small_network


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
