"""What convolutions and matrix products share: integer weights and biases, and the step from sums to bytes."""

from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect, saturate
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import BYTE_TYPES, INT8, INT32, Array
from qconv.errors import InvalidValueError
from qconv.frontend.conv import integer_conv, quantized_conv
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.node import OnnxNode
from qconv.frontend.onnx.tensors import Pending
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape, Transpose
from qconv.graph.quantized import requantize
from qconv.graph.tensor import Quantization, Tensor

BIAS = 2

Bias: TypeAlias = Array | Tensor
"""In steps of the sum: one value for each channel, or the int32 tensor that will hold them at run time."""


def per_channel(name: str, values: ArrayLike, channels: int) -> Array:
    values = np.asarray(values)
    if values.size not in (1, channels):
        raise InvalidValueError(f"{name}: expected 1 or {channels} values, got shape {values.shape}")
    return np.broadcast_to(values.reshape(-1), (channels,)).astype(np.int64)


def stated_bias(node: OnnxNode, index: int, channels: int) -> Array:
    if not node.has(index):
        return np.zeros(channels, np.int64)
    expect(bias := node.input(index), (INT32,))
    if bias.size != channels:
        raise InvalidValueError(f"bias: expected {channels} values, got shape {bias.shape}")
    return per_channel("bias", node.array(index), channels)


def stated_zero_points(node: OnnxNode, index: int, weights: Tensor) -> ArrayLike:
    if not node.has(index):
        return 0
    expect(node.input(index), (weights.dtype,))
    return node.vector(index)


def summed(node: OnnxNode, op: Conv, x: Tensor, zero_point: Tensor | None) -> Pending:
    """The int32 sums of `op`, with a zero point that may be known only at run time."""
    op, inputs = integer_conv(node.profile, op, x.dtype), [x]
    if zero_point is not None:
        op.result(x, zero_point)
        if zero_point.data is None:
            inputs.append(zero_point)
        else:
            op = replace(op, input_zero_point=zero_point.data.item())
    return Pending(op, inputs)


def requantized(node: OnnxNode, op: Conv, x: Quantized, weight_scales: Array, encoding: Encoding) -> Pending:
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
    row = node.inner(Reshape((bias.size,)), bias if isinstance(bias, Tensor) else bias.astype(INT32))
    y = node.map(elementwise.add, total, row)
    y = node.apply(Map(requantize, requantizer=requantizer), y) if requantizer else y
    return y if channels_last else node.apply(Transpose((0, axes[-1], *axes[1:-1])), y)


def quantized_weights(node: OnnxNode, *channel_axes: int) -> Quantized | None:
    """The second input, if it is bytes with one scale, or with one for each output channel."""
    w = node.quantized(1)
    if w and w.codes.dtype in BYTE_TYPES and (w.quantization.per_tensor or w.quantization.axis in channel_axes):
        return w
    return None


def weights_quantized_unasked(node: OnnxNode) -> Quantized | None:
    """ONNX Runtime turns the float weights of a group into int8 over their own range."""
    if (w := node.tensors.stored_floats(node.origin.inputs[1])) is None:
        return None
    low, high = w.min(initial=0), w.max(initial=0)
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    encoding = Encoding(Quantization.of(scale, saturate(np.rint(np.float32(-128) - low / scale), INT8)), INT8)
    return Quantized(node.emit(encoding.codes(w)), encoding.quantization)


def runtime_has_kernel(x: Quantized, w: Quantized) -> bool:
    return x.grouped and w.grouped and (x.codes.dtype != INT8 or w.codes.dtype == INT8)


def group_bias(node: OnnxNode, sum_scales: Array, channels: int, tolerance: float) -> Bias | None:
    """The integers that ONNX Runtime adds to the sums of a fused group, or None if the bias keeps it from fusing."""
    if not node.has(BIAS):
        return np.zeros(channels, np.int64)
    if quantized := node.quantized(BIAS):
        codes, scales = quantized.codes, quantized.quantization.scales
        if codes.dtype != INT32 or not _is_per_channel(codes, channels) or scales.size not in (1, channels):
            return None
        if (
            quantized.quantization.zero_points.any()
            or (abs(scales - sum_scales) > 1e-6 + tolerance * abs(sum_scales)).any()
        ):
            return None
        return codes if codes.data is None else per_channel("bias", codes.data, channels)
    if (bias := node.tensors.stored_floats(node.origin.inputs[BIAS])) is None or bias.shape != (channels,):
        return None
    return saturate(round_float(bias / sum_scales, "half-even"), INT32).astype(np.int64)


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
