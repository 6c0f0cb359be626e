"""Resolves a convolution under a profile: its padding, its rescale rule, and whether its pairs clip."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from qconv.arithmetic.activation import activation_bounds
from qconv.arithmetic.profile import Profile, is_onnxruntime
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT8, UINT8, DType
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv, PairOrder, TransposedConv
from qconv.graph.ops.movement import Slice
from qconv.graph.tensor import Quantization, Shape
from qconv.graph.window import Window

LayerKind: TypeAlias = Literal["conv", "grouped", "depthwise", "fully_connected", "transposed"]


def layer_kind(op: Conv) -> LayerKind:
    """The kind that a convolution's shape suggests, for formats with one operator for all of them."""
    if isinstance(op, TransposedConv):
        return "transposed"
    if op.window.rank == 0:
        return "fully_connected"
    if op.groups == 1:
        return "conv"
    return "depthwise" if op.weights.shape[-1] == 1 else "grouped"


def rescale_rule(profile: Profile, kind: LayerKind, input_dtype: DType, wide: bool = False) -> Rescale:
    if wide:
        return profile.fully_connected_int64 if kind == "fully_connected" else profile.conv_int64
    return profile.depthwise_uint8 if kind == "depthwise" and input_dtype == UINT8 else getattr(profile, kind)


def clipped_pairs(profile: Profile, op: Conv, input_dtype: DType) -> PairOrder | None:
    """How products pair up where the profile saturates them. Only an unsigned-by-signed multiply does."""
    if not profile.clips_pairs or isinstance(op, TransposedConv):
        return None
    types = (input_dtype, op.weights.dtype)
    if op.requantizer is None and op.window.rank > 0:  # ConvInteger puts the weights on the unsigned side
        return "tap-fastest" if types == (INT8, UINT8) else None
    one_to_one = op.window.rank > 0 and op.input_channels == op.output_channels == op.groups
    if one_to_one and np.ptp(op.weight_zero_points) == 0:  # the runtime's depthwise kernel widens first
        return None
    return "channel-fastest" if types == (UINT8, INT8) else None


def integer_conv(profile: Profile, op: Conv, input_dtype: DType) -> Conv:
    """`op` as the profile sums it."""
    op.check()
    return replace(op, clipped_pairs=clipped_pairs(profile, op, input_dtype))


def quantized_conv(
    profile: Profile,
    op: Conv,
    *,
    input_dtype: DType,
    input_scale: float,
    weight_scales: np.typing.ArrayLike,
    output: Quantization,
    output_dtype: DType,
    activation: str = "none",
    kind: LayerKind | None = None,
) -> Conv:
    """`op`, which has no requantizer yet, as the profile sums and rescales it."""
    rule = rescale_rule(profile, kind or layer_kind(op), input_dtype, op.wide)
    real = rule.real_multipliers(input_scale, weight_scales, output.scale)
    bounds = activation_bounds(activation, output.scale, output.zero_point, output_dtype, profile.activation_bounds)
    requantizer = Requantizer.of(rule, real, output.zero_point, output_dtype, bounds)
    return integer_conv(profile, replace(op, requantizer=requantizer), input_dtype)


def same_padded(profile: Profile, window: Window, image: Shape, auto_pad: str) -> Window:
    """For an ONNX convolution. ONNX Runtime refuses dilations here, so those follow the standard."""
    shifts = is_onnxruntime(profile) and max(window.dilations) == 1
    return (window.shifted_same if shifts else window.padded_same)(image, extra_first=auto_pad == "SAME_LOWER")


def crop(shape: Shape, window: Window, channels_last: bool) -> Slice | None:
    """What the window's negative padding leaves of an input, if it has any."""
    if min(window.before + window.after) >= 0:
        return None
    batch, image, channels = split_layout(shape, window.rank, channels_last)
    ranges = (*window.kept(image), range(channels)) if channels_last else (range(channels), *window.kept(image))
    return Slice((range(*batch), *ranges))
