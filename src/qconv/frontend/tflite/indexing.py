"""Operators that pick values by position."""

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.types import INT64, Array
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.compositions.indexing import gather_positions
from qconv.frontend.tflite.step import Step, axis_index, lowers
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape, Slice
from qconv.graph.tensor import Shape, Tensor


def finish_picking(step: Step, x: Tensor, picks: dict[int, Array]) -> None:
    """`x` at these indices of each axis."""
    moved = [axis for axis, pick in picks.items() if len(pick) != x.shape[axis] or (np.diff(pick) != 1).any()]
    for axis in moved[:-1]:
        x = step.inner(Gather(axis), x, step.constant(picks[axis], INT64))
    if moved:
        step.finish(Gather(moved[-1]), x, step.constant(picks[moved[-1]], INT64))
    else:
        step.finish(Reshape(x.shape), x)


@lowers("SLICE", inputs=3, constants=(1, 2))
def _slice(step: Step) -> None:
    shape = step.x.shape
    starts, sizes = step.integers(1, len(shape)), step.integers(2, len(shape))
    if min(sizes, default=0) < -1:
        raise InvalidValueError(f"size: expected -1 or more, got {sizes}")
    axes = zip(starts, sizes, shape, strict=True)
    step.finish(Slice(tuple(range(start, full if size == -1 else start + size) for start, size, full in axes)), step.x)


@lowers("STRIDED_SLICE", inputs=4, constants=(1, 2, 3))
def _strided_slice(step: Step) -> None:
    x, starts = step.x, step.integers(1)
    step.builder.limits.check("rank", len(starts), "number of slices")
    stops, strides = step.integers(2, len(starts)), step.integers(3, len(starts))
    from_start, to_end, ellipsis, new_axis, shrinks = (
        [step.option(f"{name}_mask") >> index & 1 for index in range(len(starts))]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    unnamed = len(x.shape) - sum(not (a or b) for a, b in zip(ellipsis, new_axis, strict=True))
    if unnamed < 0 or sum(ellipsis) > 1 or 0 in strides:
        raise InvalidValueError(f"expected slices that fit shape {x.shape}, got {starts}, {stops}, {strides}")
    step.uses("implied axes", any(ellipsis + new_axis))
    step.uses("offset", step.option("offset"))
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
            if step.option("offset"):
                stop += whole[first::stride].start
            ranges.append(whole[first : None if to_end[index] else stop : stride])
            shape.append(len(ranges[-1]))
    rest = x.shape[len(ranges) :]
    op, result = Slice((*ranges, *map(range, rest))), (*shape, *rest)
    if op.result(x)[0] == result:
        step.finish(op, x)
    else:
        step.finish(Reshape(result), step.inner(op, x))


@lowers("GATHER", inputs=2)
def _gather(step: Step) -> None:
    if step.option("batch_dims"):
        raise UnsupportedError(f"batch_dims: expected 0, got {step.option('batch_dims')}")
    step.finish(Gather(axis_index(step.option("axis"), len(step.x.shape))), step.x, step.input(1))


@lowers("GATHER_ND", inputs=2)
def _gather_nd(step: Step) -> None:
    step.finish(*gather_positions(step.inner, step.x, step.input(1)))


@lowers("MIRROR_PAD", inputs=2, constants=(1,))
def _mirror_pad(step: Step) -> None:
    shape, mode = step.x.shape, step.option("mode", "reflect")
    amounts = np.reshape(step.integers(1, 2 * len(shape)), (-1, 2))
    if mode not in ("reflect", "symmetric") or any(
        min(pair) < 0 or max(pair) > size - (mode == "reflect") for pair, size in zip(amounts, shape, strict=True)
    ):
        raise InvalidValueError(f"expected pads that mirror shape {shape}, got {mode!r} with {amounts.tolist()}")
    step.expect_output(tuple(size + int(sum(pair)) for size, pair in zip(shape, amounts, strict=True)), step.x.dtype)
    padded = [axis for axis, pair in enumerate(amounts) if pair.any()]
    finish_picking(step, step.x, {axis: np.pad(np.arange(shape[axis]), amounts[axis], mode) for axis in padded})


@lowers("REVERSE_V2", inputs=2, constants=(1,))
def _reverse(step: Step) -> None:
    shape = step.x.shape
    axes = {axis_index(axis, len(shape)) for axis in step.integers(1)}
    step.finish(Slice(tuple(range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(shape))), step.x)


@lowers("TILE", inputs=2, constants=(1,))
def _tile(step: Step) -> None:
    counts = step.integers(1, len(step.x.shape))
    _finish_repeating(step, step.x, tuple(size * count for size, count in zip(step.x.shape, counts, strict=True)))


@lowers("BROADCAST_TO", inputs=2, constants=(1,))
@lowers("FILL", inputs=2, constants=(0,))
def _broadcast(step: Step) -> None:
    fills = step.node.kind == "FILL"
    x, shape = step.input(int(fills)), tuple(step.integers(int(not fills)))
    step.expect_output(shape, x.dtype)
    aligned = (1,) * (len(shape) - len(x.shape)) + x.shape
    if len(aligned) != len(shape) or any(size not in (1, full) for size, full in zip(aligned, shape, strict=True)):
        raise InvalidValueError(f"{x.name!r}: cannot broadcast {x.shape} to {shape}")
    step.finish(Map(elementwise.expand, shape=shape), x)


def _finish_repeating(step: Step, x: Tensor, shape: Shape) -> None:
    step.expect_output(shape, x.dtype)
    grown = [axis for axis, size in enumerate(x.shape) if shape[axis] != size]
    step.builder.limits.check_tensor(step.y.name, (max(shape, default=0),), INT64.itemsize)
    finish_picking(step, x, {axis: np.arange(shape[axis]) % x.shape[axis] for axis in grown})
