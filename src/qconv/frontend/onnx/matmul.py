"""Matrix products. One with constant weights is a convolution with no spatial axes."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import contraction, elementwise
from qconv.arithmetic.expr import broadcast_shape, expect
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT8, INT32, UINT8, Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import normalization
from qconv.frontend.compositions.products import quantized_matmul
from qconv.frontend.onnx import floats, layers
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers
from qconv.frontend.onnx.quantization import dynamic_quantization, scaled_sums
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Reshape, Transpose
from qconv.graph.tensor import Quantization, Tensor
from qconv.graph.window import Window


def _dense(node: OnnxNode, b: Tensor, zero_points: ArrayLike, bias: ArrayLike = 0) -> Conv:
    return Conv(
        weights=node.builder.value(b).T,
        weight_zero_points=layers.per_channel("weight zero points", zero_points, b.shape[1]),
        bias=layers.per_channel("bias", bias, b.shape[1]),
        input_zero_point=0,
        window=Window(),
        channels_last=True,
        requantizer=None,
    )


def _is_weights(b: Tensor) -> bool:
    return len(b.shape) == 2 and b.data is not None and b.size > 0


def _general(
    node: OnnxNode, a: Tensor, b: Tensor, zero_points: tuple[Tensor, Tensor], requantizer: Requantizer | None
) -> Pending:
    if node.is_onnxruntime and a.shape[-1:] == (0,):  # it does not write a result for empty sums
        node.builder.lower_mark("inexact")
    op = MatMul(requantizer=requantizer, clips_pairs=node.profile.clips_pairs and (a.dtype, b.dtype) == (UINT8, INT8))
    for x in (a, b):
        expect(x, BYTE_TYPES)
    return node.apply(*quantized_matmul(node.inner, op, a, b, zero_points))


def _zero_points(node: OnnxNode, a: Quantized, b: Quantized) -> tuple[Tensor, Tensor]:
    first, second = (node.emit(x.quantization.zero_points.astype(x.codes.dtype)) for x in (a, b))
    return first, second


def _product(
    node: OnnxNode, a: Quantized, b: Quantized, encoding: Encoding | None, bias: layers.Bias | None = None
) -> Pending:
    """The product in bytes, or with no `encoding` its int32 sums."""
    zero_points = _zero_points(node, a, b)
    if _is_weights(b.codes) and not isinstance(bias, Tensor):
        op = _dense(node, b.codes, b.quantization.zero_points, 0 if bias is None else bias)
        if encoding:
            return layers.requantized(node, op, a, b.quantization.scales, encoding)
        return layers.summed(node, op, a.codes, zero_points[0])
    rule, requantizer = node.profile.fully_connected, None
    if encoding:
        multipliers = rule.real_multipliers(a.scale, b.quantization.scales, encoding.scale)
        requantizer = Requantizer.of(rule, multipliers, encoding.zero_point, encoding.dtype)
    y = _general(node, a.codes, b.codes, zero_points, requantizer if bias is None else None)
    y = y if bias is None else layers.with_late_bias(node, y, bias, requantizer)
    return replace(y, quantization=encoding.quantization if encoding else None)


def _sums(node: OnnxNode, a: Tensor, a_zero_point: Tensor | None, b_index: int, b_zero_index: int) -> Pending:
    """int32 sums, with zero points that may be known only at run time."""
    expect(a, BYTE_TYPES)
    b = node.input(b_index)
    b_zero_point = node.input(b_zero_index) if node.has(b_zero_index) else node.emit(np.zeros((), b.dtype))
    a_zero_point = a_zero_point or node.emit(np.zeros((), a.dtype))
    if (
        _is_weights(b)
        and a_zero_point.size == 1
        and b_zero_point.data is not None
        and b_zero_point.shape[:-1] in ((), (1,))
    ):
        return layers.summed(node, _dense(node, b, layers.stated_zero_points(node, b_zero_index, b)), a, a_zero_point)
    if len(a_zero_point.shape) == 1 and len(a.shape) > 1:  # one for each row
        a_zero_point = node.emit(Pending(Reshape((a_zero_point.size, 1)), [a_zero_point]))
    return _general(node, a, b, (a_zero_point, b_zero_point), None)


def _with_scales(x: Quantized, scales: ArrayLike) -> Quantized:
    return replace(x, quantization=replace(x.quantization, scales=np.asarray(scales, np.float32).reshape(-1)))


@lowers("QLinearMatMul", inputs=8, constants=(1, 2, 4, 5, 6, 7))
def _qlinear_matmul(node: OnnxNode) -> Outcome:
    a, b = node.operand(0), node.operand(3, axis=-1)
    encoding = node.encoding(6, a.codes.dtype)
    if node.input(1).dtype != np.float16:
        return _product(node, a, b, encoding)
    # Half-precision scales give a half-precision multiplier.
    multipliers = node.scalar(1) * node.vector(4) / node.scalar(6)
    unscaled = Encoding(Quantization.of(1, encoding.zero_point), encoding.dtype)
    y = _product(node, _with_scales(a, 1), _with_scales(b, multipliers), unscaled)
    return replace(y, quantization=encoding.quantization)


@lowers("MatMulInteger", inputs=(2, 4))
def _matmul_integer(node: OnnxNode) -> Outcome:
    return _sums(node, node.input(0), node.input(2) if node.has(2) else None, 1, 3)


def _with_scales_apart(node: OnnxNode, sums: Pending, a_scale: Tensor, b_scale: Tensor) -> tuple[Pending, Pending]:
    if len(b_scale.shape) == 2 and b_scale.shape[0] == 1:
        b_scale = node.inner(Reshape(b_scale.shape[1:]), b_scale)
    real = node.apply(Map(elementwise.convert, dtype=FLOAT32), sums)
    return real, node.map(elementwise.multiply, a_scale, b_scale)


def _to_float(node: OnnxNode, sums: Pending, a_scale: Tensor, b_scale: Tensor, bias_index: int) -> Pending:
    real, scales = _with_scales_apart(node, sums, a_scale, b_scale)
    if not node.has(bias_index):
        return node.map(elementwise.multiply, real, scales)
    return node.apply(
        Map(contraction.multiply_add, fused=node.rules.fuses_floats), real, scales, node.input(bias_index)
    )


@lowers(MICROSOFT + "MatMulIntegerToFloat", inputs=(4, 7))
def _matmul_integer_to_float(node: OnnxNode) -> Outcome:
    sums = _sums(node, node.input(0), node.input(4) if node.has(4) else None, 1, 5)
    return _to_float(node, sums, node.input(2), node.input(3), 6)


@lowers(MICROSOFT + "DynamicQuantizeMatMul", inputs=(3, 5))
def _dynamic_quantize_matmul(node: OnnxNode) -> Outcome:
    if not node.input().size:  # the runtime then leaves its output unwritten
        node.builder.lower_mark("borrowed")
    a, scale, zero_point = (node.emit(value) for value in dynamic_quantization(node))
    return _to_float(node, _sums(node, a, zero_point, 1, 3), scale, node.input(2), 4)


def dynamic_product(node: OnnxNode, x: Tensor, codes: Array, scales: Array, zero_points: Array) -> Pending:
    """`x`, quantized over its own range, times a matrix of codes."""
    a, scale, zero_point = (node.inner(*last) for last in normalization.dynamic_quantization(node.inner, x))
    sums = layers.summed(node, _dense(node, node.builder.constant(codes), zero_points), a, zero_point)
    return node.map(elementwise.multiply, *_with_scales_apart(node, sums, scale, node.emit(scales)))


@lowers("MatMul", inputs=2)
def _matmul(node: OnnxNode) -> Outcome:
    a, stored = node.quantized(0), node.quantized(1)
    b = layers.quantized_weights(node, len(stored.codes.shape) - 1 or -1) if stored else None
    if a and a.is_activation and b and not floats.stays_in_float(node):
        return _from_exact_sums(node, a, b)
    return floats.product(node, node.input(0), node.input(1), floats.is_stored(node, node.origin.inputs[1]))


def _from_exact_sums(node: OnnxNode, a: Quantized, b: Quantized) -> Pending:
    """For a float product whose order of additions is not known."""
    node.builder.lower_mark("inexact")
    if _is_weights(b.codes):
        op = replace(_dense(node, b.codes, b.quantization.zero_points), input_zero_point=a.zero_point)
        sums = Pending(op, [a.codes])
    else:
        sums = node.apply(*quantized_matmul(node.inner, MatMul(), a.codes, b.codes, _zero_points(node, a, b)))
    return scaled_sums(node, sums, a.scale * b.quantization.scales, axis=-1)


def _matrix(node: OnnxNode, x: Tensor, transposed: str) -> Tensor:
    if len(x.shape) != 2 and (transposed == "transB" or node.flag(transposed)):
        raise InvalidValueError(f"{x.name!r}: expected a matrix, got shape {x.shape}")
    return node.emit(Pending(Transpose((1, 0)), [x], quantization=x.quantization)) if node.flag(transposed) else x


def _gemm_operands(node: OnnxNode, a: Quantized, b: Quantized) -> tuple[Quantized, Quantized]:
    """The matrices as they are multiplied, with alpha in the scale of the first."""
    a = _with_scales(a, np.float32(node.attribute("alpha", float, 1.0)) * a.scale)
    return replace(a, codes=_matrix(node, a.codes, "transA")), replace(b, codes=_matrix(node, b.codes, "transB"))


@lowers(MICROSOFT + "QGemm", inputs=(6, 9), constants=(1, 2, 4, 5, 6, 7, 8))
def _qgemm(node: OnnxNode) -> Outcome:
    a, b = _gemm_operands(node, node.operand(0), node.operand(3, axis=0))
    bias, columns = node.optional(6), b.codes.shape[1]
    if bias and bias.shape in ((), (1,), (1, 1), (columns,), (1, columns)) and bias.data is not None:
        expect(bias, (INT32,))
        stated: layers.Bias | None = layers.per_channel("bias", node.array(6), columns)
    elif bias and broadcast_shape(bias.shape, shape := (*a.codes.shape[:-1], columns)) != shape:
        raise InvalidValueError(f"bias: expected one that broadcasts to {shape}, got shape {bias.shape}")
    else:
        stated = bias
    node.builder.lower_mark(node.microsoft_fidelity)
    if node.has(7):
        return _product(node, a, b, node.encoding(7, a.codes.dtype), stated)
    return scaled_sums(node, _product(node, a, b, None, stated), a.scale * b.quantization.scales, axis=-1)


@lowers("Gemm", inputs=(2, 3))
def _gemm(node: OnnxNode) -> Outcome:
    x, w = node.quantized(0), layers.quantized_weights(node, 0 if node.flag("transB") else 1)
    alpha, beta = node.attribute("alpha", float, 1.0), node.attribute("beta", float, 1.0)
    start = node.real(layers.BIAS) if node.has(layers.BIAS) else None
    start = node.emit(node.map(elementwise.multiply, start, beta)) if start and beta != 1 else start
    if x and x.is_activation and w and not floats.stays_in_float(node):
        y = _from_exact_sums(node, *_gemm_operands(node, x, w))
        y = node.map(elementwise.add, y, start) if start else y
    else:
        matrices = _matrix(node, node.real(0), "transA"), _matrix(node, node.real(1), "transB")
        y = floats.product(node, *matrices, floats.is_stored(node, node.origin.inputs[1]), alpha, start)
    return replace(y, fidelity="inexact")
