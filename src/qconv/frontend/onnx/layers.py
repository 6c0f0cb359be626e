"""What convolutions and matrix products share: integer weights and biases, and the step from sums to bytes."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.expr import expect, saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import BYTE_TYPES, INT8, INT32, Array
from qconv.errors import InvalidValueError
from qconv.frontend.conv import integer_conv, quantized_conv
from qconv.frontend.onnx.call import Call
from qconv.frontend.onnx.context import Coded, Step, Target
from qconv.graph.ops.conv import Conv
from qconv.graph.tensor import Quantization, Tensor

BIAS = 2


def per_channel(name: str, values: ArrayLike, channels: int) -> Array:
    values = np.asarray(values)
    if values.size not in (1, channels):
        raise InvalidValueError(f"{name}: expected 1 or {channels} values, got shape {values.shape}")
    return np.broadcast_to(values.reshape(-1), (channels,)).astype(np.int64)


def stated_bias(call: Call, index: int, channels: int) -> Array:
    if not call.has(index):
        return np.zeros(channels, np.int64)
    expect(bias := call.input(index), (INT32,))
    if bias.size != channels:
        raise InvalidValueError(f"bias: expected {channels} values, got shape {bias.shape}")
    return per_channel("bias", call.value(index), channels)


def stated_zero_points(call: Call, index: int, weights: Tensor) -> ArrayLike:
    if not call.has(index):
        return 0
    expect(call.input(index), (weights.dtype,))
    return call.vector(index)


def summed(call: Call, op: Conv, x: Tensor, zero_point: Tensor | None) -> Step:
    """The int32 sums of `op`, with a zero point that may be known only at run time."""
    op, inputs = integer_conv(call.context.profile, op, x.dtype), [x]
    if zero_point is not None:
        op.result(x, zero_point)
        if zero_point.data is None:
            inputs.append(zero_point)
        else:
            op = replace(op, input_zero_point=zero_point.data.item())
    return Step(op, inputs)


def requantized(call: Call, op: Conv, x: Coded, weight_scales: Array, target: Target) -> Step:
    op = quantized_conv(
        call.context.profile,
        replace(op, input_zero_point=x.zero_point),
        input_dtype=x.codes.dtype,
        input_scale=float(x.scale),
        weight_scales=weight_scales,
        output=target.quantization,
        output_dtype=target.dtype,
    )
    return Step(op, [x.codes], quantization=target.quantization)


def coded_weights(call: Call, *channel_axes: int) -> Coded | None:
    """The second input, if it is bytes with one scale, or with one for each output channel."""
    w = call.coded(1)
    if w and w.codes.dtype in BYTE_TYPES and (w.quantization.per_tensor or w.quantization.axis in channel_axes):
        return w
    return None


def weights_quantized_unasked(call: Call) -> Coded | None:
    """ONNX Runtime turns the float weights of a group into int8 over their own range."""
    if (w := call.context.stored_floats(call.node.inputs[1])) is None:
        return None
    low, high = w.min(initial=0), w.max(initial=0)
    scale = (high - low) / np.float32(255) if high > low else np.float32(1)
    target = Target(Quantization.of(scale, saturate(np.rint(np.float32(-128) - low / scale), INT8)), INT8)
    return Coded(call.emit(target.codes(w)), target.quantization)


def runtime_has_kernel(x: Coded, w: Coded) -> bool:
    return x.grouped and w.grouped and (x.codes.dtype != INT8 or w.codes.dtype == INT8)


def group_bias(call: Call, sum_scales: Array, channels: int, tolerance: float) -> Array | None:
    """The integers that ONNX Runtime adds to the sums of a fused group, or None if the bias keeps it from fusing."""
    if not call.has(BIAS):
        return np.zeros(channels, np.int64)
    if coded := call.coded(BIAS):
        codes, scales = coded.codes, coded.quantization.scales
        if codes.dtype != INT32 or not _is_per_channel(codes, channels) or scales.size not in (1, channels):
            return None
        if (
            coded.quantization.zero_points.any()
            or (abs(scales - sum_scales) > 1e-6 + tolerance * abs(sum_scales)).any()
        ):
            return None
        return per_channel("bias", call.context.builder.value(codes), channels)
    if (bias := call.context.stored_floats(call.node.inputs[BIAS])) is None or bias.shape != (channels,):
        return None
    return saturate(round_float(bias / sum_scales, "half-even"), INT32).astype(np.int64)


def whole_bias(call: Call, sum_scales: Array, channels: int) -> Array | None:
    """The bias in steps of the sum, if it is a whole number of them and so can join an exact sum."""
    if not call.has(BIAS):
        return np.zeros(channels, np.int64)
    if (bias := call.input(BIAS)).data is None or not _is_per_channel(bias, channels):
        return None
    steps = np.rint(bias.data.reshape(-1).astype(np.float64) / sum_scales).astype(np.float32)
    whole = (abs(steps) < 2**24).all() and (steps * sum_scales == bias.data.reshape(-1)).all()
    return per_channel("bias", steps, channels) if whole else None


def _is_per_channel(bias: Tensor, channels: int) -> bool:
    return bias.shape in ((channels,), (1, channels))
