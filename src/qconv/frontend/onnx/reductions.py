"""Reductions along axes."""

import math
from dataclasses import replace

from qconv.arithmetic import elementwise
from qconv.arithmetic.types import INT64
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


@lowers("ReduceProd", inputs=(1, 2), constants=(1,))
def _product(node: OnnxNode) -> Outcome:
    x = node.input()
    op = Reduce("product", _axes(node, len(x.shape)), node.flag("keepdims", True))
    return Pending(op, [x], "inexact" if x.dtype.kind == "f" else None)


@lowers("ReduceSum", "ReduceMean", *_TERMS, inputs=(1, 2), constants=(1,))
def _sum(node: OnnxNode) -> Outcome:
    x = node.input()
    axes = _axes(node, len(x.shape))
    terms = node.map(_TERMS[node.kind], x) if node.kind in _TERMS else x
    op = Reduce("sum", axes, node.flag("keepdims", True), floats.sum_order(node, x, axes))
    count = math.prod(x.shape[axis] for axis in axes)
    if (quantized := node.quantized()) and (encoding := node.group_encoding()):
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
