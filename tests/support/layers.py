"""One layer of a chosen shape, large enough to reach a particular kernel."""

import numpy as np

from qconv.arithmetic.types import INT8, UINT8
from qconv.frontend.conv import quantized_conv
from qconv.graph.ops.conv import Conv
from qconv.graph.tensor import Quantization
from qconv.graph.window import Window
from qconv.profiles import PROFILES
from tests.support.random_graphs import RandomGraph

FAMILIES = {
    "first layer": {"inputs": 3, "outputs": 32, "size": 33, "kernel": 7, "stride": 2},
    "pointwise": {"inputs": 200, "outputs": 136, "size": 13, "kernel": 1},
    "large weights": {"inputs": 640, "outputs": 256, "size": 5, "kernel": 1},
    "3 x 3": {"inputs": 40, "outputs": 72, "size": 23},
    "small 3 x 3": {"inputs": 130, "outputs": 64, "size": 3},
    "deep 3 x 3": {"inputs": 200, "outputs": 120, "size": 11},
    "uint8 weights": {"inputs": 70, "outputs": 90, "size": 15, "stride": 2, "weight_zero_point": 141},
    "grouped": {"inputs": 48, "outputs": 48, "size": 12, "groups": 12},
    "wide groups": {"inputs": 60, "outputs": 120, "size": 16, "groups": 3},
    "depthwise": {"inputs": 72, "outputs": 72, "size": 29, "groups": 72},
    "narrow depthwise": {"inputs": 8, "outputs": 8, "size": 21, "groups": 8},
    "depthwise 5 x 5": {"inputs": 96, "outputs": 96, "size": 14, "groups": 96, "kernel": 5, "stride": 2},
}


def layer(
    inputs,
    outputs,
    size,
    kernel=3,
    stride=1,
    groups=1,
    match="onnxruntime",
    weights=None,
    x=None,
    seed=0,
    weight_zero_point=None,
):
    """The graph and its inputs. The outputs spread over their range."""
    g = RandomGraph(seed, PROFILES[match])
    dtype = UINT8 if g.profile.family == "onnx" else INT8
    (source,) = g.start(((1, inputs, size, size), dtype))
    shape = (outputs, kernel, kernel, inputs // groups)
    weights = np.broadcast_to(g.rng.normal(0, 40, shape).clip(-128, 127) if weights is None else weights, shape).astype(
        INT8
    )
    op = Conv(
        weights=weights if weight_zero_point is None else weights.view(UINT8) ^ 0x80,
        weight_zero_points=np.full(outputs, weight_zero_point or 0, np.int64),
        bias=g.rng.integers(-5000, 5000, outputs),
        input_zero_point=100,
        window=Window.of((kernel,) * 2, (stride,) * 2, pads=(kernel // 2,) * 4),
        groups=groups,
        channels_last=False,
        requantizer=None,
    )
    scales = g.rng.uniform(0.5, 1, outputs) / (80 * np.sqrt(weights[0].size))
    rescale = {"input_scale": 1, "weight_scales": scales, "output": Quantization.of(1, 20), "output_dtype": dtype}
    op = quantized_conv(g.profile, op, input_dtype=dtype, **rescale) if x is None else op
    graph, _ = g.finish([g.emit(op, source)])
    values = g.rng.integers(0, 256, source.shape) if x is None else np.broadcast_to(x, source.shape)
    return graph, [values.astype(dtype)]
