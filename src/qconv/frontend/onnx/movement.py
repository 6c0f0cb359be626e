"""Operators that move values. Quantization commutes with them, so they run on bytes wherever there are any."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.types import FLOAT32
from qconv.errors import InvalidValueError
from qconv.frontend.onnx.call import MANY, MICROSOFT, Call, operator, positive_axes, required
from qconv.frontend.onnx.context import Coded, Step, Target, Value
from qconv.graph.ops.base import Op
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Reshape, Slice, Transpose
from qconv.graph.tensor import Shape, Tensor


def held(call: Call) -> Tensor | Coded:
    """The first input, as integers if that is where it came from."""
    coded = call.coded()
    return coded if coded and coded.quantization.per_tensor and 0 < coded.scale < np.inf else call.input()


def shape_of(x: Tensor | Coded) -> Shape:
    return x.codes.shape if isinstance(x, Coded) else x.shape


def moved(call: Call, op: Op, x: Value, *others: Tensor, grouped: bool = False) -> Step | Coded:
    """`op` applied to `x`. With `grouped`, the runtime's optimizer moves quantization across it, too."""
    if isinstance(x, Coded):
        step = Step(op, [x.codes, *others], quantization=x.quantization)
        return Coded(call.emit(step), x.quantization, grouped and x.grouped, replace(step, origin=call.node))
    tensor = call.emit(x)

    def shortcut(target: Target, in_group: bool) -> Step:
        return Step(op, [call.context.quantized(tensor, target, grouped and in_group), *others])

    quantization = tensor.quantization if tensor.quantization and tensor.quantization.per_tensor else None
    return Step(op, [tensor, *others], None, quantization, shortcut if tensor.dtype == FLOAT32 else None)


def _reshaped(call: Call, shape: Sequence[int], grouped: bool = True) -> Value:
    return moved(call, Reshape(tuple(shape)), held(call), grouped=grouped)


@operator("Identity")
@operator("Dropout", inputs=(1, 3))
def _identity(call: Call) -> Value:
    if call.has(2) and call.scalar(2):
        raise InvalidValueError("expected inference, got training_mode")
    return _reshaped(call, shape_of(held(call)))


@operator("Reshape", inputs=2)
def _reshape(call: Call) -> Value:
    old, shape = shape_of(held(call)), required("shape", call.indices(1))
    call.context.builder.limits.check("rank", len(shape), "rank")
    if not call.flag("allowzero"):
        shape = [old[axis] if size == 0 and axis < len(old) else size for axis, size in enumerate(shape)]
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0 and math.prod(old) % rest == 0:
        shape[shape.index(-1)] = math.prod(old) // rest
    return _reshaped(call, shape)


@operator("Flatten")
def _flatten(call: Call) -> Value:
    shape = shape_of(held(call))
    axis = len(shape) if call.attribute("axis", int, 1) == len(shape) else call.axis(len(shape), 1)
    return _reshaped(call, (math.prod(shape[:axis]), math.prod(shape[axis:])), grouped=False)


@operator("Squeeze", inputs=(1, 2))
def _squeeze(call: Call) -> Value:
    shape = shape_of(held(call))
    axes = positive_axes(call.indices(1, "axes") or [axis for axis, size in enumerate(shape) if size == 1], len(shape))
    return _reshaped(call, [size for axis, size in enumerate(shape) if axis not in axes])


