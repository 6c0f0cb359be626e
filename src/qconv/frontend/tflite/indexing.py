"""Operators that pick values by position."""

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.types import INT64, Array
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.compositions.indexing import gather_positions
from qconv.frontend.node import positive_axis
from qconv.frontend.tflite.node import TfliteNode, lowers
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape, Slice
from qconv.graph.tensor import Shape, Tensor


def finish_picking(node: TfliteNode, x: Tensor, picks: dict[int, Array]) -> None:
    """`x` at these indices of each axis."""
    moved = [axis for axis, pick in picks.items() if len(pick) != x.shape[axis] or (np.diff(pick) != 1).any()]
    for axis in moved[:-1]:
        x = node.inner(Gather(axis), x, node.constant(picks[axis], INT64))
    if moved:
        node.finish(Gather(moved[-1]), x, node.constant(picks[moved[-1]], INT64))
    else:
        node.finish(Reshape(x.shape), x)


@lowers("SLICE", inputs=3, constants=(1, 2))
def _slice(node: TfliteNode) -> None:
    shape = node.x.shape
    starts, sizes = node.integers(1, len(shape)), node.integers(2, len(shape))
    if min(sizes, default=0) < -1:
        raise InvalidValueError(f"size: expected -1 or more, got {sizes}")
    axes = zip(starts, sizes, shape, strict=True)
    node.finish(Slice(tuple(range(start, full if size == -1 else start + size) for start, size, full in axes)), node.x)


@lowers("STRIDED_SLICE", inputs=4, constants=(1, 2, 3))
def _strided_slice(node: TfliteNode) -> None:
    x, starts = node.x, node.integers(1)
    node.builder.limits.check("rank", len(starts), "number of slices")
    stops, strides = node.integers(2, len(starts)), node.integers(3, len(starts))
    from_start, to_end, ellipsis, new_axis, shrinks = (
        [node.option(f"{name}_mask") >> index & 1 for index in range(len(starts))]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    unnamed = len(x.shape) - sum(not (a or b) for a, b in zip(ellipsis, new_axis, strict=True))
    if unnamed < 0 or sum(ellipsis) > 1 or 0 in strides:
        raise InvalidValueError(f"expected slices that fit shape {x.shape}, got {starts}, {stops}, {strides}")
    node.uses("implied axes", any(ellipsis + new_axis))
    node.uses("offset", node.option("offset"))
    ranges: list[range] = []
    shape: list[int] = []
    for index, (start, stop, stride) in enumerate(zip(starts, stops, strides, strict=True)):
        if ellipsis[index]:
            shape += x.shape[len(ranges) :][:unnamed]
            ranges += map(range, x.shape[len(ranges) :][:unnamed])
        elif new_axis[index]:
            shape.append(1)
        else:
            whole = range(x.shape[len(ranges)])
            first = None if from_start[index] else start
            if shrinks[index]:
                ranges.append(whole[first:][:1])
                continue
            if node.option("offset"):
                stop += whole[first::stride].start
            ranges.append(whole[first : None if to_end[index] else stop : stride])
            shape.append(len(ranges[-1]))
    rest = x.shape[len(ranges) :]
    op, result = Slice((*ranges, *map(range, rest))), (*shape, *rest)
    if op.result(x)[0] == result:
        node.finish(op, x)
    else:
        node.finish(Reshape(result), node.inner(op, x))


@lowers("GATHER", inputs=2)
def _gather(node: TfliteNode) -> None:
    if node.option("batch_dims"):
        raise UnsupportedError(f"batch_dims: expected 0, got {node.option('batch_dims')}")
    node.finish(Gather(positive_axis(node.option("axis"), len(node.x.shape))), node.x, node.input(1))


@lowers("GATHER_ND", inputs=2)
def _gather_nd(node: TfliteNode) -> None:
    node.finish(*gather_positions(node.inner, node.x, node.input(1)))


@lowers("MIRROR_PAD", inputs=2, constants=(1,))
def _mirror_pad(node: TfliteNode) -> None:
    shape, mode = node.x.shape, node.option("mode", "reflect")
    amounts = np.reshape(node.integers(1, 2 * len(shape)), (-1, 2))
    if mode not in ("reflect", "symmetric") or any(
        min(pair) < 0 or max(pair) > size - (mode == "reflect") for pair, size in zip(amounts, shape, strict=True)
    ):
        raise InvalidValueError(f"expected pads that mirror shape {shape}, got {mode!r} with {amounts.tolist()}")
    node.expect_output(tuple(size + int(sum(pair)) for size, pair in zip(shape, amounts, strict=True)), node.x.dtype)
    padded = [axis for axis, pair in enumerate(amounts) if pair.any()]
    finish_picking(node, node.x, {axis: np.pad(np.arange(shape[axis]), amounts[axis], mode) for axis in padded})


@lowers("REVERSE_V2", inputs=2, constants=(1,))
def _reverse(node: TfliteNode) -> None:
    shape = node.x.shape
    axes = {positive_axis(axis, len(shape)) for axis in node.integers(1)}
    node.finish(Slice(tuple(range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(shape))), node.x)


@lowers("TILE", inputs=2, constants=(1,))
def _tile(node: TfliteNode) -> None:
    counts = node.integers(1, len(node.x.shape))
    _finish_repeating(node, node.x, tuple(size * count for size, count in zip(node.x.shape, counts, strict=True)))


@lowers("BROADCAST_TO", inputs=2, constants=(1,))
@lowers("FILL", inputs=2, constants=(0,))
def _broadcast(node: TfliteNode) -> None:
    fills = node.kind == "FILL"
    x, shape = node.input(int(fills)), tuple(node.integers(int(not fills)))
    node.expect_output(shape, x.dtype)
    aligned = (1,) * (len(shape) - len(x.shape)) + x.shape
    if len(aligned) != len(shape) or any(size not in (1, full) for size, full in zip(aligned, shape, strict=True)):
        raise InvalidValueError(f"{x.name!r}: cannot broadcast {x.shape} to {shape}")
    node.finish(Map(elementwise.expand, shape=shape), x)


def _finish_repeating(node: TfliteNode, x: Tensor, shape: Shape) -> None:
    node.expect_output(shape, x.dtype)
    grown = [axis for axis, size in enumerate(x.shape) if shape[axis] != size]
    node.builder.limits.check_tensor(node.y.name, (max(shape, default=0),), INT64.itemsize)
    finish_picking(node, x, {axis: np.arange(shape[axis]) % x.shape[axis] for axis in grown})
