"""Convolutions in every form."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.types import BYTE_TYPES, Array
from qconv.errors import InvalidValueError
from qconv.frontend.onnx import floats, layers
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers, lowers_rewritten
from qconv.frontend.onnx.passes.graph import TRANSPOSED_CONV
from qconv.frontend.onnx.quantization import scaled_sums
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.frontend.onnx.windows import cropped, sliding_window, transposed_window
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.movement import Reshape
from qconv.graph.tensor import Tensor
from qconv.graph.window import Window


@dataclass(frozen=True)
class _Geometry:
    window: Window
    groups: int
    channels: int
    transposed: bool
    channels_last: bool

    @property
    def padded(self) -> Window:
        """The window on the `cropped` input."""
        return self.window if self.transposed else self.window.without_crops()

    def cropped(self, node: OnnxNode, x: Tensor) -> Tensor:
        return x if self.transposed else cropped(node, x, self.window, self.channels_last)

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

    def conv(self, node: OnnxNode, w: Tensor, zero_points: ArrayLike, bias: ArrayLike = 0) -> Conv:
        zero_points = self.for_each_channel(np.asarray(zero_points))
        return (TransposedConv if self.transposed else Conv)(
            weights=self.arranged(node.builder.value(w)),
            weight_zero_points=layers.per_channel("weight zero points", zero_points, self.channels),
            bias=layers.per_channel("bias", bias, self.channels),
            input_zero_point=0,
            window=self.padded,
            groups=self.groups,
            channels_last=self.channels_last,
            requantizer=None,
        )


def _geometry(node: OnnxNode, x: Tensor, w: Tensor) -> _Geometry:
    if not 3 <= len(w.shape) <= 5 or not w.size:
        raise InvalidValueError(f"{w.name!r}: expected weights of rank 3 to 5 with no empty axis, got shape {w.shape}")
    groups, transposed = node.attribute("group", int, 1), node.kind.endswith("ConvTranspose")
    if groups < 1 or w.shape[0] % groups:
        raise InvalidValueError(f"group: expected a divisor of {w.shape[0]}, got {groups}")
    channels_last = node.kind == "QLinearConv" and node.flag("channels_last")
    _, image, _ = split_layout(x.shape, len(w.shape) - 2, channels_last)
    window = (transposed_window if transposed else sliding_window)(node, w.shape[2:], image)
    return _Geometry(window, groups, w.shape[1] * groups if transposed else w.shape[0], transposed, channels_last)


@lowers("QLinearConv", MICROSOFT + "QLinearConv", inputs=(8, 9), constants=range(1, 9))
@lowers_rewritten(TRANSPOSED_CONV)
def _qlinear_conv(node: OnnxNode) -> Outcome:
    x, w = node.operand(0), node.operand(3, axis=0)
    geometry, encoding = _geometry(node, x.codes, w.codes), node.encoding(6, x.codes.dtype)
    x, bias = replace(x, codes=geometry.cropped(node, x.codes)), layers.stated_bias(node, 8, geometry.channels)
    op = geometry.conv(node, w.codes, w.quantization.zero_points, 0 if isinstance(bias, Tensor) else bias)
    y = layers.requantized(node, op, x, geometry.for_each_channel(w.quantization.scales), encoding)
    if not isinstance(bias, Tensor):
        return y
    assert isinstance(y.op, Conv)
    sums = Pending(replace(y.op, requantizer=None), y.inputs)
    late = layers.with_late_bias(node, sums, bias, y.op.requantizer, channels_last=False)
    return replace(late, quantization=y.quantization)


@lowers("ConvInteger", inputs=(2, 4), constants=(1, 3))
def _conv_integer(node: OnnxNode) -> Outcome:
    x, w = node.input(0), node.input(1)
    expect(x, BYTE_TYPES)
    geometry = _geometry(node, x, w)
    op = geometry.conv(node, w, layers.stated_zero_points(node, 3, w))
    return layers.summed(node, op, geometry.cropped(node, x), node.input(2) if node.has(2) else None)


@lowers("Conv", "ConvTranspose", inputs=(2, 3), constants=(1,))
def _conv(node: OnnxNode) -> Outcome:
    x, stored = node.quantized(0), node.quantized(1)
    w_tensor = stored.codes if stored else node.real(1)
    geometry = _geometry(node, node.real(), w_tensor)
    axes = (
        [0] if not geometry.transposed else [0, 1] if w_tensor.shape[0] == geometry.channels == geometry.groups else [1]
    )
    w = layers.quantized_weights(node, *axes)
    node.builder.lower_mark("inexact")
    bias = None
    if x and x.is_activation and w and not floats.stays_in_float(node):
        # The exact integer sum stands in for an order of additions that is not known.
        scales = x.scale * geometry.for_each_channel(w.quantization.scales)
        bias = layers.whole_bias(node, scales, geometry.channels)
        op = geometry.conv(node, w.codes, w.quantization.zero_points, 0 if bias is None else bias)
        sums = Pending(replace(op, input_zero_point=x.zero_point), [geometry.cropped(node, x.codes)])
        y = scaled_sums(node, sums, scales, axis=1)
    else:
        weights = node.builder.value(node.emit(w)) if w else node.array(1)
        real = geometry.cropped(node, node.emit(x) if x and x.is_activation and w else node.real())
        y = floats.convolution(node, real, geometry.arranged(weights), geometry.padded, geometry.groups)
    if bias is not None or not node.has(layers.BIAS):
        return y
    by_channel = Reshape((geometry.channels, *[1] * geometry.window.rank))
    return node.map(elementwise.add, y, Pending(by_channel, [node.real(layers.BIAS)]))