@operator("Unsqueeze", inputs=(1, 2))
def _unsqueeze(call: Call) -> Value:
    shape, axes = list(shape_of(held(call))), required("axes", call.indices(1, "axes"))
    for axis in sorted(positive_axes(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return _reshaped(call, shape)


@operator("Transpose")
def _transpose(call: Call) -> Value:
    x = call.coded() or call.input()
    op = Transpose(tuple(call.integers("perm") or reversed(range(len(shape_of(x))))))
    if isinstance(x, Coded) and not x.quantization.per_tensor:
        codes = call.emit(Step(op, [x.codes]))
        # The runtime follows scales for each channel only across an order that the file spells out.
        grouped = x.grouped and "perm" in call.node.attributes
        return Coded(codes, replace(x.quantization, axis=op.order.index(x.quantization.axis)), grouped)
    return moved(call, op, x, grouped=True)


def _sliced(shape: Shape, kept: dict[int, range]) -> Slice:
    return Slice(tuple(kept.get(axis, range(size)) for axis, size in enumerate(shape)))


@operator("Slice", inputs=(3, 5))
def _slice(call: Call) -> Value:
    shape = shape_of(x := held(call))
    starts, ends = required("starts", call.indices(1)), required("ends", call.indices(2))
    axes = positive_axes(call.indices(3) or range(len(starts)), len(shape))
    steps = call.indices(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise InvalidValueError(f"expected a start, an end and a step other than 0 for each of the axes {list(axes)}")
    kept = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX keeps index 0 when a backward slice starts before it.
        found = range(shape[axis])[max(start, -shape[axis]) : end : step]
        kept[axis] = found if len(found) > 1 else range(found[0], found[0] + 1) if found else range(0)
    return moved(call, _sliced(shape, kept), x, grouped=True)


@operator("Split", inputs=(1, 2))
def _split(call: Call) -> list[Value]:
    shape, count = shape_of(x := held(call)), len(call.node.outputs)
    size = shape[axis := call.axis(len(shape), 0)]
    sizes = call.indices(1, "split") or [chunk := -(-size // count)] * (count - 1) + [size - chunk * (count - 1)]
    if len(sizes) != count or sum(sizes) != size or min(sizes) < 0:
        raise InvalidValueError(f"split: expected {count} sizes that total {size}, got {sizes}")
    parts = (range(end - part, end) for part, end in zip(sizes, accumulate(sizes), strict=True))
    return [moved(call, _sliced(shape, {axis: part}), x) for part in parts]


def _joined(call: Call, parts: Sequence[Tensor], target: Target) -> Step:
    codes = [call.context.quantized(part, target, grouped=False) for part in parts]
    return Step(Concat(call.axis(len(parts[0].shape))), codes, quantization=target.quantization)


@operator("Concat", inputs=(1, MANY))
def _concat(call: Call) -> Value:
    parts = call.inputs()
    step = Step(Concat(call.axis(len(parts[0].shape))), parts)
    if parts[0].dtype != FLOAT32:
        return step
    coded = [x for index in range(len(parts)) if (x := call.coded(index)) and x.is_activation]
    if len(coded) == len(parts) and len({(x.codes.dtype, x.scale, x.zero_point) for x in coded}) == 1:
        joined = Step(step.op, [x.codes for x in coded], quantization=coded[0].quantization, origin=call.node)
        return Coded(call.emit(joined), coded[0].quantization, False, joined)
    return replace(step, shortcut=lambda target, _: _joined(call, parts, target))


@operator(MICROSOFT + "QLinearConcat", inputs=(5, MANY))
def _qlinear_concat(call: Call) -> Value:
    parts = [call.operand(index) for index in range(2, len(call.node.inputs), 3)]
    step = _joined(call, [call.emit(part) for part in parts], call.target(0, parts[0].codes.dtype))
    return replace(step, fidelity=call.microsoft_fidelity)


def _sizes(call: Call) -> Shape:
    sizes = tuple(required("shape", call.indices(1)))
    call.context.builder.limits.check_tensor(call.node.name, sizes, 1)
    return sizes


@operator("Expand", inputs=2)
def _expand(call: Call) -> Value:
    return moved(call, Map(elementwise.expand, shape=_sizes(call)), held(call))


@operator("Tile", inputs=2)
def _tile(call: Call) -> Value:
    shape, repeats = shape_of(x := held(call)), _sizes(call)
    if len(repeats) != len(shape):
        raise InvalidValueError(f"repeats: expected {len(shape)} values, got {list(repeats)}")
    y: Value = x
    for axis, (size, count) in enumerate(zip(shape, repeats, strict=True)):
        call.context.builder.limits.check_tensor(call.node.name, (size, count), 8)
        if count != 1:
            y = moved(call, Gather(axis), y, call.emit(np.tile(np.arange(size), count)))
    return y


@operator("DepthToSpace", "SpaceToDepth")
def _rearrange_blocks(call: Call) -> Value:
    shape, block = shape_of(x := held(call)), call.attribute("blocksize", int)
    if len(shape) != 4 or block < 1:
        raise InvalidValueError(f"expected an image and a positive blocksize, got shape {shape} and {block}")
    batch, channels, height, width = shape
    blocks_first = call.choice("mode", "DCR", "CRD") == "DCR"
    if call.kind == "SpaceToDepth":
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
    return moved(call, Reshape(joined), moved(call, Transpose(order), moved(call, Reshape(split), x)))
