"""Matrix products. One with constant weights is a convolution with no spatial axes."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.profile import Fidelity
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT8, INT64, UINT8, Array
from qconv.errors import InvalidValueError
from qconv.frontend.compositions.products import matmul, quantized_matmul
from qconv.frontend.onnx import floats, layers
from qconv.frontend.onnx.call import MICROSOFT, Call, operator
from qconv.frontend.onnx.context import Coded, Step, Target, Value
from qconv.frontend.onnx.quantization import dynamic_quantization, scaled_sums
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Reshape, Transpose
from qconv.graph.tensor import Quantization, Tensor
from qconv.graph.window import Window


def _dense(call: Call, b: Tensor, zero_points: ArrayLike, bias: ArrayLike = 0) -> Conv:
    return Conv(
        weights=call.context.builder.value(b).T,
        weight_zero_points=layers.per_channel("weight zero points", zero_points, b.shape[1]),
        bias=layers.per_channel("bias", bias, b.shape[1]),
        input_zero_point=0,
        window=Window(),
        channels_last=True,
        requantizer=None,
    )


def _is_weights(b: Tensor) -> bool:
    return len(b.shape) == 2 and b.data is not None


def _general(
    call: Call, a: Tensor, b: Tensor, zero_points: list[Tensor], requantizer: Requantizer | None, fused: bool = True
) -> Step:
    clips = call.context.profile.clips_pairs and (a.dtype, b.dtype) == (UINT8, INT8)
    op = MatMul(requantizer=requantizer, clips_pairs=clips and fused)
    for x in (a, b):
        expect(x, BYTE_TYPES)
    fidelity: Fidelity | None = None if fused else "inexact"
    return call.apply(
        *quantized_matmul(call.inner(fidelity), op, a, b, (zero_points[0], zero_points[1])), fidelity=fidelity
    )


def _float_product(call: Call, a: Tensor, b: Tensor, packed: bool) -> Step:
    expect(b, (a.dtype,))
    if a.dtype.kind != "f":
        widened = (floats.in_type(call, x, INT64) for x in (a, b))
        return floats.as_type(call, call.apply(*matmul(call.inner(), MatMul(), *widened)), INT64, a.dtype)
    dtype, rows = floats.product_type(call, a.dtype), math.prod(a.shape[:-1] if len(b.shape) < 3 else a.shape[-2:-1])
    order = floats.product_order(dtype, rows, (1, *a.shape)[-1], (1, *b.shape[1:])[-1], packed and _is_weights(b))
    left, right = (floats.in_type(call, x, dtype) for x in (a, b))
    if _is_weights(b) and b.size and a.shape[-1:] == b.shape[:1]:
        step = Step(Conv.of_floats(call.context.builder.value(right).T, order, Window(), 1, True), [left], "inexact")
    else:
        step = call.apply(*matmul(call.inner("inexact"), MatMul(order=order), left, right), fidelity="inexact")
    return floats.as_type(call, step, dtype, a.dtype)


def _product(call: Call, a: Coded, b: Coded, target: Target | None, bias: Array | None = None) -> Step:
    """The product in bytes, or with no `target` its int32 sums."""
    zero_points = [call.emit(x.quantization.zero_points.astype(x.codes.dtype)) for x in (a, b)]
    if bias is not None or _is_weights(b.codes):
        op = _dense(call, b.codes, b.quantization.zero_points, 0 if bias is None else bias)
        if target:
            return layers.requantized(call, op, a, b.quantization.scales, target)
        return layers.summed(call, op, a.codes, zero_points[0])
    if not target:
        return _general(call, a.codes, b.codes, zero_points, None)
    rule = call.context.profile.fully_connected
    multipliers = rule.real_multipliers(a.scale, b.quantization.scales, target.scale)
    requantizer = Requantizer.of(rule, multipliers, target.zero_point, target.dtype)
    return replace(_general(call, a.codes, b.codes, zero_points, requantizer), quantization=target.quantization)


def _sums(call: Call, a: Tensor, a_zero_point: Tensor | None, b_index: int, b_zero_index: int) -> Step:
    """int32 sums, with zero points that may be known only at run time."""
    expect(a, BYTE_TYPES)
    b = call.input(b_index)
    b_zero_point = call.input(b_zero_index) if call.has(b_zero_index) else call.emit(np.zeros((), b.dtype))
    a_zero_point = a_zero_point or call.emit(np.zeros((), a.dtype))
    if _is_weights(b) and a_zero_point.size == 1 and len(b_zero_point.shape) < 2:
        return layers.summed(call, _dense(call, b, layers.stated_zero_points(call, b_zero_index, b)), a, a_zero_point)
    if len(a_zero_point.shape) == 1 and len(a.shape) > 1:  # one for each row
        a_zero_point = call.emit(Step(Reshape((a_zero_point.size, 1)), [a_zero_point]))
    return _general(call, a, b, [a_zero_point, b_zero_point], None)


def _with_scales(x: Coded, scales: ArrayLike) -> Coded:
    return replace(x, quantization=replace(x.quantization, scales=np.asarray(scales, np.float32).reshape(-1)))


@operator("QLinearMatMul", inputs=8)
def _qlinear_matmul(call: Call) -> Value:
    a, b = call.operand(0), call.operand(3, axis=-1)
    target = call.target(6, a.codes.dtype)
    if call.input(1).dtype != np.float16:
        return _product(call, a, b, target)
    # Half-precision scales give a half-precision multiplier.
    multipliers = call.scalar(1) * call.vector(4) / call.scalar(6)
    unscaled = Target(Quantization.of(1, target.zero_point), target.dtype)
    step = _product(call, _with_scales(a, 1), _with_scales(b, multipliers), unscaled)
    return replace(step, quantization=target.quantization)


@operator("MatMulInteger", inputs=(2, 4))
def _matmul_integer(call: Call) -> Value:
    return _sums(call, call.input(0), call.input(2) if call.has(2) else None, 1, 3)


def _to_float(call: Call, sums: Step, a_scale: Tensor, b_scale: Tensor, bias_index: int) -> Step:
    y = call.map(
        elementwise.multiply,
        call.apply(Map(elementwise.convert, dtype=FLOAT32), sums),
        call.map(elementwise.multiply, a_scale, b_scale),
    )
    return call.map(elementwise.add, y, call.input(bias_index)) if call.has(bias_index) else y


@operator(MICROSOFT + "MatMulIntegerToFloat", inputs=(4, 7))
def _matmul_integer_to_float(call: Call) -> Value:
    sums = _sums(call, call.input(0), call.input(4) if call.has(4) else None, 1, 5)
    return _to_float(call, sums, call.input(2), call.input(3), 6)


@operator(MICROSOFT + "DynamicQuantizeMatMul", inputs=(3, 5))
def _dynamic_quantize_matmul(call: Call) -> Value:
    a, scale, zero_point = (call.emit(value) for value in dynamic_quantization(call))
    return _to_float(call, _sums(call, a, zero_point, 1, 3), scale, call.input(2), 4)


@operator("MatMul", inputs=2)
def _matmul(call: Call) -> Value:
    a, stored = call.coded(0), call.coded(1)
    b = layers.coded_weights(call, len(stored.codes.shape) - 1 or -1) if stored else None
    if not (a and a.is_activation and b):
        return _float_product(call, call.input(0), call.input(1), packed=not stored)
    fuses = call.context.rules.optimizes and layers.runtime_has_kernel(a, b)
    y = _in_float(call, a, b, None, fuses and _ends_in_float(call))
    return replace(y, shortcut=call.context.fusion([a], lambda target: _product(call, a, b, target) if fuses else None))


def _ends_in_float(call: Call) -> bool:
    """Whether no quantization follows, at once or after a clamp. If one does, the whole group fuses or none of it."""
    readers = call.context.readers(call.node.outputs[0])
    if len(readers) == 1 and readers[0] and readers[0].kind in ("Relu", "Clip"):
        readers = call.context.readers(readers[0].outputs[0])
    return not any(reader and reader.kind == "QuantizeLinear" for reader in readers)


def _in_float(call: Call, a: Coded, b: Coded, bias: Array | None, fused: bool) -> Step:
    """Scaled integer sums: what the runtime computes if it has `fused` the product, and close to it otherwise."""
    sums = _product(call, a, b, None, bias)
    if fused and a.codes.dtype == INT8 and call.kind != "QGemm":
        call.context.note_int8_group()
    if not fused:
        if isinstance(sums.op, Conv):
            sums = Step(replace(sums.op, clipped_pairs=None), sums.inputs, "inexact")
        else:
            zero_points = [call.emit(x.quantization.zero_points.astype(x.codes.dtype)) for x in (a, b)]
            sums = _general(call, a.codes, b.codes, zero_points, None, fused=False)
    return replace(scaled_sums(call, sums, a.scale * b.quantization.scales, axis=-1), fidelity=sums.fidelity)


def _matrix(call: Call, x: Tensor, transposed: str) -> Tensor:
    if len(x.shape) != 2 and (transposed == "transB" or call.flag(transposed)):
        raise InvalidValueError(f"{x.name!r}: expected a matrix, got shape {x.shape}")
    return call.emit(Step(Transpose((1, 0)), [x], quantization=x.quantization)) if call.flag(transposed) else x


def _gemm_operands(call: Call, a: Coded, b: Coded) -> tuple[Coded, Coded]:
    """The matrices as they are multiplied, with alpha in the scale of the first."""
    a = _with_scales(a, np.float32(call.attribute("alpha", float, 1.0)) * a.scale)
    return replace(a, codes=_matrix(call, a.codes, "transA")), replace(b, codes=_matrix(call, b.codes, "transB"))


@operator(MICROSOFT + "QGemm", inputs=(6, 9))
def _qgemm(call: Call) -> Value:
    a, b = _gemm_operands(call, call.operand(0), call.operand(3, axis=0))
    bias = layers.stated_bias(call, 6, b.codes.shape[1]) if call.has(6) else None
    if call.has(7):
        return replace(_product(call, a, b, call.target(7, a.codes.dtype), bias), fidelity=call.microsoft_fidelity)
    return _in_float(call, a, b, bias, fused=True)


@operator("Gemm", inputs=(2, 3))
def _gemm(call: Call) -> Value:
    x, w = call.coded(0), layers.coded_weights(call, 0 if call.flag("transB") else 1)
    alpha, beta = call.attribute("alpha", float, 1.0), call.attribute("beta", float, 1.0)

    def group(weights: Coded | None) -> tuple[Coded, Coded, Array] | None:
        if not (x and x.is_activation and weights and layers.runtime_has_kernel(x, weights)):
            return None
        a, b = _gemm_operands(call, x, weights)
        bias = layers.group_bias(call, x.scale * b.quantization.scales, b.codes.shape[1], np.inf)
        return None if bias is None or (call.has(layers.BIAS) and not alpha == beta == 1) else (a, b, bias)

    def fuse(target: Target) -> Step | None:
        found = group(w or layers.weights_quantized_unasked(call))
        return found and _product(call, found[0], found[1], target, found[2])

    shortcut = call.context.fusion([x], fuse)
    # Without a quantized output, the runtime fuses only what is integer already.
    integer_bias = call.coded(layers.BIAS) or not call.has(layers.BIAS)
    if call.context.rules.optimizes and integer_bias and _ends_in_float(call) and (found := group(w)):
        return replace(_in_float(call, *found, fused=True), shortcut=shortcut)
    if x and x.is_activation and w:
        y = _in_float(call, *_gemm_operands(call, x, w), None, fused=False)
    else:
        matrices = _matrix(call, call.real(0), "transA"), _matrix(call, call.real(1), "transB")
        product = _float_product(call, *matrices, packed=not call.coded(1))
        y = product if alpha == 1 else call.map(elementwise.multiply, product, alpha)
    if call.has(layers.BIAS):
        y = call.map(elementwise.add, y, call.map(elementwise.multiply, call.real(layers.BIAS), beta))
    return replace(y, fidelity="inexact", shortcut=shortcut)
