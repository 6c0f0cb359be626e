"""Resolves a convolution under a profile: its padding, its rescale rule, and the widths of its sums."""

from dataclasses import replace

import numpy as np

from qconv.arithmetic.activation import activation_bounds
from qconv.arithmetic.expr import cast
from qconv.arithmetic.profile import LayerKind, Profile, is_onnxruntime
from qconv.arithmetic.register import Register
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT8, INT32, INT32_MAX, INT64, UINT8, Array, DType
from qconv.errors import InvalidValueError
from qconv.frontend.facts import layer_kind
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv, PairOrder, TransposedConv
from qconv.graph.ops.movement import Slice
from qconv.graph.tensor import Quantization, Shape
from qconv.graph.window import Window


def rule_name(kind: LayerKind, input_dtype: DType, wide: bool) -> str:
    """The field of a profile that holds the rescale of such a layer."""
    if wide:
        return "fully_connected_int64" if kind == "fully_connected" else "conv_int64"
    return "depthwise_uint8" if kind == "depthwise" and input_dtype == UINT8 else kind


def rescale_rule(profile: Profile, kind: LayerKind, input_dtype: DType, wide: bool = False) -> Rescale:
    return getattr(profile, rule_name(kind, input_dtype, wide))


def clipped_pairs(profile: Profile, op: Conv, input_dtype: DType) -> PairOrder | None:
    """How products pair up where the profile saturates them. Only an unsigned-by-signed multiply does."""
    if not profile.clips_pairs or isinstance(op, TransposedConv):
        return None
    types = (input_dtype, op.weights.dtype)
    if op.requantizer is None and op.window.rank > 0:  # ConvInteger puts the weights on the unsigned side
        return "tap-fastest" if types == (INT8, UINT8) else None
    one_to_one = op.window.rank > 0 and op.input_channels == op.output_channels == op.groups
    if one_to_one and np.ptp(op.weight_zero_points) == 0 and not profile.clips_depthwise:
        return None
    return "channel-fastest" if types == (UINT8, INT8) else None


def integer_conv(profile: Profile, op: Conv, input_dtype: DType) -> Conv:
    """`op` as the profile sums it."""
    op.check()
    op = replace(op, clipped_pairs=clipped_pairs(profile, op, input_dtype))
    if profile.bias_bits:
        op = replace(op, bias=Register(profile.bias_bits, profile.bias_overflow).held(op.bias))
    if not profile.sum_bits and profile.sum_overflow == "wrap":
        return op
    accumulator = Register(profile.sum_bits or (64 if op.wide else 32), profile.sum_overflow)
    largest = np.abs(op.bias.astype(np.float64)).max() + op.weights[0].size * 2.0 ** (8 + 8 * input_dtype.itemsize)
    must_not_wrap = largest > INT32_MAX and (accumulator.overflow == "saturate" or accumulator.bits > 32)
    return replace(op, accumulator=accumulator, wide=op.wide or bool(must_not_wrap and not op.clipped_pairs))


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


def with_float_bias(profile: Profile, op: Conv, bias: Array, sum_scales: Array) -> Conv:
    """`op`, which has a requantizer and no bias, with PyTorch's real one. `sum_scales` are float32."""
    assert op.requantizer
    with np.errstate(all="ignore"):
        reciprocals = np.broadcast_to(1 / sum_scales, bias.shape)
        if not np.isfinite(steps := bias * reciprocals).all():
            raise InvalidValueError("expected scales that give the float bias a finite number of steps")
    if profile.float_bias == "rounded" or op.requantizer.rule.product not in ("float32", "float32-fused"):
        return replace(op, bias=cast(np.rint(steps), INT32).astype(INT64))
    # FBGEMM's loop for one scale has the reciprocal at hand, and its compiler fuses that product into the sum.
    real_bias = (bias, reciprocals) if sum_scales.size == 1 else (bias / sum_scales, np.ones_like(bias))
    return replace(op, requantizer=replace(op.requantizer, real_bias=real_bias))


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
