"""A small float network, and what ONNX Runtime's quantizer makes of it."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

X = np.random.default_rng(1).random((8, 3, 8, 8), np.float32)


def float_network(*, with_norm=False, prefix="", sizes=None):
    """stem, pool, two branches, their concatenation, mix, mean and scores. The norm is folded unless it is asked for.

    `sizes` multiplies the channels of a layer, and the next layer takes that back, so the result stays the same.
    """
    rng, nodes, constants, sizes = np.random.default_rng(0), [], {}, sizes or {}

    def op(kind, inputs, name, *arrays, **attributes):
        stored = {f"{prefix}{name}_{'wbmv'[at]}": np.float32(array) for at, array in enumerate(arrays)}
        constants.update(stored)
        nodes.append(helper.make_node(kind, [*(prefix + x for x in inputs), *stored], [prefix + name], **attributes))
        return name

    def layer(name, shape, before=1.0):
        weights, bias = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape), rng.normal(0, 0.1, shape[0])
        size = np.broadcast_to(sizes.get(name, 1.0), shape[0])
        return weights * size.reshape(-1, 1, 1, 1) / np.reshape(before, (-1, 1, 1)), bias * size

    def size_of(name):
        return np.broadcast_to(sizes.get(name, 1.0), 8)

    (weights, bias), gain, shift = layer("stem", (8, 3, 3, 3)), np.linspace(-1.5, 2, 8), 0.2 * size_of("stem")
    if with_norm:
        op("Conv", ["image"], "raw", weights, bias, pads=[1] * 4)
        op("BatchNormalization", ["raw"], "stem", gain, shift, np.zeros(8), np.ones(8), epsilon=0.0)
    else:
        op("Conv", ["image"], "stem", weights * gain.reshape(-1, 1, 1, 1), bias * gain + shift, pads=[1] * 4)
    op("MaxPool", [op("Relu", ["stem"], "stem_relu")], "pool", kernel_shape=[2, 2], strides=[2, 2])
    for name in ("left", "right"):
        op("Conv", ["pool"], name, *layer(name, (8, 8, 1, 1), size_of("stem")))
    op("Concat", ["left", "right"], "joined", axis=1)
    op("Conv", ["joined"], "mix", *layer("mix", (8, 16, 1, 1), np.concatenate([size_of("left"), size_of("right")])))
    op("Flatten", [op("GlobalAveragePool", [op("Sigmoid", ["mix"], "gate")], "mean")], "flat")
    op("Gemm", ["flat"], "scores", rng.normal(0, 1, (10, 8)), np.zeros(10), transB=1)
    return model_of(nodes, constants, {f"{prefix}image": [1, 3, 8, 8]}, [f"{prefix}scores"])


def detector(quantizes):
    """Pixel coordinates and scores in one output."""
    constants = {"size": np.float32(640), "s": np.float32(640 / 255), "z": np.uint8(0), "fine": np.float32(1 / 255)}
    nodes = [helper.make_node("Mul", ["image", "size"], ["boxes"]), helper.make_node("Sigmoid", ["image"], ["scores"])]

    def read(name, scale):
        if quantizes:
            nodes.append(helper.make_node("QuantizeLinear", [name, scale, "z"], [f"{name}_codes"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{name}_codes", scale, "z"], [f"{name}_real"]))
        return f"{name}_real" if quantizes else name

    nodes.append(helper.make_node("Concat", [read("boxes", "s"), read("scores", "fine")], ["all"], axis=1))
    return model_of(nodes, constants, {"image": [1, 3, 8, 8]}, [read("all", "s")])


def model_of(nodes, constants, inputs, outputs):
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


@cache
def quantized(content, form="QDQ", per_channel=True):
    """Calibrated on `X`. `form` is QDQ, QOperator or dynamic."""
    tools = pytest.importorskip("onnxruntime.quantization")

    class Reader(tools.CalibrationDataReader):
        rows = iter(X)

        def get_next(self):
            return None if (x := next(self.rows, None)) is None else {"image": x[None]}

    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        source.write_bytes(content)
        if form == "dynamic":
            tools.quantize_dynamic(source, target)
        else:
            kinds = {"quant_format": tools.QuantFormat[form], "activation_type": tools.QuantType.QUInt8}
            tools.quantize_static(source, target, Reader(), per_channel=per_channel, **kinds)
        return target.read_bytes()


def rescaled(content, **factors):
    """With these tensors' scales multiplied, and nothing else changed."""
    model = onnx.load_from_string(content)
    for name, factor in factors.items():
        (scale,) = (each for each in model.graph.initializer if each.name == f"{name}_scale")
        scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(factor), scale.name))
    return model.SerializeToString()


def stored(content):
    return {each.name: numpy_helper.to_array(each) for each in onnx.load_from_string(content).graph.initializer}


def with_only(content, tensor, scale, zero_point):
    """The float model with this one tensor quantized."""
    model = onnx.load_from_string(content)
    ((at, writer),) = ((at, node) for at, node in enumerate(model.graph.node) if node.output[0] == tensor)
    writer.output[0] = "exact"
    model.graph.node.insert(at + 1, helper.make_node("QuantizeLinear", ["exact", "s", "z"], ["codes"]))
    model.graph.node.insert(at + 2, helper.make_node("DequantizeLinear", ["codes", "s", "z"], [tensor]))
    model.graph.initializer.extend([numpy_helper.from_array(scale, "s"), numpy_helper.from_array(zero_point, "z")])
    return model.SerializeToString()


def in_onnxruntime(content, tensor=None):
    """An output or an inner tensor for all of `X`, with the nodes run as the file states them."""
    runtime, model = pytest.importorskip("onnxruntime"), onnx.load_from_string(content)
    if tensor:
        model.graph.output.insert(0, onnx.ValueInfoProto(name=tensor))
    options = runtime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL, 1
    session = runtime.InferenceSession(model.SerializeToString(), options)
    return np.concatenate([session.run(None, {"image": x[None]})[0] for x in X])


def error(found, exact):
    return np.linalg.norm(np.subtract(found, exact, dtype=float)) / np.linalg.norm(exact)


def rows(result):
    return {row.tensor: row for row in result.tensors}


def first(result):
    assert result.findings[0].tensor == result.worst[0]
    return result.worst[0], result.findings[0].reason
