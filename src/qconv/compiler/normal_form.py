"""Rewrites a convolution as the simplest ordinary ones in three dimensions that compute it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from qconv.arithmetic.expr import Expr
from qconv.arithmetic.types import BYTE_TYPES, INT8
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.window import Window
from qconv.kernels.convolution import Convolution
from qconv.kernels.images import in_three_dimensions
from qconv.kernels.views import View

_FEW_PIXELS = 64


def convolutions_of(op: Conv, views: dict[str, View], after: Expr, zero_point: View | None) -> Iterator[Convolution]:
    """`views` are channels-last."""
    window, images = in_three_dimensions(op.window, views)
    op = replace(op, window=window, weights=op.weights.reshape(op.output_channels, *window.kernel, -1))
    op = _with_positive_multipliers(op) if views["input"].dtype in BYTE_TYPES else op
    for part, part_images in _phases(op, images) if isinstance(op, TransposedConv) else [(op, images)]:
        simplest = _simplified(_without_idle_taps(part, part_images), part_images)
        yield Convolution(*simplest, after, zero_point)


def _with_positive_multipliers(op: Conv) -> Conv:
    """A channel's sum and multiplier may both change sign, and the quick rescales want a positive multiplier."""
    if not (old := op.requantizer) or old.multipliers.min() >= 0:
        return op
    signs = np.where(old.multipliers < 0, -1, 1)
    weights, bias = op.weights * signs.astype(np.int16).reshape(-1, 1, 1, 1, 1), op.bias * signs
    # A sum that wraps would not mirror the other.
    largest = (np.abs(bias.astype(np.float64)).max() + op.weights[0].size * 2.0**15) * 2.0 ** max(old.shifts.max(), 0)
    mirrors = largest < 2**31 and not (op.clipped_pairs or op.accumulator or old.rule.shifts_first or old.real_bias)
    if not mirrors or op.weights.dtype != INT8 or op.weight_zero_points.any() or weights.max() > 127:
        return op
    new = replace(old, real_multipliers=old.real_multipliers * signs, multipliers=np.abs(old.multipliers))
    return replace(op, weights=weights.astype(INT8), bias=bias, requantizer=new)


def _without_idle_taps(op: Conv, images: dict[str, View]) -> Conv:
    """Under a wide dilation the outer taps may see nothing but padding, which a band would still have to hold."""
    if op.clipped_pairs or op.order:  # padding takes part in the pairs, and in the blocks
        return op
    window, kept, before = op.window, [], []
    for axis, (size, outputs) in enumerate(zip(images["input"].shape[1:4], images["output"].shape[1:4], strict=True)):
        dilation, pad, count = window.dilations[axis], window.before[axis], window.kernel[axis]
        first = min(max(-(((outputs - 1) * window.strides[axis] - pad) // dilation), 0), count - 1)
        kept.append(slice(first, max(min(-((-pad - size) // dilation), count), first + 1)))
        before.append(pad - first * dilation)
    weights = op.weights[:, *kept]
    return replace(op, weights=weights, window=replace(window, kernel=weights.shape[1:4], before=tuple(before)))


def _phases(op: Conv, images: dict[str, View]) -> Iterator[tuple[Conv, dict[str, View]]]:
    """Outputs that are a whole stride apart see the same taps, so each such phase is an ordinary convolution."""
    window, (samples, *size, channels) = op.window, images["output"].shape
    axes = list(map(_axis_phases, size, window.kernel, window.strides, window.dilations, window.before))
    if op.order:  # a phase lists its taps from the last
        assert op.order.taps != "columns"
        op = replace(op, order=replace(op.order, taps="backwards" if op.order.taps == "rows" else "rows"))
    if any(len(phases) < min(stride, count) for phases, stride, count in zip(axes, window.strides, size, strict=True)):
        # Only the bias reaches some outputs. All get it first, so that the steps number no more than the taps.
        zeros = op.weight_zero_points.astype(op.weights.dtype).reshape(-1, 1, 1, 1, 1)
        outside = replace(Window.of((1, 1, 1)), before=(0, size[1], 0))
        yield replace(op, window=outside, weights=zeros.repeat(op.weights.shape[-1], axis=-1)), images
    dilations = tuple(map(int.__floordiv__, window.dilations, map(math.gcd, window.strides, window.dilations)))
    for choice in product(*axes):
        phase, taps, before = zip(*choice, strict=True)
        weights = op.weights[np.ix_(range(channels), *taps)]
        part = Window(weights.shape[1:4], (1, 1, 1), dilations, before, (0, 0, 0))
        ranges = [range(samples), *map(range, phase, size, window.strides), range(channels)]
        views = {name: view if name == "input" else view.sliced(ranges) for name, view in images.items()}
        yield replace(op, window=part, weights=weights), views


def _axis_phases(size: int, count: int, stride: int, dilation: int, pad: int) -> list[tuple[int, list[int], int]]:
    """For each phase that a tap reaches: its first output, those taps from the last, and the padding before them."""
    reaching = defaultdict(list)
    for tap in reversed(range(count)):
        reaching[(tap * dilation - pad) % stride].append(tap)
    return [
        (start, taps, (taps[0] * dilation - start - pad) // stride) for start, taps in reaching.items() if start < size
    ]


def _simplified(op: Conv, images: dict[str, View]) -> tuple[Conv, dict[str, View]]:
    window, source, (samples, *size, _) = op.window, images["input"], images["output"].shape
    reach = [(count - 1) * stride + 1 for count, stride in zip(size, window.strides, strict=True)]
    if window.taps == 1 and not any(window.before) and all(map(int.__le__, reach, source.shape[1:4])):
        # A pointwise layer reads only the pixels it needs, and sees them as one column if they are evenly spaced.
        ranges = [range(samples), *map(range, (0, 0, 0), reach, window.strides), range(source.shape[4])]
        op, images = replace(op, window=Window.of((1, 1, 1))), images | {"input": source.sliced(ranges)}
        pixels = math.prod(size)
        lead = (1, 1, samples * pixels, 1) if pixels < _FEW_PIXELS else (samples, 1, pixels, 1)
        columns = {name: flat for name, view in images.items() if (flat := view.reshaped((*lead, view.shape[4])))}
        return op, columns if len(columns) == len(images) else images
    if size[1] == window.kernel[1] == 1 < size[2]:  # one long row divides better as a column
        swapped = ((values[0], values[2], values[1]) for values in vars(window).values())
        op = replace(op, window=Window(*swapped), weights=op.weights.swapaxes(2, 3))
        return op, {name: view.transposed((0, 1, 3, 2, 4)) for name, view in images.items()}
    return op, images
