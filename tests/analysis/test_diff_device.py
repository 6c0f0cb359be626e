import numpy as np
import pytest

import qconv
from qconv.analysis import diagnosis
from tests.analysis.device import IMAGE, MODEL, run_device
from tests.support import tflite_oracles
from tests.support.real_models import noise_input
from tests.support.tflite_builder import small_network

MISTAKES = {
    "padding": "zero-padding",
    "input sign": "zero-point-sign",
    "output sign": "zero-point-sign",
    "bias": "bias-missing",
    "floor": "truncation",
    "cast": "truncation",
    "weight layout": "swapped-layout",
    "input layout": "swapped-layout",
    "output layout": "swapped-layout",
    "one scale": "per-tensor-multiplier",
}


def own_causes(result):
    return {layer.origin: [cause.kind for cause in layer.causes] for layer in result.layers if layer.own.count}


def test_a_faithful_device_agrees():
    result = qconv.diff(MODEL, IMAGE, observed=run_device())
    assert (result.sides, result.first_difference, len(result.layers)) == (("tflite-micro", "observed"), None, 3)


@pytest.mark.parametrize("layer", ["first", "second", "third"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_planted_mistake_is_found_at_its_layer(mistake, layer):
    dump = run_device(mistakes={layer: mistake})
    result = qconv.diff(MODEL, IMAGE, observed=dump)
    assert result.first_difference == layer
    assert own_causes(result) == {layer: [MISTAKES[mistake]]}
    index = result.example.index
    assert [each.value for each in result.example.workings] == [run_device()[layer][index], dump[layer][index]]


@pytest.mark.parametrize("mistake", ["padding", "bias", "floor", "input sign"])
@pytest.mark.parametrize("layers", [["second"], ["first", "second", "third"]])
def test_a_mistake_is_found_from_the_final_output_alone(mistake, layers):
    result = qconv.diff(MODEL, IMAGE, observed=run_device(mistakes=dict.fromkeys(layers, mistake))["third"])
    assert result.first_difference == "third"
    assert own_causes(result) == {layers[0]: [MISTAKES[mistake]]}


def test_a_mistake_is_found_on_a_device_that_also_rounds_differently():
    result = qconv.diff(MODEL, IMAGE, observed=run_device(mistakes={"second": "padding"}, rounding="once"))
    first, second, _ = result.layers
    assert first.causes[0].kind == "double-rounding"
    assert "cmsis-nn-single" in first.profiles
    assert second.causes[0].kind == "zero-padding"


def test_a_dump_that_was_only_saved_channels_first_blames_nothing_else():
    dump = {name: y.transpose(0, 3, 1, 2) for name, y in run_device().items()}
    assert own_causes(qconv.diff(MODEL, IMAGE, observed=dump)) == {name: ["swapped-layout"] for name in dump}


def test_a_tensor_that_was_spoilt_after_the_next_layer_read_it_blames_nothing_else():
    dump = run_device() | {"first": run_device(mistakes={"first": "bias"})["first"]}
    assert own_causes(qconv.diff(MODEL, IMAGE, observed=dump)) == {"first": ["bias-missing"]}


def test_values_off_by_128():
    dump = {name: (y.astype(int) + 128).astype(np.uint8) for name, y in run_device().items()}
    assert own_causes(qconv.diff(MODEL, IMAGE, observed=dump)) == {name: ["signedness"] for name in dump}


def test_says_so_when_nothing_fits():
    dump = run_device()
    dump["third"][0, 2, 3, 1] ^= 0x10
    last = qconv.diff(MODEL, IMAGE, observed=dump).layers[-1]
    assert [(cause.kind, cause.values) for cause in last.causes] == [("unknown", 1)]
    assert "no profile, rounding rule or known mistake" in last.causes[0].detail


def test_says_so_when_the_search_was_cut_short(monkeypatch):
    monkeypatch.setattr(diagnosis, "SEARCH_BUDGET", 0)
    result = qconv.diff(MODEL, IMAGE, observed=run_device(mistakes={"second": "bias"})["third"])
    assert "reached its limit" in result.layers[0].causes[0].detail


def test_blames_nothing_on_the_evidence_of_a_saturated_output():
    content = small_network()
    x = noise_input(qconv.load(content).inputs[0])
    (cause,) = qconv.diff(content, x, observed=np.array([127] + [-128] * 9, np.int8)).layers[0].causes
    assert (cause.kind, "vary too little" in cause.detail) == ("unknown", True)


def test_a_device_that_was_fed_another_input():
    fed = IMAGE // 2
    result = qconv.diff(MODEL, IMAGE, observed={"image": fed, **run_device(fed)})
    assert own_causes(result) == {"image": ["different-input"]}


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES[1:])
def test_a_real_runtime_as_the_device(runtime):
    content = small_network()
    x = noise_input(qconv.load(content).inputs[0])
    dump = tflite_oracles.run(runtime, content, [x], trace=True).tensors
    assert qconv.diff(content, x, match=runtime, observed=dump).first_difference is None
    for layer in qconv.diff(content, x, observed=dump).layers:
        assert (runtime in layer.profiles) == bool(layer.own.count)
