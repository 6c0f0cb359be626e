"""Maximum and average pooling."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.pooling import rescaled_sum
from qconv.frontend.onnx import floats
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.movement import rearranged
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers, required
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.frontend.onnx.windows import cropped, sliding_window, with_ceiling
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Pool
from qconv.graph.quantized import float_average
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Shape
from qconv.graph.window import Window

_TAPS_ON_ANY_IMAGE = 4096


def _channels_last(node: OnnxNode) -> bool:
    return node.kind == "NhwcMaxPool" or node.flag("channels_last")


def _image(node: OnnxNode, shape: Shape) -> Shape:
    if len(shape) < 3 or 0 in shape[1:]:
        raise InvalidValueError(f"expected an image with channels and one to three spatial axes, got shape {shape}")
    return split_layout(shape, len(shape) - 2, _channels_last(node))[1]


def _windows(node: OnnxNode, shape: Shape) -> tuple[Window, Window]:
    """The window with the file's padding, and with what `ceil_mode` adds to it."""
    image = _image(node, shape)
    if "Global" in node.kind:
        return Window.of(image), Window.of(image)
    window = sliding_window(node, required("attribute kernel_shape", node.attribute_list("kernel_shape")), image)
    if any(max(pads) >= span for *pads, span in zip(window.before, window.after, window.spans, strict=True)):
        raise InvalidValueError(
            f"pads: expected less than the kernel {window.spans}, got {window.before + window.after}"
        )
    # No tensor grows with a pool's kernel, so no size limit would stop one that takes hours to visit padding.
    if window.taps > max(_TAPS_ON_ANY_IMAGE, math.prod(2 * size for size in image)):
        raise InvalidValueError(f"kernel: expected one in proportion to the image {image}, got {window.kernel}")
    node.builder.limits.check_tensor("window", window.padded_size(image), 8)
    # In the standard, automatic padding decides the output's size alone.
    rounds_up = node.flag("ceil_mode") and (
        node.rules.floats == "mlas" or node.attribute("auto_pad", str, "") != "VALID"
    )
    return window, with_ceiling(window, image) if rounds_up else window


def _indices(node: SourceNode) -> str | None:
    return "indices" if any(node.outputs[1:]) else None


@lowers("MaxPool", "GlobalMaxPool", MICROSOFT + "NhwcMaxPool", refusal=_indices)
def _max_pool(node: OnnxNode) -> Outcome:
    x, channels_last = node.input(), _channels_last(node)
    window = _windows(node, x.shape)[1]
    op = Pool(function="max", window=window.without_crops(), channels_last=channels_last)
    return rearranged(node, op, cropped(node, x, window, channels_last))


def _integer_average(node: OnnxNode, x: Quantized, encoding: Encoding) -> Pending:
    shape, channels_last = x.codes.shape, _channels_last(node)
    stated, window = _windows(node, shape)
    if stated.kernel == _image(node, shape) and not any(stated.before + stated.after):
        multiplier = x.scale / (encoding.scale * np.float32(window.taps))
        requantizer = Requantizer.of(node.rules.global_average, multiplier, encoding.zero_point, encoding.dtype)
        axes = tuple(range(1, len(shape) - 1) if channels_last else range(2, len(shape)))
        return Pending(rescaled_sum(axes, True, x.zero_point, requantizer), [x.codes])
    taps = window.taps if node.flag("count_include_pad") else None
    finish = Map(float_average, output=encoding.quantization, dtype=x.codes.dtype, taps=taps)
    op = Pool(
        function="sum", window=window.without_crops(), channels_last=channels_last, terms=x.dequantize, finish=finish
    )
    return Pending(op, [cropped(node, x.codes, window, channels_last)])


@lowers(MICROSOFT + "QLinearAveragePool", MICROSOFT + "QLinearGlobalAveragePool", inputs=(4, 5), constants=(1, 2, 3, 4))
def _qlinear_average_pool(node: OnnxNode) -> Outcome:
    x = node.operand(0)
    encoding = Encoding(node.quantization(3, x.codes.dtype), x.codes.dtype)
    y = _integer_average(node, x, encoding)
    return replace(y, fidelity=node.microsoft_fidelity, quantization=encoding.quantization)


def _tap_counts(window: Window, image: Shape, counted: Window) -> Array:
    """How many taps lie inside the image or the padding of `counted`, at each position."""
    counts = []
    for axis, positions in enumerate(window.output_size(image)):
        starts = np.arange(positions) * window.strides[axis] - window.before[axis]
        edges = np.array([[-counted.before[axis]], [image[axis] + counted.after[axis]]])
        first, end = np.clip(-((starts - edges) // window.dilations[axis]), 0, window.kernel[axis])
        counts.append(end - first)
    return reduce(np.multiply.outer, counts)


@lowers("AveragePool", "GlobalAveragePool")
def _average_pool(node: OnnxNode) -> Outcome:
    x, mlas = node.real(), node.rules.floats == "mlas"
    stated, window = _windows(node, x.shape)
    x, stated, window = cropped(node, x, window, False), stated.without_crops(), window.without_crops()
    # onnx.reference also takes what `ceil_mode` adds for padding.
    counted = (stated if mlas else window) if node.flag("count_include_pad") else Window.of(window.kernel)
    counts = _tap_counts(window, x.shape[2:], counted).astype(x.dtype)
    return node.map(elementwise.divide, floats.window_sums(node, x, window), counts, fidelity="inexact")
