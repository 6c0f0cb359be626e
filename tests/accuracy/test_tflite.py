import numpy as np
import pytest

import qconv
from tests.accuracy.onnx_pairs import error, first, rows
from tests.accuracy.tflite_pairs import X, in_litert, network
from tests.support.tflite_builder import ModelBuilder
from tests.support.tflite_stateful_cases import handle, initialize

FLOAT = network()


@pytest.mark.parametrize(
    ("dtype", "float_edges", "factor"), [(np.int8, False, 30), (np.uint8, True, 30), (np.int16, False, 8000)]
)
def test_a_widened_range_is_found_and_not_the_tensors_that_inherit_it(dtype, float_edges, factor):
    result = qconv.accuracy(network(dtype, factors={"stem": factor}, float_edges=float_edges), X, None, FLOAT)
    assert (first(result), result.unpaired) == (("stem", "range-too-wide"), ())
    assert (rows(result)["pool"].scale_from, "pool" in result.worst) == ("stem", False)
    assert all(row.float_tensor == f"float {row.tensor}" for row in result.tensors if row.kind == "activation")


def test_outputs_are_paired_in_any_order_and_give_litert_s_error():
    model, codes = network(np.int8), np.int8(np.rint(X * 255) - 128)
    loaded = qconv.load(model, "litert-reference")
    result = qconv.accuracy(loaded, codes, float_model=network(swaps_outputs=True))
    ours, theirs = (
        in_litert(model, codes),
        in_litert(FLOAT, (codes + np.float32(128)) * np.float32(loaded.inputs[0].scale)),
    )
    for info, found in zip(loaded.outputs, result.outputs, strict=True):
        y, exact = (ours[info.name] - float(info.zero_point)) * info.scale, theirs[f"float {info.name}"]
        assert (found.float_name, found.agreement) == (f"float {info.name}", np.mean(y.argmax(2) == exact.argmax(2)))
        assert (found.error, found.largest) == pytest.approx((error(y, exact), np.abs(y - exact).max()), rel=0.001)


def test_a_branch_that_a_concatenation_forces_on_a_large_scale():
    result = qconv.accuracy(network(np.int8, right_size=12), X, float_model=network(right_size=12))
    (finding,) = (each for each in result.findings if each.tensor == "left")
    assert (finding.reason, "'joined'" in finding.detail, "joined" in result.worst) == ("shared-scale", True, False)


def dense(quantizes, *, weight_scale=0.01, ends_in=None, hybrid=False):
    """Four inputs, a layer with a step of 1, and perhaps a last operator."""
    model, codes = ModelBuilder(), np.int8([[100, -50, 20, 0], [-30, 90, 10, 5], [7, 7, -120, 60]])
    as_given = (np.int8, 0.01) if quantizes else (np.float32,)
    weights = (
        model.constant(codes, weight_scale) if quantizes or hybrid else model.constant(codes * np.float32(weight_scale))
    )
    x = model.input((1, 4), *as_given, name="x")
    y = model.op("FULLY_CONNECTED", [x, weights, -1], (1, 3), None, 1.0 if quantizes else None, name="y")
    if ends_in == "ARG_MAX":
        model.op("ARG_MAX", [y, model.constant(1)], (1,), np.int32)
    elif ends_in == "SOFTMAX":
        model.op("SOFTMAX", [y], (1, 3), None, *((1 / 256, -128) if quantizes else ()), name="odds")
    return model.build()


ROWS = np.float32([[1, -1, 0, 0], [-1, 1, 0.5, 0], [0, 0, -1, 1], [1, -0.5, 1, -1]])


@pytest.mark.parametrize("last", ["ARG_MAX", "SOFTMAX"])
def test_harm_shows_although_the_answer_is_sure(last):
    twin = dense(False, weight_scale=0.123, ends_in=last)
    result = qconv.accuracy(dense(True, weight_scale=0.123, ends_in=last), ROWS, float_model=twin)
    assert (result.worst[0], result.agreement) == ("y", 1)


def test_a_hybrid_layer_quantizes_its_input_at_run_time():
    x = ROWS + np.float32([0.013, 0.3, 40, 0.07])
    result = qconv.accuracy(dense(False, hybrid=True), x, float_model=dense(False))
    assert (result.worst[0], rows(result)["x"].range) == ("x", None)


def running_sum(quantizes):
    model = ModelBuilder()
    dtype, scales = (np.int8, [0.01, 2.0]) if quantizes else (np.float32, [None, None])
    initialize(model, {"sum": np.zeros((1, 4), dtype)}, scale=scales[1])
    x, variable = model.input((1, 4), dtype, scales[0], name="x"), handle(model, "sum")
    before = model.op("READ_VARIABLE", [variable], (1, 4), dtype, scales[1])
    total = model.op("ADD", [x, before], (1, 4), None, scales[1], name="total")
    model.operator("ASSIGN_VARIABLE", [variable, total], [])
    return model.build([total])


def test_a_model_with_state():
    steps = np.tile(np.float32([0.1, 0.9, 0.2, 0.3]), (5, 1))
    result = qconv.accuracy(running_sum(True), steps, [1], running_sum(False))
    # Each step is below half of the total's scale, so the quantized total stays 0.
    assert (result.inputs, result.studied, result.accuracy, result.float_accuracy) == (1, 5, 0, 1)
    assert (result.outputs[0].error, first(result)) == (1, ("total", "range-too-wide"))
    with pytest.raises(qconv.QConvError, match=r"found 5\. This model keeps state"):
        qconv.accuracy(running_sum(True), steps, [1] * 5)
