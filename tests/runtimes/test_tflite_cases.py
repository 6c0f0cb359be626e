"""TFLite files that say one thing and make the runtime do another."""

import numpy as np
import pytest

import qconv
from qconv.analysis.inspection import inspect_model
from tests.runtimes.tflite_chains import chain
from tests.support import tflite_oracles
from tests.support.tflite_builder import ModelBuilder, enum, table
from tests.support.tflite_checks import fidelities

RNG = np.random.default_rng(0)
ROWS = RNG.integers(-128, 128, (20, 4), np.int8)


def assert_equals(runtime, content, x):
    (found,), (expected,) = qconv.load(content, runtime).run(x), tflite_oracles.run(runtime, content, [x]).outputs
    np.testing.assert_array_equal(found, expected, strict=True)


def with_open_rows():
    model = ModelBuilder()
    x = model.input((1, 4), np.int8, 0.1)
    model.graph.tensors[x].shapeSignature = [-1, 4]
    return model, x


@pytest.mark.parametrize("runtime", ["litert-reference", "xnnpack"])
def test_an_open_first_axis_may_be_time(runtime):
    model, x = with_open_rows()
    image = model.op("RESHAPE", [x, model.constant([1, 1, -1, 4])], (1, 1, 1, 4), scale=0.1)
    w, bias = (
        model.constant(RNG.integers(-127, 128, (8, 1, 3, 4), np.int8), 0.01),
        model.constant(np.zeros(8, np.int32), 0.001),
    )
    y = model.op("CONV_2D", [image, w, bias], (1, 1, 1, 8), scale=0.3, padding="same")
    model.op("RESHAPE", [y, model.constant([-1, 8])], (1, 8), scale=0.3)
    assert_equals(runtime, model.build(), ROWS)


def test_a_mean_over_the_open_first_axis():
    model, x = with_open_rows()
    model.op("MEAN", [x, model.constant([0])], (1, 4), scale=0.02, keep_dims=True)
    assert_equals("litert-reference", model.build(), ROWS)
    stacked = qconv.load(model.build()).run(ROWS[:, None])
    assert stacked[0].shape == (20, 1, 4)


def test_an_open_batch_that_moves_inside_the_model_is_still_a_stack():
    model, x = with_open_rows()
    columns = model.op("TRANSPOSE", [x, model.constant([1, 0])], (4, 1), scale=0.1)
    model.op("TRANSPOSE", [columns, model.constant([1, 0])], (1, 4), scale=0.1)
    small = qconv.load(model.build())
    assert qconv.api.model.session_of(small).fit(ROWS).samples == 20


def test_stale_shapes_are_verified_only_where_the_runtime_works_them_out():
    content, _ = chain(4, "int8", stale=True)
    assert fidelities(qconv.load(content, "litert-reference")) == {"verified"}
    assert "untested" in fidelities(qconv.load(content, "tflite-micro"))


@pytest.mark.parametrize("runtime", tflite_oracles.RUNTIMES)
def test_options_of_another_operator_count_for_nothing(runtime):
    model = ModelBuilder()
    x = model.input(ROWS.shape, np.int8, 0.1)
    model.op("ADD", [x, x], ROWS.shape, scale=0.3)
    operator = model.graph.operators[0]
    operator.builtinOptionsType = enum("BuiltinOptions", "MulOptions")
    operator.builtinOptions = table("MulOptions", fusedActivationFunction=enum("ActivationFunctionType", "RELU"))
    assert_equals(runtime, model.build(), ROWS)


def layer(kind, weights, scale, channels, **options):
    model = ModelBuilder()
    x = model.input((1, 1, 1, weights.shape[3] // options.pop("multiplier", 1)), np.int8, 1.0)
    operands = [x, model.constant(weights, 1.0), model.constant(np.zeros(channels, np.int32), 1.0)]
    model.op(kind, operands, (1, 1, 1, channels), scale=scale, **options)
    return model.build()


def test_a_depth_multiplier_that_disagrees_with_the_shapes_is_marked():
    content = layer("DEPTHWISE_CONV_2D", np.ones((1, 1, 1, 8), np.int8), 1.0, 8, multiplier=2, depth_multiplier=1)
    report = inspect_model(qconv.load(content))
    assert report.layers[0].fidelity == "borrowed" and "depth_multiplier" in report.remarks[0]


def test_a_rescaled_sum_below_int32_is_a_hazard():
    content = layer("CONV_2D", np.full((2, 1, 1, 1024), 127, np.int8), 1 / 200, 2)
    assert [each.kind for each in inspect_model(qconv.load(content, "xnnpack")).layers[0].hazards] == ["float-overflow"]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_xnnpack_squares_with_a_table(dtype):
    model, values = ModelBuilder(), np.arange(256, dtype=np.uint8).view(dtype)[None]
    x = model.input(values.shape, dtype, 0.1, 37)
    model.op("MUL", [x, x], values.shape, scale=0.1, zero_point=3)
    assert_equals("xnnpack", model.build(), values)


def test_rows_of_a_tensor_without_a_vector_tail_get_none():
    model, x = ModelBuilder(), ROWS.reshape(-1)[:72].reshape(12, 6)
    model.op("DEQUANTIZE", [model.input(x.shape, np.int8, 0.0371, 37)], x.shape, np.float32)
    assert_equals("litert-builtin", model.build(), x)
