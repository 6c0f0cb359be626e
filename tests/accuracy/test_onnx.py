import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import qconv
from tests.accuracy.onnx_pairs import (
    X,
    detector,
    error,
    first,
    float_network,
    in_onnxruntime,
    model_of,
    quantized,
    rescaled,
    rows,
    stored,
    with_only,
)

FLOAT = float_network()


def test_the_figures_are_those_of_onnx_runtime():
    model = rescaled(quantized(FLOAT), left=0.25)
    result = qconv.accuracy(model, X, float_model=FLOAT)
    found, constants, exact = rows(result), stored(model), in_onnxruntime(FLOAT)
    for name in ("stem_relu", "left", "joined", "gate"):
        alone = with_only(FLOAT, name, constants[f"{name}_scale"], constants[f"{name}_zero_point"])
        assert found[name].harm == pytest.approx(error(in_onnxruntime(alone), exact), rel=0.02)
    assert result.outputs[0].error == pytest.approx(error(in_onnxruntime(model), exact), rel=0.02)

    left, codes = in_onnxruntime(FLOAT, "left"), in_onnxruntime(model, "left_QuantizeLinear_Output")
    steps = np.rint(left / constants["left_scale"]) + constants["left_zero_point"]
    assert found["left"].clipped == pytest.approx(np.mean((steps < 0) | (steps > 255)), abs=0.002)
    assert found["left"].levels_used == pytest.approx(len(np.unique(codes)), abs=2)
    assert found["left"].error == pytest.approx(
        error(in_onnxruntime(model, "left_DequantizeLinear_Output"), left), 0.01
    )
    # The clipping is the layer's own, and the next layer only inherits it.
    assert found["left"].own > 20 * found["left"].inherited
    assert found["mix"].inherited > 20 * found["mix"].own
    assert (first(result), result.unpaired) == (("left", "range-too-narrow"), ())
    assert result.findings[0].harm_after < found["left"].harm / 20


def test_the_harm_of_weights_is_that_of_onnx_runtime():
    model = quantized(FLOAT, per_channel=False)
    constants, twin = stored(model), onnx.load_from_string(FLOAT)
    (weights,) = (each for each in twin.graph.initializer if each.name == "mix_w")
    weights.CopyFrom(numpy_helper.from_array(constants["mix_w_quantized"] * constants["mix_w_scale"], "mix_w"))
    expected = error(in_onnxruntime(twin.SerializeToString()), in_onnxruntime(FLOAT))
    assert rows(qconv.accuracy(model, X, None, FLOAT))["mix_w_quantized"].harm == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("form", "tensor"), [("QDQ", "stem_relu"), ("QDQ", "mix"), ("QOperator", "stem")])
def test_a_widened_range_is_found_with_other_names_and_an_unfolded_norm(form, tensor):
    stem, suffix = ("stem_relu", "") if form == "QDQ" else ("stem", "_quantized")
    twin = float_network(with_norm=True, prefix="old/")
    result = qconv.accuracy(rescaled(quantized(FLOAT, form), **{tensor: 30}), X[:4], float_model=twin)
    assert first(result) == (tensor + suffix, "range-too-wide")
    assert rows(result)[stem + suffix].float_tensor == "old/stem_relu"
    for name in ("pool", "left", "right", "joined", "mix", "gate", "mean"):
        assert rows(result)[name + suffix].float_tensor == f"old/{name}"
    assert (rows(result)[f"pool{suffix}"].scale_from, result.unpaired) == (stem + suffix, ())
    assert f"pool{suffix}" not in result.worst


def test_a_name_on_the_sum_before_the_relu_does_not_mislead():
    twin = onnx.load_from_string(FLOAT)
    for node in twin.graph.node:
        for names in (node.input, node.output):
            names[:] = [{"stem": "stem_relu", "stem_relu": "after"}.get(name, name) for name in names]
    row = rows(qconv.accuracy(quantized(FLOAT), X, float_model=twin.SerializeToString()))["stem_relu"]
    assert (row.float_tensor, row.clipped) == ("after", 0)


def test_a_sum_before_its_bias_has_no_partner_in_a_layer_that_holds_both():
    rng, flatten = np.random.default_rng(0), helper.make_node("Flatten", ["image"], ["flat"])
    constants = {"w": rng.normal(0, 0.1, (192, 6)).astype(np.float32), "b": np.float32([3, -3, 2, -2, 1, -1])}
    split = [helper.make_node("MatMul", ["flat", "w"], ["sum"]), helper.make_node("Add", ["sum", "b"], ["y"])]
    joined = [helper.make_node("Gemm", ["flat", "w", "b"], ["y"])]
    split, joined = (
        model_of([flatten, *nodes], constants, {"image": [1, 3, 8, 8]}, ["y"]) for nodes in (split, joined)
    )
    result = qconv.accuracy(quantized(split, "QOperator", False), X, float_model=joined)
    assert (result.unpaired, rows(result)["y_quantized"].float_tensor) == (("sum_quantized",), "y")


def test_a_bias_that_no_longer_fits_its_scale_is_pointed_out():
    sound, broken = (rescaled(quantized(FLOAT, "QOperator"), joined=factor) for factor in (1, 30))
    assert not any("does not explain" in each for each in qconv.accuracy(sound, X, None, FLOAT).remarks)
    assert any(
        "explain the error of 'mix_quantized'" in each for each in qconv.accuracy(broken, X, None, FLOAT).remarks
    )


