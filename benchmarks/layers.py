"""Each distinct convolution of a network as a prepared layer, beside ONNX Runtime at its defaults and with exact sums.

One thread, uint8 input, int8 weights per channel, and NCHW in and out on both sides.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import qconv
from benchmarks.models import quickest_exact
from benchmarks.networks import float_network
from benchmarks.peak import peak_loop
from qconv.analysis.peers import onnxruntime_default, onnxruntime_exact
from qconv.analysis.race import race


@dataclass(frozen=True)
class Shape:
    inputs: int
    outputs: int
    size: int
    kernel: int
    stride: int
    groups: int

    def __str__(self):
        kind = "depthwise " if self.groups > 1 else ""
        return f"{kind}{self.kernel}x{self.kernel}/{self.stride}, {self.inputs} to {self.outputs} at {self.size}"


@dataclass(frozen=True)
class LayerResult:
    shape: Shape
    gmacs: float
    share_of_peak: float
    against_default: float
    against_exact: float


def shapes_of(network):
    graph = onnx.shape_inference.infer_shapes(float_network(network)).graph
    sizes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in (*graph.input, *graph.value_info)}
    shapes = []
    for node in graph.node:
        if node.op_type == "Conv":
            (_, inputs, size, _), outputs = sizes[node.input[0]], sizes[node.output[0]][1]
            given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            shapes.append(Shape(inputs, outputs, size, given["kernel_shape"][0], given["strides"][0], given["group"]))
    return list(dict.fromkeys(shapes))


def prepared(shape, match="onnxruntime"):
    """The layer, its arguments and attributes, and an input."""
    rng = np.random.default_rng(0)
    w = rng.normal(0, 36, (shape.outputs, shape.inputs // shape.groups, shape.kernel, shape.kernel))
    w = w.clip(-127, 127).astype(np.int8)
    scales = (rng.uniform(0.5, 1, len(w)) / (40 * np.sqrt(w[0].size))).astype(np.float32)
    bias = rng.integers(-3000, 3000, len(w), np.int32)
    arguments = (np.float32(1), np.uint8(120), w, scales, np.zeros(len(w), np.int8), np.float32(1), np.uint8(128), bias)
    attributes = {"strides": [shape.stride] * 2, "pads": [shape.kernel // 2] * 4, "group": shape.groups}
    x = rng.integers(0, 256, (1, shape.inputs, shape.size, shape.size), np.uint8)
    return qconv.QLinearConv(*arguments, **attributes, match=match, threads=1), arguments, attributes, x


def measure_layer(shape, folder, rounds, match="onnxruntime"):
    layer, arguments, attributes, x = prepared(shape, match)
    constants = [numpy_helper.from_array(np.asarray(value), f"c{index}") for index, value in enumerate(arguments)]
    node = helper.make_node("QLinearConv", ["x", *(tensor.name for tensor in constants)], ["y"], **attributes)
    ports = (
        [helper.make_tensor_value_info(name, TensorProto.UINT8, size)] for name, size in (("x", x.shape), ("y", None))
    )
    graph = helper.make_graph([node], "layer", *ports, constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), folder / "layer.onnx"
    )
    default, exact = (prepare(folder / "layer.onnx", 1) for prepare in (onnxruntime_default, onnxruntime_exact))
    exact = quickest_exact(default, exact, x)
    np.testing.assert_array_equal(prepared(shape)[0](x), exact([x])[0])
    peak, peak_macs = peak_loop()
    contenders = {"qconv": lambda: layer(x), "default": lambda: default([x]), "exact": lambda: exact([x]), "peak": peak}
    timed, macs = race(contenders, rounds), layer.infer(x.shape).macs
    against_peak, *ratios = (timed.times_as_fast("qconv", rival) for rival in ("peak", "default", "exact"))
    return LayerResult(shape, macs / timed.seconds["qconv"] / 1e9, macs / peak_macs * against_peak, *ratios)


def call_overhead(rounds):
    """Seconds for a prepared call on a tiny layer."""
    layer, _, _, x = prepared(Shape(4, 4, 4, 3, 1, 1))
    return race({"calls": lambda: [layer(x) for _ in range(100)]}, rounds).seconds["calls"] / 100
