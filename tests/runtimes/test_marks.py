"""A layer is marked verified only for what a test compares with the runtime."""

import json

import numpy as np
import pytest

import qconv
from qconv.analysis.inspection import inspect_model
from qconv.frontend import evidence, onnx
from tests.cli.support import json_of, saved, text_of
from tests.runtimes.comparisons import ARM_RUNTIMES, FAULTS, RECORDED_RUNTIMES, RUNTIMES, comparisons
from tests.runtimes.evidence import WITNESSES
from tests.runtimes.onnx_operators import RECIPES
from tests.support import arm, onnx_oracles, tflite_oracles
from tests.support.onnx_models import Model


def require(runtime):
    if runtime in ARM_RUNTIMES:
        arm.require()
    elif runtime in tflite_oracles.RUNTIMES:
        tflite_oracles.require(runtime)
    elif runtime in RUNTIMES:
        pytest.importorskip("onnxruntime", reason="onnxruntime is not installed")
        onnx_oracles.skip_unless_x86()


@pytest.mark.tools
@pytest.mark.parametrize("runtime", RUNTIMES + ARM_RUNTIMES + RECORDED_RUNTIMES)
def test_each_claimed_feature_is_compared_with_the_runtime(runtime):
    require(runtime)
    shown = set()
    for name, seeds in json.loads(WITNESSES.read_text())[runtime].items():
        for seed in seeds.split():
            verdict = comparisons(runtime)[name](int(seed))
            assert verdict.outcome not in FAULTS, (name, seed, verdict.detail)
            shown.update(verdict.features)
    claimed = {(kind, feature) for kind, features in evidence.tested_features(runtime).items() for feature in features}
    assert not claimed - shown


def test_every_verified_profile_has_a_runtime_that_is_compared():
    verified = {name for name, profile in qconv.profiles.PROFILES.items() if profile.fidelity == "verified"}
    assert verified == set(evidence.RUNTIMES)
    assert set(evidence.RUNTIMES.values()) == {*RUNTIMES, *ARM_RUNTIMES, *RECORDED_RUNTIMES}


def test_every_onnx_operator_is_drawn():
    assert {kind.replace("ms.", "com.microsoft.") for kind in RECIPES} | {"Constant"} == set(onnx.OPERATORS)


@pytest.mark.parametrize("count", [15, pytest.param(200, marks=pytest.mark.tools)])
@pytest.mark.parametrize("runtime", ["onnxruntime", "tflite-micro", "xnnpack"])
def test_chains_equal_the_runtime(runtime, count):
    require(runtime)
    for name, compare in comparisons(runtime).items():
        verdicts = [compare(1000 * count + seed) for seed in range(count)] if name.startswith("chain") else []
        assert not [(name, each.detail) for each in verdicts if each.outcome in FAULTS]
        least = 0.4 if (runtime, name) == ("tflite-micro", "chain float32") else 0.7  # it refuses hybrid weights
        assert sum(each.outcome == "equal" for each in verdicts) >= least * len(verdicts)


RARE_CHAINS = {
    "a softmax whose input scale is an input": ("int8 onnxruntime", 250776118),
    "a softmax whose output scale is an input": ("int8 onnxruntime", 1977813250),
    "an idle expand after the batch has moved": ("uint8 onnxruntime", 22698959),
    "a transposed output that is also quantized": ("uint8 onnxruntime", 846626568),
    "a transposition that one node reads twice": ("int8 onnxruntime", 1375276077),
    "a product with 1 of unknown rank": ("int8 onnxruntime-default", 600626),
}


@pytest.mark.parametrize(("session", "seed"), RARE_CHAINS.values(), ids=RARE_CHAINS)
def test_rare_chains_equal_the_runtime(session, seed):
    require("onnxruntime")
    assert comparisons("onnxruntime")[f"chain {session}"](seed).outcome in ("equal", "close")


def absolute(dtype, **attributes):
    model = Model()
    return model.build(model.node("Abs", model.input("x", dtype, (1, 4)), **attributes)).SerializeToString()


@pytest.mark.parametrize(
    ("dtype", "attributes", "mark"),
    [(np.int8, {}, "verified"), (np.uint64, {}, "untested"), (np.int8, {"unheard_of": 1}, "untested")],
)
def test_a_type_or_an_attribute_that_no_test_compared_lowers_the_mark(dtype, attributes, mark):
    (layer,) = inspect_model(qconv.load(absolute(dtype, **attributes), engine="reference")).layers
    assert layer.fidelity == mark


def test_a_layer_inherits_the_mark_of_a_folded_constant():
    model = Model()
    y = model.node("Add", model.input("x", np.float32, (4,)), model.node("Tan", np.float32([1, 2, 3, 4])))
    content = model.build(model.quantize(y, 1, np.int8(0))).SerializeToString()
    assert inspect_model(qconv.load(content, engine="reference")).layers[0].fidelity == "inexact"


@pytest.mark.parametrize(("dtype", "count"), [(np.int8, 0), (np.uint64, 1)])
def test_the_commands_say_in_one_line_when_a_result_is_not_verified(dtype, count, tmp_path):
    model, x = saved(tmp_path / "m.onnx", absolute(dtype)), tmp_path / "x.npy"
    np.save(x, np.ones((1, 4), dtype))
    line, match = "not verified under onnxruntime: 1 layer (untested), first #1", ("--match", "onnxruntime")
    for command in (["run"], ["diff", "--observed", x], ["identify", "--observed", x]):
        assert text_of(command[0], model, x, *command[1:], *match).count(line) == count
    assert json_of("run", model, x)["remarks"] == [line] * count
