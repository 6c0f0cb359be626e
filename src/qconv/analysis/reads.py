"""Which values of its inputs one value of a node depends on."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from qconv.analysis.layers import Values
from qconv.graph.lowered import Node
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.indexing import Gather, Suppress, TopK
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.ops.scan import Scan
from qconv.graph.tensor import Shape
from qconv.graph.window import Window

Read: TypeAlias = tuple[str, Shape]
"""A tensor's name, and a position in it."""
MOVES = (Reshape, Slice, Transpose, Concat, Pad, Gather)
"""The last of their reads is the value itself. Padding reads nothing."""


def reads(node: Node, values: Values, index: Shape) -> Iterator[Read]:
    op, first = node.op, node.inputs[0]
    x = values[first]
    if isinstance(op, Map):
        yield from ((name, broadcast_from(values[name].shape, index)) for name in node.inputs)
    elif isinstance(op, Conv):
        yield from ((first, position) for _, position in under_filter(op, x.shape, index) if position is not None)
    elif isinstance(op, MatMul):
        a, b = (broadcast_from(values[name].shape[:-2], index[:-2]) for name in node.inputs)
        for at in range(x.shape[-1]):
            yield from ((first, (*a, index[-2], at)), (node.inputs[1], (*b, at, index[-1])))
    elif isinstance(op, Pool):
        channel = split(index, op.window.rank, op.channels_last)[2]
        taps = _under_window(op.window, x.shape, index, op.channels_last, range(channel, channel + 1))
        yield from ((first, position) for _, position in taps if position is not None)
    elif isinstance(op, Reduce):
        kept = [1 if axis in op.axes else size for axis, size in enumerate(x.shape)]
        yield from _along(first, x.shape, _reshaped(index, values[node.output].shape, tuple(kept)), op.axes)
    elif isinstance(op, TopK):
        yield from _along(first, x.shape, index, (op.axis,))
    elif isinstance(op, Suppress):
        if (box := int(values[node.output][index])) >= 0:
            yield from (*_along(first, x.shape, (index[0], box, 0), (2,)), (node.inputs[1], (*index[:2], box)))
    elif isinstance(op, Scan):
        for name in node.inputs[1 : 1 + op.sequences]:
            yield from ((name, (index[0], *rest)) for rest in np.ndindex(values[name].shape[1:]))
    elif isinstance(op, MOVES):
        yield from _moved_from(node, values, index)


def _moved_from(node: Node, values: Values, index: Shape) -> Iterator[Read]:
    op, first = node.op, node.inputs[0]
    shape = values[first].shape
    if isinstance(op, Reshape):
        yield first, _reshaped(index, op.shape, shape)
    elif isinstance(op, Transpose):
        yield first, tuple(index[op.order.index(axis)] for axis in range(len(shape)))
    elif isinstance(op, Slice):
        yield first, tuple(kept[at] for kept, at in zip(op.ranges, index, strict=True))
    elif isinstance(op, Pad):
        position = tuple(at - before for at, before in zip(index, op.before, strict=True))
        if all(0 <= at < size for at, size in zip(position, shape, strict=True)):
            yield first, position
    elif isinstance(op, Concat):
        at = index[op.axis]
        for name in node.inputs:
            if 0 <= at < values[name].shape[op.axis]:
                yield name, (*index[: op.axis], at, *index[op.axis + 1 :])
            at -= values[name].shape[op.axis]
    elif isinstance(op, Gather):
        picks = values[node.inputs[1]]
        yield node.inputs[1], (place := index[op.axis :][: picks.ndim])
        yield first, (*index[: op.axis], int(picks[place]) % shape[op.axis], *index[op.axis + picks.ndim :])


def broadcast_from(shape: Shape, index: Shape) -> Shape:
    return tuple(min(at, size - 1) for at, size in zip(index[len(index) - len(shape) :], shape, strict=True))


def _reshaped(index: Shape, shape: Shape, other: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(np.ravel_multi_index(index, shape) if index else 0, other)))


def _along(name: str, shape: Shape, index: Shape, axes: tuple[int, ...]) -> Iterator[Read]:
    for places in np.ndindex(*(shape[axis] for axis in axes)):
        varied = dict(zip(axes, places, strict=True))
        yield name, tuple(varied.get(axis, at) for axis, at in enumerate(index))


def split(index: Shape, rank: int, channels_last: bool) -> tuple[Shape, Shape, int]:
    """(batch, place, channel)."""
    if channels_last:
        return index[: -1 - rank], index[-1 - rank : -1], index[-1]
    return index[:1], index[2:], index[1]


def under_filter(op: Conv, shape: Shape, index: Shape) -> Iterator[tuple[Shape, Shape | None]]:
    """Each place in one filter's weights, with the position in the input that it meets, or None in the padding."""
    depth = op.weights.shape[-1]
    first = split(index, op.window.rank, op.channels_last)[2] * op.groups // op.output_channels * depth
    channels = range(first, first + depth)
    return _under_window(op.window, shape, index, op.channels_last, channels, isinstance(op, TransposedConv))


def _under_window(
    window: Window, shape: Shape, index: Shape, channels_last: bool, channels: range, transposed: bool = False
) -> Iterator[tuple[Shape, Shape | None]]:
    batch, place, _ = split(index, window.rank, channels_last)
    size = split(shape, window.rank, channels_last)[1]
    for tap in np.ndindex(window.kernel):
        offsets = [
            t * dilation - before for t, dilation, before in zip(tap, window.dilations, window.before, strict=True)
        ]
        axes = list(zip(place, window.strides, offsets, strict=True))
        spot = tuple((at - offset) // stride if transposed else at * stride + offset for at, stride, offset in axes)
        inside = all(0 <= at < limit for at, limit in zip(spot, size, strict=True))
        if transposed and (not inside or any((at - offset) % stride for at, stride, offset in axes)):
            continue
        for within, channel in enumerate(channels):
            position = (*batch, *spot, channel) if channels_last else (*batch, channel, *spot)
            yield (*tap, within), position if inside else None
