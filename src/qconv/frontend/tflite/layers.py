"""The operators with weights: convolutions, fully connected layers and matrix products."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic.expr import expect
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import BYTE_TYPES, INT8, INT16, INT32, INT64, UINT8, Array
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.compositions.products import quantized_matmul
from qconv.frontend.conv import LayerKind, quantized_conv
from qconv.frontend.node import expect_rank
from qconv.frontend.tflite.node import TfliteNode, body_and_tail, lowers, quantization_of
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Reshape, Transpose
from qconv.graph.quantized import requantize_with_tail
from qconv.graph.tensor import Tensor
from qconv.graph.window import Window

OPERANDS = {
    "CONV_2D": (0, 1),
    "DEPTHWISE_CONV_2D": (0, 1),
    "FULLY_CONNECTED": (0, 1),
    "BATCH_MATMUL": (0, 1),
    "TRANSPOSE_CONV": (2, 1),
}
"""Which inputs are the activations and the weights."""


@lowers("CONV_2D", inputs=2, constants=(1, 2))
def _conv(node: TfliteNode) -> None:
    x, weights = node.x, _weights(node, rank=4)
    expect_rank(x, 4)
    groups = max(x.shape[3] // weights.shape[3], 1)
    window = node.window(weights.shape[1:3], x.shape[1:3])
    node.finish(_layer(node, "conv" if groups == 1 else "grouped", x, weights, window, groups), x)


@lowers("DEPTHWISE_CONV_2D", inputs=2, constants=(1, 2))
def _depthwise(node: TfliteNode) -> None:
    x, weights = node.x, _weights(node, rank=4)
    expect_rank(x, 4)
    if len(weights) != 1:
        raise InvalidValueError(f"filter: expected shape (1, height, width, channels), got {weights.shape}")
    if (stated := node.option("depth_multiplier")) * x.shape[3] != weights.shape[3]:
        node.fidelity = "borrowed"
        node.builder.remarks.append(
            f"The depth_multiplier {stated} of {node.origin.name!r} disagrees with its shapes. qconv follows the "
            "shapes, as LiteRT's own kernels do. TFLite Micro follows the option."
        )
    window = node.window(weights.shape[1:3], x.shape[1:3])
    node.finish(_layer(node, "depthwise", x, weights.transpose(3, 1, 2, 0), window, x.shape[3], channel_axis=3), x)


@lowers("TRANSPOSE_CONV", inputs=3, constants=(0, 1, 3))
def _transposed(node: TfliteNode) -> None:
    x, weights = node.input(2), _weights(node, rank=4)
    expect_rank(x, 4)
    batch, height, width, channels = wanted = node.integers(0, 4)
    if (batch, channels) != (x.shape[0], len(weights)) or min(height, width) < 1:
        raise InvalidValueError(f"output shape: expected ({x.shape[0]}, height, width, {len(weights)}), got {wanted}")
    # The leading pad is that of the convolution which takes the output back to the input.
    window = node.window(weights.shape[1:3], (height, width))
    uncropped = replace(window, before=(0, 0), after=(0, 0)).transposed_size(x.shape[1:3])
    after = tuple(full - lead - size for full, lead, size in zip(uncropped, window.before, wanted[1:3], strict=True))
    layer = _layer(node, "transposed", x, weights, replace(window, after=after), 1, bias_index=3)
    rule = node.rules.transposed_uint8 if x.dtype == UINT8 else None
    if rule:
        _finish_over_flat_output(node, layer, x, rule, math.prod(wanted))
    else:
        node.finish(layer, x)


def _finish_over_flat_output(node: TfliteNode, layer: Conv, x: Tensor, rule: Rescale, size: int) -> None:
    assert layer.requantizer is not None
    body, tail = body_and_tail(replace(layer.requantizer, rule=rule))
    if size % rule.vector_width:
        sums = node.inner(replace(layer, requantizer=None), x)
        node.finish(Map(requantize_with_tail, body=body, tail=tail, vector_width=rule.vector_width), sums)
    else:
        node.finish(replace(layer, requantizer=body), x)


@lowers("FULLY_CONNECTED", inputs=2, constants=(1, 2))
def _fully_connected(node: TfliteNode) -> None:
    x, weights = node.x, _weights(node, rank=2)
    if node.option("weights_format"):
        raise UnsupportedError("shuffled weights are not supported")
    depth = weights.shape[1]
    if not node.option("keep_num_dims") and x.shape[1:] != (depth,):
        x = node.inner(Reshape((x.size // depth, depth)), x)
    node.finish(_layer(node, "fully_connected", x, weights, Window(), 1), x)


@lowers("BATCH_MATMUL", inputs=2)
def _batch_matmul(node: TfliteNode) -> None:
    a, b = (_swapped(node, node.input(index), node.option(flag)) for index, flag in enumerate(("adj_x", "adj_y")))
    first, second = quantization_of(a), quantization_of(b)
    rule = node.profile.conv_int64 if a.dtype == INT16 else node.rules.batch_matmul
    requantizer = node.requantizer(
        rule, rule.real_multipliers(first.scale, second.scale, quantization_of(node.y).scale)
    )
    is_one_matrix = b.size == b.shape[-2] * b.shape[-1] and len(b.shape) <= len(a.shape)
    if b.data is None or b.dtype not in BYTE_TYPES or not is_one_matrix:
        zero_points = np.array(first.zero_point, a.dtype), np.array(second.zero_point, b.dtype)
        node.finish(*quantized_matmul(node.inner, MatMul(requantizer=requantizer), a, b, zero_points))
        return
    layer = Conv(
        weights=b.data.reshape(b.shape[-2:]).T,
        weight_zero_points=np.full(b.shape[-1], second.zero_point),
        bias=np.zeros(b.shape[-1], INT64),
        input_zero_point=first.zero_point,
        window=Window(),
        channels_last=True,
        requantizer=requantizer,
        wide=a.dtype == INT16,
    )
    node.finish(layer, a)


def _swapped(node: TfliteNode, matrices: Tensor, swap: bool) -> Tensor:
    expect_rank(matrices, 2, 3, 4, 5)
    rank = len(matrices.shape)
    return node.inner(Transpose((*range(rank - 2), rank - 1, rank - 2)), matrices) if swap else matrices


def _weights(node: TfliteNode, rank: int) -> Array:
    tensor = node.input(1)
    expect_rank(tensor, rank)
    expect(tensor, BYTE_TYPES)
    if tensor.size == 0:
        raise InvalidValueError(f"{tensor.name!r}: expected weights, got shape {tensor.shape}")
    return node.array(1)


def _layer(
    node: TfliteNode,
    kind: LayerKind,
    x: Tensor,
    weights: Array,
    window: Window,
    groups: int,
    channel_axis: int = 0,
    bias_index: int = 2,
) -> Conv:
    """The layer with `weights` in `Conv`'s order. `channel_axis` is the output channel's axis in the file."""
    channels, stored, bias = len(weights), node.input(1), node.optional(bias_index)
    if (filters := stored.quantization) is None:
        raise InvalidValueError(f"{stored.name!r}: expected the weights to have a scale, got none")
    if not filters.per_tensor and filters.axis != channel_axis:
        raise InvalidValueError(f"{stored.name!r}: expected scales along axis {channel_axis}, got axis {filters.axis}")
    if bias is not None:
        expect(bias, (INT32, INT64) if x.dtype == INT16 else (INT32,))
    zero_points = filters.zero_points
    if zero_points.any() and weights.dtype == INT8 and (kind != "fully_connected" or not filters.per_tensor):
        node.fidelity = "borrowed"  # TFLite's kernels refuse or ignore them, and Circle's format allows them
        if node.source.format == "tflite" and node.profile.family == "tflite":
            node.builder.remarks.append(f"Like the runtime, qconv ignores the zero points of int8 {stored.name!r}.")
            zero_points = np.zeros(1, INT64)
    elif weights.dtype != (UINT8 if x.dtype == UINT8 else INT8) or (x.dtype == UINT8 and not filters.per_tensor):
        node.fidelity = "borrowed"
    narrow = bias.dtype == INT32 if bias is not None else node.option("quantized_bias_type") == "int32"
    if bias is None and kind == "fully_connected" and node.option("quantized_bias_type") != "int64":
        narrow |= node.rules.unbiased_int16_sums == 32
    node.uses("int16 with int32 sums", x.dtype == INT16 and narrow)
    node.uses("per-channel", not filters.per_tensor)
    node.uses("unequal dilations", len(set(window.dilations)) > 1)
    op = (TransposedConv if kind == "transposed" else Conv)(
        weights=weights,
        weight_zero_points=np.broadcast_to(zero_points, channels),
        bias=np.zeros(channels, INT64) if bias is None else node.array(bias_index).reshape(-1).astype(INT64),
        input_zero_point=quantization_of(x).zero_point,
        window=window,
        groups=groups,
        channels_last=True,
        requantizer=None,
        wide=x.dtype == INT16 and not narrow,
    )
    return quantized_conv(
        node.profile,
        op,
        input_dtype=x.dtype,
        input_scale=quantization_of(x).scale,
        weight_scales=filters.scales,
        output=quantization_of(node.y),
        output_dtype=node.y.dtype,
        activation=node.activation,
        kind=kind,
    )
