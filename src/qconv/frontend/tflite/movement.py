"""Operators that reshape, join, split and pad."""

import math
from itertools import accumulate

import numpy as np

from qconv.arithmetic.contraction import multiply_add
from qconv.arithmetic.expr import expect, saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import INT32, INT64, UINT8
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.node import expect_rank, positive_axis
from qconv.frontend.tflite.node import TfliteNode, lowers, quantization_of, same_quantization
from qconv.frontend.tflite.tables import all_values
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from qconv.graph.quantized import tabulated
from qconv.graph.tensor import Shape, Tensor


@lowers("RESHAPE", constants=(1,))
def _reshape(node: TfliteNode) -> None:
    given = node.optional(1)
    if given is not None and len(given.shape) == 1 and given.dtype in (INT32, INT64):
        sizes = node.integers(1)
    else:
        # Old converters wrote [0] for a scalar, and some files state the shape only on the output.
        stated = node.option("new_shape", ()) or [-1 if size is None else size for size in node.y.shape or ()]
        sizes = [] if stated == (0,) else list(stated)
    node.builder.limits.check("rank", len(sizes), "rank of the new shape")
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = node.x.size // known
    node.finish(Reshape(tuple(sizes)), node.x)


@lowers("SQUEEZE")
def _squeeze(node: TfliteNode) -> None:
    shape = node.x.shape
    axes = {positive_axis(axis, len(shape)) for axis in node.option("squeeze_dims", ())}
    kept = (size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1))
    node.finish(Reshape(tuple(kept)), node.x)


def _expanded(shape: Shape, axis: int) -> Reshape:
    axis = positive_axis(axis, len(shape) + 1)
    return Reshape((*shape[:axis], 1, *shape[axis:]))


@lowers("EXPAND_DIMS", inputs=2, constants=(1,))
def _expand_dims(node: TfliteNode) -> None:
    node.finish(_expanded(node.x.shape, node.integers(1, 1)[0]), node.x)


@lowers("TRANSPOSE", inputs=2, constants=(1,))
def _transpose(node: TfliteNode) -> None:
    rank = len(node.x.shape)
    node.finish(Transpose(tuple(positive_axis(axis, rank) for axis in node.integers(1, rank))), node.x)


@lowers("SHAPE", unread=(0,))
def _shape(node: TfliteNode) -> None:
    sizes = node.constant(node.x.shape, INT64 if node.y.dtype == INT64 else INT32)
    node.finish(Reshape(sizes.shape), sizes)


@lowers("CONCATENATION")
def _concatenation(node: TfliteNode) -> None:
    if node.activation != "none":
        raise UnsupportedError(f"fused activation: expected none, got {node.activation!r}")
    parts = [_on_output_scale(node, x) for x in node.inputs()]
    node.finish(Concat(positive_axis(node.option("axis"), len(node.x.shape))), *parts)


def _on_output_scale(node: TfliteNode, x: Tensor) -> Tensor:
    if x.quantization is None or node.y.quantization is None or x.dtype.itemsize > 2 or same_quantization(x, node.y):
        return x
    if x.dtype != UINT8:  # only LiteRT's uint8 kernel rescales
        node.fidelity = "borrowed"
    part, y = quantization_of(x), quantization_of(node.y)
    ratio = np.float32(part.scale) * (np.float32(1) / np.float32(y.scale))
    offset = np.float32(-part.zero_point) * ratio
    steps = multiply_add(all_values(x.dtype).astype(np.float32), ratio, offset, node.rules.fuses_floats)
    table = saturate(round_float(steps, node.rules.concatenation_rounding) + y.zero_point, x.dtype)
    return node.inner(Map(tabulated, table=table), x, quantization=y)


@lowers("PACK")
def _pack(node: TfliteNode) -> None:
    axis = positive_axis(node.option("axis"), len(node.x.shape) + 1)
    node.finish(Concat(axis), *(node.inner(_expanded(x.shape, axis), x) for x in node.inputs()))


def _part(x: Tensor, axis: int, start: int, stop: int) -> Slice:
    return Slice(tuple(range(start, stop) if index == axis else range(size) for index, size in enumerate(x.shape)))


def _expect_total(x: Tensor, axis: int, sizes: list[int]) -> None:
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise InvalidValueError(f"{x.name!r}: cannot split axis {axis} of shape {x.shape} into parts of {sizes}")


