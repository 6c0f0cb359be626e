"""Convolutions in every form."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.indexing import along
from qconv.frontend.onnx import floats, layers
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers
from qconv.frontend.onnx.quantization import scaled_sums
from qconv.frontend.onnx.tensors import Outcome, Pending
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

    def conv(self, node: OnnxNode, w: Tensor, zero_points: ArrayLike, bias: ArrayLike = 0) -> Conv:
        zero_points = self.for_each_channel(np.asarray(zero_points))
        return (TransposedConv if self.transposed else Conv)(
            weights=self.arranged(node.builder.value(w)),
            weight_zero_points=layers.per_channel("weight zero points", zero_points, self.channels),
            bias=layers.per_channel("bias", bias, self.channels),
            input_zero_point=0,
            window=self.window,
            groups=self.groups,
            channels_last=self.channels_last,
            requantizer=None,
        )


def _geometry(node: OnnxNode, x: Tensor, w: Tensor) -> _Geometry:
    if not 3 <= len(w.shape) <= 5 or not w.size:
        raise InvalidValueError(f"{w.name!r}: expected weights of rank 3 to 5 with no empty axis, got shape {w.shape}")
    groups, transposed = node.attribute("group", int, 1), node.kind == "ConvTranspose"
    if groups < 1 or w.shape[0] % groups:
        raise InvalidValueError(f"group: expected a divisor of {w.shape[0]}, got {groups}")
    channels_last = node.kind == "QLinearConv" and node.flag("channels_last")
    _, image, _ = split_layout(x.shape, len(w.shape) - 2, channels_last)
    window = (transposed_window if transposed else sliding_window)(node, w.shape[2:], image)
    return _Geometry(window, groups, w.shape[1] * groups if transposed else w.shape[0], transposed, channels_last)


def _note_layout(node: OnnxNode) -> None:
    """The runtime moves the channels last for an integer convolution, and leaves them there."""
    if node.rules.optimizes and not node.flag("channels_last"):
        node.tensors.channels_last.update(node.origin.outputs, (node.origin.fused_with or node.origin).outputs)


@lowers("QLinearConv", MICROSOFT + "QLinearConv", inputs=(8, 9), constants=range(1, 9))
def _qlinear_conv(node: OnnxNode) -> Outcome:
    x, w = node.operand(0), node.operand(3, axis=0)
    geometry = _geometry(node, x.codes, w.codes)
    op = geometry.conv(node, w.codes, w.quantization.zero_points, layers.stated_bias(node, 8, geometry.channels))
    _note_layout(node)
    return layers.requantized(node, op, x, w.quantization.scales, node.encoding(6, x.codes.dtype))


@lowers("ConvInteger", inputs=(2, 4), constants=(1, 3))
def _conv_integer(node: OnnxNode) -> Outcome:
    x, w = node.input(0), node.input(1)
    expect(x, BYTE_TYPES)
    op = _geometry(node, x, w).conv(node, w, layers.stated_zero_points(node, 3, w))
    return layers.summed(node, op, x, node.input(2) if node.has(2) else None)


@lowers("Conv", "ConvTranspose", inputs=(2, 3), constants=(1,))
def _conv(node: OnnxNode) -> Outcome:
    x, stored = node.quantized(0), node.quantized(1)
    w_tensor = stored.codes if stored else node.real(1)
    geometry = _geometry(node, node.real(), w_tensor)
    axes = (
        [0] if not geometry.transposed else [0, 1] if w_tensor.shape[0] == geometry.channels == geometry.groups else [1]
    )
    w = layers.quantized_weights(node, *axes)
    if x and (encoding := node.fusion(x)) and (codes := _group(node, geometry, x, w, encoding)):
        return node.fused(codes, encoding)
    return replace(_as_written(node, geometry, x, w), fidelity="inexact")


def _group(
    node: OnnxNode, geometry: _Geometry, x: Quantized, w: Quantized | None, encoding: Encoding
) -> Pending | None:
    if not (w := w or layers.weights_quantized_unasked(node)) or not layers.runtime_has_kernel(x, w):
        return None
    scales = geometry.for_each_channel(w.quantization.scales)
    if (bias := layers.group_bias(node, x.scale * scales, geometry.channels, _BIAS_SCALE_TOLERANCE)) is None:
        return None
    known = None if isinstance(bias, Tensor) else bias
    if geometry.transposed and node.profile.family == "onnx":
        # ONNX Runtime has no integer kernel for it, yet it quantizes float weights and biases all the same.
        y = _as_written(node, geometry, x, w, None if node.quantized(layers.BIAS) else known)
        return node.apply(encoding.quantize, replace(y, fidelity="inexact"), fidelity="inexact")
    _note_layout(node)
    op = geometry.conv(node, w.codes, w.quantization.zero_points, 0 if known is None else known)
    y = layers.requantized(node, op, x, scales, encoding)
    if known is not None:
        return y
    assert isinstance(y.op, Conv)
    sums = Pending(replace(y.op, requantizer=None), y.inputs)
    return layers.with_late_bias(node, sums, bias, y.op.requantizer, channels_last=False)


def _as_written(
    node: OnnxNode, geometry: _Geometry, x: Quantized | None, w: Quantized | None, bias: Array | None = None
) -> Pending:
    """A convolution that stays in float, in ONNX Runtime's order or else from the exact integer sum.

    A `bias` in steps of that sum replaces the file's.
    """
    if x and x.is_activation and w and not floats.stays_in_float(node):
        scales = x.scale * geometry.for_each_channel(w.quantization.scales)
        bias = layers.whole_bias(node, scales, geometry.channels) if bias is None else bias
        op = geometry.conv(node, w.codes, w.quantization.zero_points, 0 if bias is None else bias)
        sums = Pending(replace(op, input_zero_point=x.zero_point), [x.codes], "inexact")
        y = replace(scaled_sums(node, sums, scales, axis=1), fidelity="inexact")
    else:
        weights = node.builder.value(node.emit(w)) if w else node.array(1)
        real = node.emit(x) if x and x.is_activation and w else node.real()
        y = floats.convolution(node, real, geometry.arranged(weights), geometry.window, geometry.groups)
        if bias is not None and x and w:
            scales = x.scale * geometry.for_each_channel(w.quantization.scales)
            return node.map(elementwise.add, y, along(bias.astype(FLOAT32) * scales, 1, geometry.window.rank + 2))
    if bias is not None or not node.has(layers.BIAS):
        return y
    by_channel = Reshape((geometry.channels, *[1] * geometry.window.rank))
    return node.map(elementwise.add, y, Pending(by_channel, [node.real(layers.BIAS)]))
