"""Operators that reshape, join, split and pad."""

import math
from itertools import accumulate

import numpy as np

from qconv.arithmetic.expr import expect, saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import INT32, INT64, UINT8
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.tflite.step import Step, axis_index, lowers, quantization_of, same_quantization
from qconv.frontend.tflite.tables import all_values
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from qconv.graph.quantized import tabulated
from qconv.graph.tensor import Shape, Tensor


@lowers("RESHAPE", constants=(1,))
def _reshape(step: Step) -> None:
    given = step.optional(1)
    if given is not None and len(given.shape) == 1 and given.dtype in (INT32, INT64):
        sizes = step.integers(1)
    else:
        # Old converters wrote [0] for a scalar, and some files state the shape only on the output.
        stated = step.option("new_shape", ()) or [-1 if size is None else size for size in step.y.shape or ()]
        sizes = [] if stated == (0,) else list(stated)
    step.builder.limits.check("rank", len(sizes), "rank of the new shape")
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = step.x.size // known
    step.finish(Reshape(tuple(sizes)), step.x)


@lowers("SQUEEZE")
def _squeeze(step: Step) -> None:
    shape = step.x.shape
    axes = {axis_index(axis, len(shape)) for axis in step.option("squeeze_dims", ())}
    kept = (size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))
    step.finish(Reshape(tuple(kept)), step.x)


def _expanded(shape: Shape, axis: int) -> Reshape:
    axis = axis_index(axis, len(shape) + 1)
    return Reshape((*shape[:axis], 1, *shape[axis:]))


@lowers("EXPAND_DIMS", inputs=2, constants=(1,))
def _expand_dims(step: Step) -> None:
    step.finish(_expanded(step.x.shape, step.integers(1, 1)[0]), step.x)


@lowers("TRANSPOSE", inputs=2, constants=(1,))
def _transpose(step: Step) -> None:
    rank = len(step.x.shape)
    step.finish(Transpose(tuple(axis_index(axis, rank) for axis in step.integers(1, rank))), step.x)


@lowers("SHAPE", unread=(0,))
def _shape(step: Step) -> None:
    sizes = step.constant(step.x.shape, INT64 if step.y.dtype == INT64 else INT32)
    step.finish(Reshape(sizes.shape), sizes)


@lowers("CONCATENATION")
def _concatenation(step: Step) -> None:
    if step.activation != "none":
        raise UnsupportedError(f"fused activation: expected none, got {step.activation!r}")
    parts = [_on_output_scale(step, x) for x in step.inputs()]
    step.finish(Concat(axis_index(step.option("axis"), len(step.x.shape))), *parts)


def _on_output_scale(step: Step, x: Tensor) -> Tensor:
    if x.quantization is None or step.y.quantization is None or x.dtype.itemsize > 2 or same_quantization(x, step.y):
        return x
    if x.dtype != UINT8:  # only LiteRT's uint8 kernel rescales
        step.fidelity = "borrowed"
    part, y = quantization_of(x), quantization_of(step.y)
    ratio = np.float32(part.scale) * (np.float32(1) / np.float32(y.scale))
    steps = all_values(x.dtype).astype(np.float32) * ratio + np.float32(-part.zero_point) * ratio
    table = saturate(round_float(steps, step.rules.concatenation_rounding) + y.zero_point, x.dtype)
    return step.inner(Map(tabulated, table=table), x, quantization=y)


@lowers("PACK")
def _pack(step: Step) -> None:
    axis = axis_index(step.option("axis"), len(step.x.shape) + 1)
    step.finish(Concat(axis), *(step.inner(_expanded(x.shape, axis), x) for x in step.inputs()))


def _part(x: Tensor, axis: int, start: int, stop: int) -> Slice:
    return Slice(tuple(range(start, stop) if index == axis else range(size) for index, size in enumerate(x.shape)))


def _expect_total(x: Tensor, axis: int, sizes: list[int]) -> None:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise InvalidValueError(f"{x.name!r}: cannot split axis {axis} of shape {x.shape} into parts of {sizes}")


def _finish_parts(step: Step, x: Tensor, axis: int, sizes: list[int]) -> None:
    _expect_total(x, axis, sizes)
    for index, (size, stop) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        step.finish(_part(x, axis, stop - size, stop), x, output=index)


