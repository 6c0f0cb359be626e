"""Reductions along axes."""

import math
from dataclasses import replace

from qconv.arithmetic import elementwise
from qconv.arithmetic.summation import SumOrder
from qconv.arithmetic.types import FLOAT32, INT64
from qconv.frontend.compositions.indexing import arg_extreme
from qconv.frontend.onnx.call import Call, operator, positive_axes
from qconv.frontend.onnx.context import Step, Target, Value
from qconv.frontend.onnx.movement import held, moved, shape_of
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Reduce
from qconv.graph.quantized import quantized_mean
from qconv.graph.tensor import Tensor

_TERMS = {"ReduceL1": elementwise.absolute, "ReduceL2": elementwise.square, "ReduceSumSquare": elementwise.square}


def _axes(call: Call, rank: int) -> tuple[int, ...]:
    axes = call.indices(1, "axes") or (() if call.flag("noop_with_empty_axes") else range(rank))
    return tuple(sorted(positive_axes(axes, rank)))


def _sum_order(call: Call, x: Tensor, axes: tuple[int, ...]) -> SumOrder:
    if call.context.rules.floats == "numpy" or x.dtype != FLOAT32 or not axes:
        return "pairwise"
    return "aligned-lanes" if axes == tuple(range(axes[0], len(x.shape))) else "in-order"


@operator("ReduceMax", "ReduceMin", inputs=(1, 2))
def _extreme(call: Call) -> Value:
    x = held(call)
    axes = _axes(call, len(shape_of(x)))
    return moved(call, Reduce("max" if call.kind == "ReduceMax" else "min", axes, call.flag("keepdims", True)), x)


@operator("ReduceProd", inputs=(1, 2))
def _product(call: Call) -> Value:
    x = call.input()
    op = Reduce("product", _axes(call, len(x.shape)), call.flag("keepdims", True))
    return Step(op, [x], "inexact" if x.dtype.kind == "f" else None)


@operator("ReduceSum", "ReduceMean", *_TERMS, inputs=(1, 2))
def _sum(call: Call) -> Value:
    x = call.input()
    axes = _axes(call, len(x.shape))
    terms = call.map(_TERMS[call.kind], x) if call.kind in _TERMS else x
    op = Reduce("sum", axes, call.flag("keepdims", True), _sum_order(call, x, axes))
    sums = call.apply(op, terms, fidelity="inexact" if x.dtype.kind == "f" else None)
    if call.kind != "ReduceMean":
        return call.map(elementwise.square_root, sums, fidelity=sums.fidelity) if call.kind == "ReduceL2" else sums
    count = math.prod(x.shape[axis] for axis in axes)

    def shortcut(target: Target, _: bool) -> Step | None:
        if not (coded := call.coded()) or not coded.is_activation:
            return None
        finish = Map(quantized_mean, count=count, output=target.quantization, dtype=target.dtype)
        return Step(replace(op, terms=coded.dequantize, finish=finish), [coded.codes], "inexact")

    return replace(call.apply(Map(elementwise.mean, count=count), sums), fidelity=sums.fidelity, shortcut=shortcut)


@operator("ArgMax", "ArgMin")
def _arg_extreme(call: Call) -> Value:
    x = call.input()
    options = call.flag("select_last_index"), call.flag("keepdims", True), INT64
    return call.apply(*arg_extreme(call.inner(), x, call.axis(len(x.shape), 0), call.kind == "ArgMax", *options))
