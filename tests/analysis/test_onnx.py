"""Channels-first models, with ONNX's own reference evaluator as the device."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import qconv

RNG = np.random.default_rng(3)
X = RNG.integers(0, 256, (1, 4, 5, 6), np.uint8)
WEIGHTS, BIAS = RNG.integers(-60, 60, (6, 2, 3, 3), np.int8), RNG.integers(-9000, 9000, 6, np.int32)


def conv_model(weights=WEIGHTS, bias=BIAS, zero_point=100, group=2, pad=1, scale=500.0):
    one = np.float32(1)
    values = [one, np.uint8(zero_point), weights, one, np.int8(0), np.float32(scale), np.uint8(120), bias]
    constants = [numpy_helper.from_array(np.asarray(value), f"c{index}") for index, value in enumerate(values)]
    node = helper.make_node(
        "QLinearConv", ["x", *(each.name for each in constants)], ["y"], group=group, pads=[pad] * 4
    )
    x = helper.make_tensor_value_info("x", TensorProto.UINT8, ["N", weights.shape[1] * group, "H", "W"])
    graph = helper.make_graph(
        [node], "g", [x], [helper.make_tensor_value_info("y", TensorProto.UINT8, None)], constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def device(x=X, **changes):
    return ReferenceEvaluator(conv_model(**changes)).run(None, {"x": x})[0]


MODEL = conv_model().SerializeToString()


@pytest.mark.parametrize(
    ("observed", "kind"),
    [
        (lambda: device(np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)]), pad=0), "zero-padding"),
        (lambda: device(bias=BIAS * 0), "bias-missing"),
        (lambda: device(zero_point=0), "zero-point-missing"),
        (lambda: device().transpose(0, 2, 3, 1), "swapped-layout"),
        (lambda: device(X.reshape(1, 5, 6, 4).transpose(0, 3, 1, 2)), "swapped-layout"),
        (lambda: device(weights=WEIGHTS.reshape(6, 3, 3, 2).transpose(0, 3, 1, 2)), "swapped-layout"),
    ],
)
def test_planted_mistakes(observed, kind):
    assert [cause.kind for cause in qconv.diff(MODEL, X, match="onnx", observed=observed()).layers[0].causes] == [kind]


def test_a_pair_of_products_that_clips():
    model = conv_model(np.full((1, 2, 1, 1), 127, np.int8), np.zeros(1, np.int32), 0, 1, 0, 512.0).SerializeToString()
    result = qconv.diff(model, np.full((1, 2, 1, 1), 255, np.uint8), match="onnxruntime-avx2")
    assert [cause.kind for cause in result.layers[0].causes] == ["16-bit-clipping"]
    exact, clipped = (each.steps for each in result.example.workings)
    assert (exact["sum"], clipped["sum"], clipped["16-bit clipping"]) == (2 * 255 * 127, 32767, 32767 - 2 * 255 * 127)


def test_explains_a_grouped_channel():
    (working,) = qconv.explain(MODEL, X, "y[0,4,2,3]", match="onnx").workings
    assert {term.position[1] for term in working.terms} == {2, 3}
    assert working.steps["sum of products"] == ((X[0, 2:, 1:4, 2:5].astype(int) - 100) * WEIGHTS[4]).sum()
    assert working.value == device()[0, 4, 2, 3]


def test_an_open_batch_axis_holds_a_data_set():
    assert qconv.diff_dataset(MODEL, np.concatenate([X] * 3), match=["onnx", "onnxruntime"]).inputs == 3
