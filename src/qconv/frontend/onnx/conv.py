"""Convolutions in every form."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.indexing import along
from qconv.frontend.onnx import floats, layers
from qconv.frontend.onnx.call import MICROSOFT, Call, operator
from qconv.frontend.onnx.context import Coded, Step, Target, Value
from qconv.frontend.onnx.quantization import scaled_sums
from qconv.frontend.onnx.windows import sliding_window, transposed_window
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.movement import Reshape
from qconv.graph.tensor import Tensor
from qconv.graph.window import Window

_BIAS_SCALE_TOLERANCE = 0.01


@dataclass(frozen=True)
class _Geometry:
    window: Window
    groups: int
    channels: int
    transposed: bool
    channels_last: bool

    def arranged(self, weights: Array) -> Array:
        """The file's weights as [output channel, *kernel, input channel within the group]."""
        if self.transposed:
            by_group = weights.reshape(self.groups, -1, *weights.shape[1:]).swapaxes(1, 2)
            weights = by_group.reshape(self.channels, -1, *self.window.kernel)
        return np.moveaxis(weights, 1, -1)

    def for_each_channel(self, values: Array) -> Array:
        """The weights of a transposed convolution have scales for the channels of one group, which all share."""
        shared = self.transposed and values.size * self.groups == self.channels
        return np.tile(values, self.groups) if shared else values

    def conv(self, call: Call, w: Tensor, zero_points: ArrayLike, bias: ArrayLike = 0) -> Conv:
        zero_points = self.for_each_channel(np.asarray(zero_points))
        return (TransposedConv if self.transposed else Conv)(
            weights=self.arranged(call.context.builder.value(w)),
            weight_zero_points=layers.per_channel("weight zero points", zero_points, self.channels),
            bias=layers.per_channel("bias", bias, self.channels),
            input_zero_point=0,
            window=self.window,
            groups=self.groups,
            channels_last=self.channels_last,
            requantizer=None,
        )


def _geometry(call: Call, x: Tensor, w: Tensor) -> _Geometry:
    if not 3 <= len(w.shape) <= 5 or not w.size:
        raise InvalidValueError(f"{w.name!r}: expected weights of rank 3 to 5 with no empty axis, got shape {w.shape}")
    groups, transposed = call.attribute("group", int, 1), call.kind == "ConvTranspose"
    if groups < 1 or w.shape[0] % groups:
        raise InvalidValueError(f"group: expected a divisor of {w.shape[0]}, got {groups}")
    channels_last = call.kind == "QLinearConv" and call.flag("channels_last")
    _, image, _ = split_layout(x.shape, len(w.shape) - 2, channels_last)
    window = (transposed_window if transposed else sliding_window)(call, w.shape[2:], image)
    return _Geometry(window, groups, w.shape[1] * groups if transposed else w.shape[0], transposed, channels_last)


def _note_layout(call: Call) -> None:
    """The runtime moves the channels last for an integer convolution, and leaves them there."""
    if call.context.rules.optimizes and not call.flag("channels_last"):
        call.context.channels_last.update(call.node.outputs + call.context.node.outputs)


@operator("QLinearConv", MICROSOFT + "QLinearConv", inputs=(8, 9))
def _qlinear_conv(call: Call) -> Value:
    x, w = call.operand(0), call.operand(3, axis=0)
    geometry = _geometry(call, x.codes, w.codes)
    op = geometry.conv(call, w.codes, w.quantization.zero_points, layers.stated_bias(call, 8, geometry.channels))
    _note_layout(call)
    return layers.requantized(call, op, x, w.quantization.scales, call.target(6, x.codes.dtype))


@operator("ConvInteger", inputs=(2, 4))
def _conv_integer(call: Call) -> Value:
    x, w = call.input(0), call.input(1)
    expect(x, BYTE_TYPES)
    op = _geometry(call, x, w).conv(call, w, layers.stated_zero_points(call, 3, w))
    return layers.summed(call, op, x, call.input(2) if call.has(2) else None)