def test_a_large_error_that_does_not_reach_the_output_ranks_below_a_small_one_that_does():
    model = onnx.load_from_string(FLOAT)
    (weights,) = (each for each in model.graph.initializer if each.name == "mix_w")
    faint = numpy_helper.to_array(weights) * np.float32([1] * 8 + [0.01] * 8).reshape(-1, 1, 1)
    weights.CopyFrom(numpy_helper.from_array(faint, "mix_w"))
    twin = model.SerializeToString()
    result = qconv.accuracy(rescaled(quantized(twin), right=60, left=12), X, float_model=twin)
    assert rows(result)["right"].own > 2 * rows(result)["left"].own
    assert result.worst[0] == "left"


@pytest.mark.parametrize(
    ("sizes", "form", "per_channel", "tensors", "reason"),
    [
        ({"stem": (200,) + (1,) * 7}, "QDQ", True, ["stem_relu"], "uneven-channels"),
        ({"stem": (200,) + (1,) * 7}, "dynamic", True, ["pool", "stem_w_quantized"], "uneven-channels"),
        ({"left": (1,) * 7 + (80,)}, "QDQ", False, ["left_w_quantized", "left"], "uneven-channels"),
        ({"left": 100}, "QDQ", True, ["joined"], "shared-scale"),
        ({"left": 100}, "QOperator", True, ["joined_quantized"], "shared-scale"),
    ],
)
def test_values_of_very_different_sizes_on_one_scale(sizes, form, per_channel, tensors, reason):
    twin = float_network(sizes=sizes)
    result = qconv.accuracy(quantized(twin, form, per_channel), X, float_model=twin)
    assert {(name, reason) for name in tensors} <= {(each.tensor, each.reason) for each in result.findings}


def test_lost_scores_count_although_the_coordinates_beside_them_are_far_larger():
    result = qconv.accuracy(detector(True), X, float_model=detector(False))
    assert first(result) == ("all", "shared-scale")
    # Every score is below half a step and becomes 0, and the other half of the output is nearly exact.
    assert rows(result)["all"].harm == pytest.approx(np.sqrt(1 / 2), rel=0.001)
    assert result.outputs[0].error < 0.01
    assert first(qconv.accuracy(detector(True), X)) == ("all", "shared-scale")


@pytest.mark.parametrize(("factor", "reason"), [(30, "range-too-wide"), (0.2, "range-too-narrow")])
def test_bad_ranges_without_a_float_model(factor, reason):
    result = qconv.accuracy(rescaled(quantized(FLOAT, "QOperator"), joined=factor), X)
    assert first(result) == ("joined_quantized", reason)
    assert (result.accuracy, result.agreement, result.outputs, result.unpaired) == (None, None, (), ())


def test_a_sound_model_has_no_bad_range():
    assert qconv.accuracy(quantized(FLOAT), X).worst == ()


@pytest.mark.parametrize("twin", [FLOAT, None], ids=["with float", "alone"])
def test_inputs_that_were_not_normalized(twin):
    result = qconv.accuracy(quantized(FLOAT), X * 4, float_model=twin)
    assert ("image", "range-too-narrow") in [(each.tensor, each.reason) for each in result.findings]
    assert "of input 'image' are clipped" in result.remarks[0]
    assert rows(result)["image"].clipped == pytest.approx(np.mean(X.max() < X * 4), abs=0.002)


def test_a_float_model_with_other_weights_is_pointed_out():
    twin, rng = onnx.load_from_string(FLOAT), np.random.default_rng(5)
    (weights,) = (each for each in twin.graph.initializer if each.name == "mix_w")
    weights.CopyFrom(numpy_helper.from_array(rng.laplace(0, 1, (8, 16, 1, 1)).astype(np.float32), "mix_w"))
    result = qconv.accuracy(quantized(FLOAT), X, float_model=twin.SerializeToString())
    assert result.unpaired == ("mix_w_quantized",)
    assert any("other weights than 'mix_w_quantized'" in each for each in result.remarks)


def test_steps_that_an_optimizer_merged_are_paired():
    def network(halves):
        nodes = [helper.make_node("Mul", ["image", "small"], [name]) for name in dict.fromkeys(halves)]
        nodes += [helper.make_node(kind, ["image", x], [kind]) for kind, x in zip(("Sub", "Add"), halves, strict=True)]
        return model_of(nodes, {"small": np.float32(0.1)}, {"image": [1, 3, 8, 8]}, ["Sub", "Add"])

    merged = onnx.load_from_string(network(["half", "half"]))
    for at, node in reversed(list(enumerate(merged.graph.node))):
        name, node.output[0] = node.output[0], f"{node.output[0]} exact"
        merged.graph.node.insert(at + 1, helper.make_node("QuantizeLinear", [node.output[0], "s"], [f"{name} codes"]))
        merged.graph.node.insert(at + 2, helper.make_node("DequantizeLinear", [f"{name} codes", "s"], [name]))
    merged.graph.initializer.append(numpy_helper.from_array(np.float32(1 / 200), "s"))
    found = rows(qconv.accuracy(merged.SerializeToString(), X, None, network(["half", "again"])))
    assert [found[f"{kind} exact"].float_tensor for kind in ("Sub", "Add")] == ["Sub", "Add"]