@lowers("SPLIT", inputs=2, constants=(0,))
def _split(step: Step) -> None:
    x, count = step.input(1), len(step.node.outputs)
    axis = axis_index(step.integers(0, 1)[0], len(x.shape))
    _finish_parts(step, x, axis, [x.shape[axis] // count] * count)


@lowers("SPLIT_V", inputs=3, constants=(1, 2))
def _split_by_sizes(step: Step) -> None:
    axis, sizes = axis_index(step.integers(2, 1)[0], len(step.x.shape)), step.integers(1, len(step.node.outputs))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = step.x.shape[axis] - sum(sizes) - 1
    _finish_parts(step, step.x, axis, sizes)


@lowers("UNPACK")
def _unpack(step: Step) -> None:
    x, count = step.x, len(step.node.outputs)
    axis = axis_index(step.option("axis"), len(x.shape))
    _expect_total(x, axis, [1] * count)
    for index in range(count):
        part = step.inner(_part(x, axis, index, index + 1), x)
        step.finish(Reshape(x.shape[:axis] + x.shape[axis + 1 :]), part, output=index)


def _padding(step: Step, before: list[int], after: list[int]) -> Pad:
    return Pad(tuple(before), tuple(after), step.y.quantization.zero_point if step.y.quantization else 0)


@lowers("PAD", "PADV2", inputs=2, constants=(1, 2))
def _pad(step: Step) -> None:
    amounts = step.integers(1, 2 * len(step.x.shape))
    op = _padding(step, amounts[::2], amounts[1::2])
    if (fill := step.optional(2)) is not None:
        expect(fill, (step.x.dtype,))
        if fill.size != 1:
            raise InvalidValueError(f"{fill.name!r}: expected one value to pad with, got shape {fill.shape}")
        op = Pad(op.before, op.after, step.builder.value(fill).item())
    step.finish(op, step.x)


def _shuffled(step: Step, x: Tensor, split: Shape, order: Shape) -> Tensor:
    return step.inner(Transpose(order), step.inner(Reshape(split), x))


@lowers("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _shuffle_depth(step: Step) -> None:
    step.expect_rank(step.x, 4)
    batch, height, width, depth = step.x.shape
    if (block := step.option("block_size")) < 1:
        raise InvalidValueError(f"block size: expected 1 or more, got {block}")
    if step.node.kind == "DEPTH_TO_SPACE":
        split = (batch, height, width, block, block, depth // block**2)
        joined = (batch, height * block, width * block, depth // block**2)
    else:
        split = (batch, height // block, block, width // block, block, depth)
        joined = (batch, height // block, width // block, depth * block**2)
    step.finish(Reshape(joined), _shuffled(step, step.x, split, (0, 1, 3, 2, 4, 5)))


@lowers("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", inputs=3, constants=(1, 2))
def _shuffle_batch(step: Step) -> None:
    x = step.x
    step.expect_rank(x, 3, 4)
    rank = len(x.shape) - 2
    blocks, margins = step.integers(1, rank), step.integers(2, 2 * rank)
    if min(blocks) < 1 or min(margins) < 0:
        raise InvalidValueError(f"expected positive blocks and no negative margin, got {blocks} and {margins}")
    before, after = [0, *margins[::2], 0], [0, *margins[1::2], 0]
    # From (batch, rows, row in block, columns, column in block, channel) to the places in a block first.
    order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2))
    if step.node.kind == "SPACE_TO_BATCH_ND":
        step.uses("padding", any(margins))
        x = step.inner(_padding(step, before, after), x)
        counts = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
        split = (x.shape[0], *(size for pair in zip(counts, blocks, strict=True) for size in pair), x.shape[-1])
        step.finish(Reshape((x.shape[0] * math.prod(blocks), *counts, x.shape[-1])), _shuffled(step, x, split, order))
        return
    batch = x.shape[0] // math.prod(blocks)
    whole = (batch, *(size * block for size, block in zip(x.shape[1:-1], blocks, strict=True)), x.shape[-1])
    x = step.inner(
        Reshape(whole), _shuffled(step, x, (*blocks, batch, *x.shape[1:]), tuple(np.argsort(order).tolist()))
    )
    step.finish(Slice(tuple(range(a, size - b) for a, size, b in zip(before, whole, after, strict=True))), x)