@operator("Conv", "ConvTranspose", inputs=(2, 3))
def _conv(call: Call) -> Value:
    x, stored = call.coded(0), call.coded(1)
    w_tensor = stored.codes if stored else call.real(1)
    geometry = _geometry(call, call.real(), w_tensor)
    axes = (
        [0] if not geometry.transposed else [0, 1] if w_tensor.shape[0] == geometry.channels == geometry.groups else [1]
    )
    w = layers.coded_weights(call, *axes)

    def fuse(target: Target) -> Step | None:
        weights = w or layers.weights_quantized_unasked(call)
        if not x or not weights or not layers.runtime_has_kernel(x, weights):
            return None
        scales = geometry.for_each_channel(weights.quantization.scales)
        if (bias := layers.group_bias(call, x.scale * scales, geometry.channels, _BIAS_SCALE_TOLERANCE)) is None:
            return None
        if geometry.transposed and call.context.profile.family == "onnx":
            # ONNX Runtime has no integer kernel for it, yet it quantizes float weights and biases all the same.
            y = _as_written(call, geometry, x, weights, None if call.coded(layers.BIAS) else bias)
            return call.apply(target.quantize, replace(y, fidelity="inexact"), fidelity="inexact")
        _note_layout(call)
        op = geometry.conv(call, weights.codes, weights.quantization.zero_points, bias)
        return layers.requantized(call, op, x, scales, target)

    return replace(_as_written(call, geometry, x, w), fidelity="inexact", shortcut=call.context.fusion([x], fuse))


def _as_written(call: Call, geometry: _Geometry, x: Coded | None, w: Coded | None, bias: Array | None = None) -> Step:
    """A convolution that stays in float, in ONNX Runtime's order or else from the exact integer sum.

    A `bias` in steps of that sum replaces the file's.
    """
    if (
        x
        and x.is_activation
        and w
        and not (call.context.rules.floats == "mlas" and call.context.profile.family == "onnx")
    ):
        scales = x.scale * geometry.for_each_channel(w.quantization.scales)
        bias = layers.whole_bias(call, scales, geometry.channels) if bias is None else bias
        op = geometry.conv(call, w.codes, w.quantization.zero_points, 0 if bias is None else bias)
        sums = Step(replace(op, input_zero_point=x.zero_point), [x.codes], "inexact")
        y = replace(scaled_sums(call, sums, scales, axis=1), fidelity="inexact")
    else:
        weights = call.context.builder.value(call.emit(w)) if w else call.value(1)
        y = _in_float(call, geometry, call.emit(x) if x and x.is_activation and w else call.real(), weights)
        if bias is not None and x and w:
            scales = x.scale * geometry.for_each_channel(w.quantization.scales)
            return call.map(elementwise.add, y, along(bias.astype(FLOAT32) * scales, 1, geometry.window.rank + 2))
    if bias is not None or not call.has(layers.BIAS):
        return y
    by_channel = Reshape((geometry.channels, *[1] * geometry.window.rank))
    return call.map(elementwise.add, y, Step(by_channel, [call.real(layers.BIAS)]))


def _in_float(call: Call, geometry: _Geometry, x: Tensor, weights: Array) -> Step:
    dtype, window = floats.product_type(call, x.dtype), geometry.window
    filters = geometry.arranged(weights).astype(dtype, copy=False)
    positions = math.prod(x.shape[2:] if geometry.transposed else window.output_size(x.shape[2:]))
    rows = geometry.channels // geometry.groups * (window.taps if geometry.transposed else 1)
    order = floats.product_order(dtype, rows, filters[0].size, positions)
    op = (TransposedConv if geometry.transposed else Conv).of_floats(filters, order, window, geometry.groups, False)
    return floats.as_type(call, Step(op, [floats.in_type(call, x, dtype)], "inexact"), dtype, x.dtype)
