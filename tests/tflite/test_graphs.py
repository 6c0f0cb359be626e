"""Models of several operators: shapes that the graph computes, open sizes, and values that arrive as inputs."""

import numpy as np
import pytest

import qconv
from tests.support.real_models import noise_input
from tests.support.tflite_builder import ModelBuilder, small_network
from tests.support.tflite_checks import assert_every_tensor_equals_the_runtime
from tests.support.tflite_oracles import RUNTIMES, run

RNG = np.random.default_rng(0)
WEIGHTS, BIAS = RNG.integers(-3, 4, (9, 2, 2, 9), np.int8), RNG.integers(-50, 50, 9, np.int32)


def small_values(shape):
    return np.random.default_rng(1).integers(-9, 10, shape, np.int8)


def convolution(model, x, shape):
    return model.op(
        "CONV_2D", [x, model.constant(WEIGHTS, 0.25), model.constant(BIAS, 0.25)], shape, None, 1, padding="same"
    )


def with_computed_shape(kind):
    """What Keras writes for an open batch: the batch size is read from the tensor and packed with the other sizes."""
    model = ModelBuilder()
    x = convolution(model, model.input((1, 4, 4, 9), np.int8, 1), (1, 4, 4, 9))
    sizes = model.op("SHAPE", [x], (4,), np.int32)
    batch = model.op("STRIDED_SLICE", [sizes, *map(model.constant, ([0], [1], [1]))], (), shrink_axis_mask=1)
    shape = (1, 8, 8, 9) if kind == "TRANSPOSE_CONV" else (1, 2, 8, 9)
    packed = model.op("PACK", [batch, *map(model.constant, shape[1:])], (4,), values_count=4)
    if kind == "RESHAPE":
        x = model.op(kind, [x, packed], shape, None, 1)
    else:
        inputs = [packed, model.constant(WEIGHTS, 0.25), x, model.constant(BIAS, 0.25)]
        x = model.op(kind, inputs, shape, None, 1, stride_h=2, stride_w=2)
    convolution(model, x, shape)
    return model.build()


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("kind", ["RESHAPE", "TRANSPOSE_CONV"])
def test_computed_shapes(kind, runtime):
    content, x = with_computed_shape(kind), small_values((1, 4, 4, 9))
    np.testing.assert_array_equal(qconv.load(content, runtime).run(x)[0], run(runtime, content, [x]).outputs[0])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_every_tensor_of_a_small_network(runtime):
    model = qconv.load(small_network(), runtime)
    for seed in range(5):
        assert_every_tensor_equals_the_runtime(model, small_network(), [noise_input(model.inputs[0], seed)])


def test_tflite_micro_runs_the_circle_twin():
    content = small_network(circle=True)
    model = qconv.load(content, "tflite-micro")
    assert_every_tensor_equals_the_runtime(model, content, [noise_input(model.inputs[0])])


@pytest.mark.parametrize("runtime", RUNTIMES[1:])
def test_an_open_image_size(runtime):
    builder = ModelBuilder()
    x = builder.input((1, 1, 1, 9), np.int8, 1)
    for tensor in (x, convolution(builder, x, (1, 1, 1, 9))):
        builder.graph.tensors[tensor].shapeSignature = [-1, -1, -1, 9]
    model = qconv.load(builder.build(), runtime, engine="reference")
    assert model.inputs[0].shape == model.outputs[0].shape == (1, None, None, 9)
    for image in (small_values((1, 5, 7, 9)), small_values((1, 2, 3, 9))):
        np.testing.assert_array_equal(model.run(image)[0], run(runtime, builder.build(), [image]).outputs[0])


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_weights_as_an_input(runtime):
    builder, x = ModelBuilder(), small_values((1, 4, 4, 9))
    inputs = [builder.input(x.shape, np.int8, 1), builder.input(WEIGHTS.shape, np.int8, 0.25)]
    builder.op("CONV_2D", [*inputs, builder.constant(BIAS, 0.25)], (1, 3, 3, 9), None, 1)
    model = qconv.load(builder.build(), runtime, engine="reference")
    for weights in (WEIGHTS, -WEIGHTS):
        np.testing.assert_array_equal(
            model.run([x, weights])[0], run(runtime, builder.build(), [x, weights]).outputs[0]
        )


@pytest.mark.parametrize(("kind", "indices"), [("GATHER", [0, 4]), ("GATHER_ND", [[1], [-1]])])
def test_an_index_outside_the_tensor_is_an_error(kind, indices):
    builder = ModelBuilder()
    builder.op(kind, [builder.input((4,), np.int8, 1), builder.input(np.shape(indices), np.int32)], (2,), None, 1)
    with pytest.raises(qconv.QConvError, match="gather"):
        qconv.load(builder.build()).run([np.zeros(4, np.int8), np.array(indices, np.int32)])