def _finish_parts(node: TfliteNode, x: Tensor, axis: int, sizes: list[int]) -> None:
    _expect_total(x, axis, sizes)
    for index, (size, stop) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
        node.finish(_part(x, axis, stop - size, stop), x, output=index)


@lowers("SPLIT", inputs=2, constants=(0,))
def _split(node: TfliteNode) -> None:
    x, count = node.input(1), len(node.origin.outputs)
    axis = positive_axis(node.integers(0, 1)[0], len(x.shape))
    _finish_parts(node, x, axis, [x.shape[axis] // count] * count)


@lowers("SPLIT_V", inputs=3, constants=(1, 2))
def _split_by_sizes(node: TfliteNode) -> None:
    axis, sizes = positive_axis(node.integers(2, 1)[0], len(node.x.shape)), node.integers(1, len(node.origin.outputs))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = node.x.shape[axis] - sum(sizes) - 1
    _finish_parts(node, node.x, axis, sizes)


@lowers("UNPACK")
def _unpack(node: TfliteNode) -> None:
    x, count = node.x, len(node.origin.outputs)
    axis = positive_axis(node.option("axis"), len(x.shape))
    _expect_total(x, axis, [1] * count)
    for index in range(count):
        part = node.inner(_part(x, axis, index, index + 1), x)
        node.finish(Reshape(x.shape[:axis] + x.shape[axis + 1 :]), part, output=index)


def _padding(node: TfliteNode, before: list[int], after: list[int]) -> Pad:
    return Pad(tuple(before), tuple(after), node.y.quantization.zero_point if node.y.quantization else 0)


@lowers("PAD", "PADV2", inputs=2, constants=(1, 2))
def _pad(node: TfliteNode) -> None:
    amounts = node.integers(1, 2 * len(node.x.shape))
    op = _padding(node, amounts[::2], amounts[1::2])
    if (fill := node.optional(2)) is not None:
        expect(fill, (node.x.dtype,))
        op = Pad(op.before, op.after, node.scalar(2).item())
    node.finish(op, node.x)


def _shuffled(node: TfliteNode, x: Tensor, split: Shape, order: Shape) -> Tensor:
    return node.inner(Transpose(order), node.inner(Reshape(split), x))


@lowers("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _shuffle_depth(node: TfliteNode) -> None:
    expect_rank(node.x, 4)
    batch, height, width, depth = node.x.shape
    if (block := node.option("block_size")) < 1:
        raise InvalidValueError(f"block size: expected 1 or more, got {block}")
    if node.kind == "DEPTH_TO_SPACE":
        split = (batch, height, width, block, block, depth // block**2)
        joined = (batch, height * block, width * block, depth // block**2)
    else:
        split = (batch, height // block, block, width // block, block, depth)
        joined = (batch, height // block, width // block, depth * block**2)
    node.finish(Reshape(joined), _shuffled(node, node.x, split, (0, 1, 3, 2, 4, 5)))


@lowers("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", inputs=3, constants=(1, 2))
def _shuffle_batch(node: TfliteNode) -> None:
    x = node.x
    expect_rank(x, 3, 4)
    rank = len(x.shape) - 2
    blocks, margins = node.integers(1, rank), node.integers(2, 2 * rank)
    if min(blocks) < 1 or min(margins) < 0:
        raise InvalidValueError(f"expected positive blocks and no negative margin, got {blocks} and {margins}")
    before, after = [0, *margins[::2], 0], [0, *margins[1::2], 0]
    # From (batch, rows, row in block, columns, column in block, channel) to the places in a block first.
    order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2))
    if node.kind == "SPACE_TO_BATCH_ND":
        node.uses("padding", any(margins))
        x = node.inner(_padding(node, before, after), x)
        counts = [size // block for size, block in zip(x.shape[1:-1], blocks, strict=True)]
        split = (x.shape[0], *(size for pair in zip(counts, blocks, strict=True) for size in pair), x.shape[-1])
        node.finish(Reshape((x.shape[0] * math.prod(blocks), *counts, x.shape[-1])), _shuffled(node, x, split, order))
        return
    batch = x.shape[0] // math.prod(blocks)
    whole = (batch, *(size * block for size, block in zip(x.shape[1:-1], blocks, strict=True)), x.shape[-1])
    x = node.inner(
        Reshape(whole), _shuffled(node, x, (*blocks, batch, *x.shape[1:]), tuple(np.argsort(order).tolist()))
    )
    node.finish(Slice(tuple(range(a, size - b) for a, size, b in zip(before, whole, after, strict=True))), x)
