"""Operators that move values. The passes have put them on codes wherever there are any."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from qconv.arithmetic import elementwise
from qconv.errors import InvalidValueError
from qconv.frontend.node import MANY, positive_axes
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers, required
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.base import Op
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Reshape, Slice, Transpose
from qconv.graph.tensor import Shape, Tensor

_LARGEST_INDICES = (2**31 - 1, 2**63 - 1)


def rearranged(node: OnnxNode, op: Op, x: Outcome, *others: Tensor) -> Pending:
    """`op` applied to `x`, which keeps its quantization."""
    x = node.emit(x)
    return Pending(op, [x, *others], None, x.quantization if x.quantization and x.quantization.per_tensor else None)


def _reshaped(node: OnnxNode, shape: Sequence[int]) -> Pending:
    return rearranged(node, Reshape(tuple(shape)), node.input())


@lowers("Identity")
@lowers("Dropout", inputs=(1, 3), constants=(2,))
def _identity(node: OnnxNode) -> Outcome:
    if node.has(2) and node.scalar(2):
        raise InvalidValueError("expected inference, got training_mode")
    return _reshaped(node, node.input().shape)


@lowers("Reshape", inputs=2, constants=(1,))
def _reshape(node: OnnxNode) -> Outcome:
    old, shape = node.input().shape, required("shape", node.listed(1))
    node.builder.limits.check("rank", len(shape), "rank")
    if not node.flag("allowzero"):
        shape = [old[axis] if size == 0 and axis < len(old) else size for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and math.prod(old) % rest == 0:
        shape[shape.index(-1)] = math.prod(old) // rest
    return _reshaped(node, shape)


@lowers("Flatten")
def _flatten(node: OnnxNode) -> Outcome:
    shape = node.input().shape
    axis = len(shape) if node.attribute("axis", int, 1) == len(shape) else node.axis(len(shape), 1)
    return _reshaped(node, (math.prod(shape[:axis]), math.prod(shape[axis:])))


@lowers("Squeeze", inputs=(1, 2), constants=(1,))
def _squeeze(node: OnnxNode) -> Outcome:
    shape = node.input().shape
    axes = positive_axes(node.listed(1, "axes") or [axis for axis, size in enumerate(shape) if size == 1], len(shape))
    return _reshaped(node, [size for axis, size in enumerate(shape) if axis not in axes])


@lowers("Unsqueeze", inputs=(1, 2), constants=(1,))
def _unsqueeze(node: OnnxNode) -> Outcome:
    shape, axes = list(node.input().shape), required("axes", node.listed(1, "axes"))
    for axis in sorted(positive_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return _reshaped(node, shape)


@lowers("Transpose")
def _transpose(node: OnnxNode) -> Outcome:
    x = node.input()
    return rearranged(node, Transpose(tuple(node.attribute_list("perm") or reversed(range(len(x.shape))))), x)


def _sliced(shape: Shape, kept: dict[int, range]) -> Slice:
    return Slice(tuple(kept.get(axis, range(size)) for axis, size in enumerate(shape)))


@lowers("Slice", inputs=(3, 5), constants=(1, 2, 3, 4))
def _slice(node: OnnxNode) -> Outcome:
    shape = (x := node.input()).shape
    starts, ends = required("starts", node.listed(1)), required("ends", node.listed(2))
    axes = positive_axes(node.listed(3) or range(len(starts)), len(shape))
    steps = node.listed(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise InvalidValueError(f"expected a start, an end and a step other than 0 for each of the axes {list(axes)}")
    kept = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if node.is_onnxruntime and step < 0 and end in _LARGEST_INDICES:  # it takes them for "to the end"
            end = -shape[axis] - 1
        # Unlike Python, ONNX keeps index 0 when a backward slice starts before it.
        found = range(shape[axis])[max(start, -shape[axis]) : end : step]
        kept[axis] = found if len(found) > 1 else range(found[0], found[0] + 1) if found else range(0)
    return rearranged(node, _sliced(shape, kept), x)


@lowers("Split", inputs=(1, 2), constants=(1,))
def _split(node: OnnxNode) -> list[Outcome]:
    shape, count = (x := node.input()).shape, len(node.origin.outputs)
    size = shape[axis := node.axis(len(shape), 0)]
    sizes = node.listed(1, "split") or [chunk := -(-size // count)] * (count - 1) + [size - chunk * (count - 1)]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0:
        raise InvalidValueError(f"split: expected {count} sizes that total {size}, got {sizes}")
    parts = (range(end - part, end) for part, end in zip(sizes, accumulate(sizes), strict=True))
    return [rearranged(node, _sliced(shape, {axis: part}), x) for part in parts]


@lowers("Concat", inputs=(1, MANY))
def _concat(node: OnnxNode) -> Outcome:
    parts = node.inputs()
    return Pending(Concat(node.axis(len(parts[0].shape))), parts)


class _ConcatParameters:
    """The positions of a scale and a zero point for the output, and then after each input."""

    def __contains__(self, index: object) -> bool:
        return index not in range(2, MANY, 3)


@lowers(MICROSOFT + "QLinearConcat", inputs=(5, MANY), constants=_ConcatParameters())
def _qlinear_concat(node: OnnxNode) -> Outcome:
    parts = [node.operand(index) for index in range(2, len(node.origin.inputs), 3)]
    encoding = node.encoding(0, parts[0].codes.dtype)
    codes = [node.emit(node.tensors.quantize(node.emit(part), encoding)) for part in parts]
    return Pending(Concat(node.axis(len(codes[0].shape))), codes, node.microsoft_fidelity, encoding.quantization)


def _sizes(node: OnnxNode) -> Shape:
    sizes = tuple(required("shape", node.listed(1)))
    node.builder.limits.check_tensor(node.origin.name, sizes, 1)
    return sizes


@lowers("Expand", inputs=2, constants=(1,))
def _expand(node: OnnxNode) -> Outcome:
    return rearranged(node, Map(elementwise.expand, shape=_sizes(node)), node.input())


@lowers("Tile", inputs=2, constants=(1,))
def _tile(node: OnnxNode) -> Outcome:
    shape, repeats = (x := node.input()).shape, _sizes(node)
    if len(repeats) != len(shape):
        raise InvalidValueError(f"repeats: expected {len(shape)} values, got {list(repeats)}")
    y: Outcome = x
    for axis, (size, count) in enumerate(zip(shape, repeats, strict=True)):
        node.builder.limits.check_tensor(node.origin.name, (size, count), 8)
        if count != 1:
            y = rearranged(node, Gather(axis), y, node.emit(np.tile(np.arange(size), count)))
    return y


@lowers("DepthToSpace", "SpaceToDepth")
def _rearrange_blocks(node: OnnxNode) -> Outcome:
    shape, block = (x := node.input()).shape, node.attribute("blocksize", int)
    if len(shape) != 4 or block < 1:
        raise InvalidValueError(f"expected an image and a positive blocksize, got shape {shape} and {block}")
    batch, channels, height, width = shape
    blocks_first = node.choice("mode", "DCR", "CRD") == "DCR"
    if node.kind == "SpaceToDepth":
        split = (batch, channels, height // block, block, width // block, block)
        order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
        joined = (batch, channels * block**2, height // block, width // block)
    else:
        depth = channels // block**2
        split = (
            (batch, block, block, depth, height, width) if blocks_first else (batch, depth, block, block, height, width)
        )
        order = (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3)
        joined = (batch, depth, height * block, width * block)
    return rearranged(node, Reshape(joined), rearranged(node, Transpose(order), rearranged(node, Reshape(split), x)))
