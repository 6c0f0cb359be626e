"""Reductions along axes."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import FLOAT32, INT64
from qconv.frontend.onnx.call import Call, operator, positive_axes
from qconv.frontend.onnx.context import Step, Target, Value
from qconv.frontend.onnx.movement import held, moved, shape_of
from qconv.graph.ops.general import ArgMax, Reduce, SumOrder
from qconv.graph.ops.movement import Reshape, Slice
from qconv.graph.ops.onnx_only import FloatMean
from qconv.graph.tensor import Tensor

_TERMS = {"ReduceL1": "absolute", "ReduceL2": "square", "ReduceSumSquare": "square"}


def _axes(call: Call, rank: int) -> tuple[int, ...]:
    axes = call.indices(1, "axes") or (() if call.flag("noop_with_empty_axes") else range(rank))
    return tuple(sorted(positive_axes(axes, rank)))


def _sum_order(call: Call, x: Tensor, axes: tuple[int, ...]) -> SumOrder:
    if call.context.rules.floats == "numpy" or x.dtype != FLOAT32 or not axes:
        return "numpy"
    return "aligned-lanes" if axes == tuple(range(axes[0], len(x.shape))) else "in-order"


@operator("ReduceMax", "ReduceMin", inputs=(1, 2))
def _extreme(call: Call) -> Value:
    x = held(call)
    axes = _axes(call, len(shape_of(x)))
    return moved(call, Reduce("max" if call.kind == "ReduceMax" else "min", axes, call.flag("keepdims", True)), x)


@operator("ReduceProd", inputs=(1, 2))
def _product(call: Call) -> Value:
    x = call.input()
    op = Reduce("prod", _axes(call, len(x.shape)), call.flag("keepdims", True))
    return Step(op, [x], "inexact" if x.dtype.kind == "f" else None)


@operator("ReduceSum", "ReduceMean", *_TERMS, inputs=(1, 2))
def _sum(call: Call) -> Value:
    x = call.input()
    axes = _axes(call, len(x.shape))
    terms = call.numpy(_TERMS[call.kind], x) if call.kind in _TERMS else x
    op = Reduce("sum", axes, call.flag("keepdims", True), _sum_order(call, x, axes))
    sums = call.apply(op, terms, fidelity="inexact" if x.dtype.kind == "f" else None)
    if call.kind != "ReduceMean":
        return call.numpy("sqrt", sums, fidelity=sums.fidelity) if call.kind == "ReduceL2" else sums

    def shortcut(target: Target, _: bool) -> Step | None:
        if not (coded := call.coded()) or not coded.is_activation:
            return None
        mean = FloatMean(sum=op, input=coded.quantization, output=target.quantization, dtype=target.dtype)
        return Step(mean, [coded.codes], "inexact")

    count = math.prod(x.shape[axis] for axis in axes)
    return replace(call.numpy("divide", sums, count), fidelity=sums.fidelity, shortcut=shortcut)


@operator("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> Value:
    x = call.input()
    axis, backwards = call.axis(len(x.shape), 0), call.flag("select_last_index")
    values: Value = x
    if call.kind == "ArgMin":
        values = call.numpy("negative" if x.dtype.kind == "f" else "invert", x)
    if backwards:
        ranges = (range(size)[:: -1 if index == axis else 1] for index, size in enumerate(x.shape))
        values = call.apply(Slice(tuple(ranges)), values)
    found = call.apply(ArgMax(axis, INT64), values)
    if backwards:
        found = call.numpy("subtract", np.array(x.shape[axis] - 1, INT64), found)
    if call.flag("keepdims", True):
        return call.apply(Reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :])), found)
    return found
