"""What convolutions and matrix products share: integer weights and biases, and the step from sums to bytes."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BYTE_TYPES, INT32, Array
from qconv.errors import InvalidValueError
from qconv.frontend.conv import integer_conv, quantized_conv
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.node import OnnxNode
from qconv.frontend.onnx.tensors import Pending
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape, Transpose
from qconv.graph.quantized import requantize
from qconv.graph.tensor import Tensor

BIAS = 2

Bias: TypeAlias = Array | Tensor
"""In steps of the sum: one value for each channel, or the int32 tensor that will hold them at run time."""


def per_channel(name: str, values: ArrayLike, channels: int) -> Array:
    values = np.asarray(values)
    if values.size not in (1, channels):
        raise InvalidValueError(f"{name}: expected 1 or {channels} values, got shape {values.shape}")
    return np.broadcast_to(values.reshape(-1), (channels,)).astype(np.int64)


def stated_bias(node: OnnxNode, index: int, channels: int) -> Bias:
    if not node.has(index):
        return np.zeros(channels, np.int64)
    expect(bias := node.input(index), (INT32,))
    if bias.size != channels:
        raise InvalidValueError(f"bias: expected {channels} values, got shape {bias.shape}")
    return (
        node.inner(Reshape((channels,)), bias)
        if bias.data is None
        else per_channel("bias", node.array(index), channels)
    )


def stated_zero_points(node: OnnxNode, index: int, weights: Tensor) -> ArrayLike:
    if not node.has(index):
        return 0
    expect(node.input(index), (weights.dtype,))
    return node.vector(index)


def summed(node: OnnxNode, op: Conv, x: Tensor, zero_point: Tensor | None) -> Pending:
    """The int32 sums of `op`, with a zero point that may be known only at run time."""
    node.learn_layer(op, x)
    op, inputs = integer_conv(node.profile, op, x.dtype), [x]
    if zero_point is not None:
        op.result(x, zero_point)
        if zero_point.data is None:
            inputs.append(zero_point)
        else:
            op = replace(op, input_zero_point=zero_point.data.item())
    return Pending(op, inputs)


def requantized(node: OnnxNode, op: Conv, x: Quantized, weight_scales: Array, encoding: Encoding) -> Pending:
    node.learn_layer(op, x.codes, weight_scales * (np.float64(x.scale) / encoding.scale))
    op = quantized_conv(
        node.profile,
        replace(op, input_zero_point=x.zero_point),
        input_dtype=x.codes.dtype,
        input_scale=float(x.scale),
        weight_scales=weight_scales,
        output=encoding.quantization,
        output_dtype=encoding.dtype,
    )
    return Pending(op, [x.codes], quantization=encoding.quantization)


def with_late_bias(
    node: OnnxNode, sums: Pending, bias: Bias, requantizer: Requantizer | None, channels_last: bool = True
) -> Pending:
    """For sums whose operator cannot hold the bias, because one of the two is known only at run time."""
    total = node.emit(sums)
    axes = tuple(range(len(total.shape)))
    total = total if channels_last else node.inner(Transpose((0, *axes[2:], 1)), total)
    y = node.map(elementwise.add, total, bias if isinstance(bias, Tensor) else bias.astype(INT32))
    y = node.apply(Map(requantize, requantizer=requantizer), y) if requantizer else y
    return y if channels_last else node.apply(Transpose((0, axes[-1], *axes[1:-1])), y)


def quantized_weights(node: OnnxNode, *channel_axes: int) -> Quantized | None:
    """The second input, if it is bytes with one scale, or with one for each output channel."""
    w = node.quantized(1)
    if w and w.codes.dtype in BYTE_TYPES and (w.quantization.per_tensor or w.quantization.axis in channel_axes):
        return w
    return None


def whole_bias(node: OnnxNode, sum_scales: Array, channels: int) -> Array | None:
    """The bias in steps of the sum, if it is a whole number of them and so can join an exact sum."""
    if not node.has(BIAS):
        return np.zeros(channels, np.int64)
    if (bias := node.input(BIAS)).data is None or not _is_per_channel(bias, channels):
        return None
    steps = np.rint(bias.data.reshape(-1).astype(np.float64) / sum_scales).astype(np.float32)
    whole = (abs(steps) < 2**24).all() and (steps * sum_scales == bias.data.reshape(-1)).all()
    return per_channel("bias", steps, channels) if whole else None


def _is_per_channel(bias: Tensor, channels: int) -> bool:
    return bias.shape in ((channels,), (1, channels))
