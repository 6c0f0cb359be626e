"""What a convolution's weights allow its sums to do, over all inputs."""

from dataclasses import replace

import numpy as np

from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import BYTE_TYPES, INT32_MIN, Array, DType, type_range
from qconv.frontend.conv import clipped_pairs
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.profiles import PROFILES

_CLIPPING = PROFILES["onnxruntime-avx2"]
_XNNPACK_MULTIPLIERS_BELOW = 256


def centered_weights(op: Conv) -> Array:
    """The weights less their zero points, as int16."""
    return op.weights.astype(np.int16) - op.weight_zero_points.astype(np.int16).reshape(
        -1, *[1] * (op.weights.ndim - 1)
    )


def sum_bounds(op: Conv, input_dtype: DType, any_zero_point: bool = False) -> tuple[Array, Array]:
    """The lowest and the highest exact sum, bias included, that each channel can reach with a whole window."""
    low, high = type_range(input_dtype)
    zero_points = (low, high) if any_zero_point else (op.input_zero_point,)
    weights = centered_weights(op).reshape(op.output_channels, op.window.taps, -1)
    sums = []
    for taps in _taps_that_meet(op):
        positive = np.maximum(weights[:, taps], 0).sum(axis=(1, 2), dtype=np.int64)
        negative = np.minimum(weights[:, taps], 0).sum(axis=(1, 2), dtype=np.int64)
        for a, b in ((low, high), (high, low)):
            sums += [op.bias + positive * (a - zero) + negative * (b - zero) for zero in zero_points]
    return np.min(sums, axis=0), np.max(sums, axis=0)


def wrapping_channels(op: Conv, input_dtype: DType, any_zero_point: bool = False) -> int:
    """How many channels have a sum that can leave a 32-bit accumulator."""
    return 0 if op.wide else channels_beyond(op, input_dtype, 32, any_zero_point)


def channels_beyond(op: Conv, input_dtype: DType, bits: int, any_zero_point: bool = False) -> int:
    lowest, highest = sum_bounds(op, input_dtype, any_zero_point)
    return int(np.count_nonzero(np.maximum(~lowest, highest) >> (bits - 1)))


def overflowing_channels(op: Conv, input_dtype: DType) -> int:
    """How many channels have a rescaled sum that a conversion from float to int32 cannot hold."""
    if not (rescale := op.requantizer) or not rescale.rule.product.startswith("float32"):
        return 0
    lowest, _ = sum_bounds(op, input_dtype)
    return int(np.count_nonzero(np.maximum(lowest, INT32_MIN) * rescale.real_multipliers <= INT32_MIN + 2**8))


def refused_channels(op: Conv, input_dtype: DType, profile: Profile) -> int:
    """How many channels have a multiplier for which XNNPACK will not load the model. It leaves int16 to LiteRT."""
    if not (rescale := op.requantizer) or profile.tflite.floats != "xnnpack" or input_dtype not in BYTE_TYPES:
        return 0
    too_large = np.broadcast_to(rescale.real_multipliers, op.output_channels) >= _XNNPACK_MULTIPLIERS_BELOW
    return int(np.count_nonzero(too_large)) if profile.family == "tflite" else 0


def clipping_pairs(op: Conv, input_dtype: DType) -> int:
    """How many pairs of weights can saturate the 16-bit lanes of ONNX Runtime's AVX2 kernels."""
    order = clipped_pairs(_CLIPPING, op, input_dtype)
    if order is None:
        return 0
    weights = op.weights.reshape(op.output_channels, op.window.taps, -1)
    flat = (weights.swapaxes(1, 2) if order == "tap-fastest" else weights).reshape(op.output_channels, -1)
    # Weights of opposite signs cannot clip, so a pair is at its extremes when both inputs are.
    totals = flat[:, :-1:2].astype(np.int32) + flat[:, 1::2]
    ends = [totals * end for end in type_range(input_dtype)]
    return int(np.count_nonzero((np.minimum(*ends) < -(2**15)) | (np.maximum(*ends) >= 2**15)))


def _taps_that_meet(op: Conv) -> list[list[int]]:
    """The sets of taps that add into one output. A transposed convolution has one for each phase of its strides."""
    window = op.window if isinstance(op, TransposedConv) else replace(op.window, strides=(1,) * op.window.rank)
    phases: dict[tuple[int, ...], list[int]] = {}
    for index, tap in enumerate(np.ndindex(window.kernel)):
        phase = tuple(t * d % s for t, d, s in zip(tap, window.dilations, window.strides, strict=True))
        phases.setdefault(phase, []).append(index)
    return list(phases.values())
