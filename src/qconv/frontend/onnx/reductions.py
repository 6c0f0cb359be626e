"""Reductions along axes."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import Term, cast, clip, where
from qconv.arithmetic.types import FLOAT64, INT64, DType, type_range
from qconv.frontend.compositions.indexing import arg_extreme
from qconv.frontend.node import positive_axes
from qconv.frontend.onnx import floats
from qconv.frontend.onnx.encoding import Quantized
from qconv.frontend.onnx.movement import rearranged
from qconv.frontend.onnx.node import OnnxNode, lowers
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Reduce
from qconv.graph.quantized import quantized_mean

_TERMS = {"ReduceL1": elementwise.absolute, "ReduceL2": elementwise.square, "ReduceSumSquare": elementwise.square}


def _axes(node: OnnxNode, rank: int) -> tuple[int, ...]:
    axes = node.listed(1, "axes") or (() if node.flag("noop_with_empty_axes") else range(rank))
    return tuple(sorted(positive_axes(axes, rank)))


@lowers("ReduceMax", "ReduceMin", inputs=(1, 2), constants=(1,))
def _extreme(node: OnnxNode) -> Outcome:
    x = node.input()
    axes = _axes(node, len(x.shape))
    return rearranged(node, Reduce("max" if node.kind == "ReduceMax" else "min", axes, node.flag("keepdims", True)), x)


def _truncated(x: Term, *, dtype: DType) -> Term:
    low, high = type_range(dtype)
    return where(x >= float(high), high, cast(clip(x, low, np.nextafter(float(high), 0)), dtype))


def _integers_as_floats(lower: Callable[[OnnxNode], Outcome]) -> Callable[[OnnxNode], Outcome]:
    """ONNX Runtime reduces integers in float64, and saturates. NumPy does so for a mean or a root."""

    def converted(node: OnnxNode) -> Outcome:
        if (x := node.input()).dtype.kind not in "iu" or not (
            node.is_onnxruntime or node.kind in ("ReduceMean", "ReduceL2")
        ):
            return lower(node)
        inputs = node.inner(Map(elementwise.convert, dtype=FLOAT64), x).name, *node.origin.inputs[1:]
        y = lower(OnnxNode(replace(node.origin, inputs=inputs), node.tensors))
        return node.apply(Map(_truncated, dtype=x.dtype), y)

    return converted


@lowers("ReduceProd", inputs=(1, 2), constants=(1,))
@_integers_as_floats
def _product(node: OnnxNode) -> Outcome:
    x = node.input()
    op = Reduce("product", _axes(node, len(x.shape)), node.flag("keepdims", True))
    return Pending(op, [x], "inexact" if x.dtype.kind == "f" else None)


@lowers("ReduceSum", "ReduceMean", *_TERMS, inputs=(1, 2), constants=(1,))
@_integers_as_floats
def _sum(node: OnnxNode) -> Outcome:
    x = node.input()
    axes = _axes(node, len(x.shape))
    terms = node.map(_TERMS[node.kind], x) if node.kind in _TERMS else x
    op = Reduce("sum", axes, node.flag("keepdims", True), floats.sum_order(node, x, axes))
    count = math.prod(x.shape[axis] for axis in axes)
    if (quantized := node.quantized()) and (quantizer := node.origin.fused_with) and (encoding := quantizer.encoding):
        finish = Map(quantized_mean, count=count, output=encoding.quantization, dtype=encoding.dtype)
        codes = node.inner(replace(op, terms=quantized.dequantize, finish=finish), quantized.codes, fidelity="inexact")
        return Quantized(codes, encoding.quantization, fused=True)
    sums = node.apply(op, terms, fidelity="inexact" if x.dtype.kind == "f" else None)
    if node.kind != "ReduceMean":
        return node.map(elementwise.square_root, sums, fidelity=sums.fidelity) if node.kind == "ReduceL2" else sums
    return replace(node.apply(Map(elementwise.mean, count=count), sums), fidelity=sums.fidelity)


@lowers("ArgMax", "ArgMin")
def _arg_extreme(node: OnnxNode) -> Outcome:
    x = node.input()
    options = node.flag("select_last_index"), node.flag("keepdims", True), INT64
    return node.apply(*arg_extreme(node.inner, x, node.axis(len(x.shape), 0), node.kind == "ArgMax", *options))
