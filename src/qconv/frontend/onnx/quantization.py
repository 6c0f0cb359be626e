"""Into integers and out of them."""

from dataclasses import replace

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import Term, cast, constant, expect, saturate
from qconv.arithmetic.rounding import round_float
from qconv.arithmetic.types import BYTE_TYPES, FLOAT16, FLOAT32, INT16, INT32, UINT8, UINT16, Array, DType, code_range
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import normalization
from qconv.frontend.compositions.indexing import along
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, lowers, lowers_rewritten
from qconv.frontend.onnx.passes.graph import IN_BLOCKS, OTHER_SIGN
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.quantized import with_other_sign
from qconv.graph.tensor import Quantization, Shape, Tensor

_CODE_TYPES = (*BYTE_TYPES, INT16, UINT16)


def in_blocks(
    node: OnnxNode, shape: Shape, axis: int, block: int, scales: Array, zero_points: Array
) -> dict[str, Array]:
    """The scale and the zero point of each value, from those of each `block` values along `axis`."""
    wanted = (*shape[:axis], -(-shape[axis] // max(block, 1)), *shape[axis + 1 :])
    if block < 1 or scales.shape != wanted or zero_points.shape not in (wanted, ()):
        raise InvalidValueError(
            f"expected scales and zero points of shape {wanted} for blocks of {block}, "
            f"got {scales.shape} and {zero_points.shape}"
        )
    node.builder.limits.check_tensor(node.origin.name, shape, 8)
    places = np.arange(shape[axis]) // block
    return {
        "scales": scales.astype(FLOAT32).take(places, axis),
        "zero_points": zero_points.take(places, axis) if zero_points.shape else zero_points,
    }


def _stated_blocks(node: OnnxNode, x: Tensor, dtype: DType) -> dict[str, Array] | None:
    if not (block := node.attribute("block_size", int, 0)) or node.real(1).size == 1:
        return None
    if node.has(2):
        expect(node.input(2), (dtype,))
    zero_points = node.array(2) if node.has(2) else np.zeros((), dtype)
    return in_blocks(node, x.shape, node.axis(len(x.shape), 1), block, node.array(1), zero_points)


def dequantize_each(x: Term, *, scales: Array, zero_points: Array) -> Term:
    return cast(cast(x, INT32) - cast(constant(zero_points), INT32), FLOAT32) * scales


def _quantize_each(x: Term, *, scales: Array, zero_points: Array) -> Term:
    steps = round_float(cast(x, FLOAT32) / scales, "half-even")
    return saturate(steps + cast(constant(zero_points), FLOAT32), zero_points.dtype)


def _parameters(node: OnnxNode, x: Tensor, dtype: DType) -> Quantization:
    return node.quantization(1, dtype, node.axis(len(x.shape), 1) if node.input(1).size != 1 else None)


def _half_quotient(x: Term, scale: Term) -> Term:
    return cast(cast(x, FLOAT16) / scale, FLOAT32)


@lowers("QuantizeLinear", MICROSOFT + "QuantizeLinear", inputs=(2, 3), constants=(1, 2))
def _quantize(node: OnnxNode) -> Outcome:
    if (bits := node.attribute("bits", int, 8)) not in (2, 4):
        return _in_whole_bytes(node)
    codes = node.emit(_in_whole_bytes(node))
    low, high = code_range(codes.dtype, bits)
    return Pending(Map(elementwise.clamp, low=low, high=high), [codes], quantization=codes.quantization)


def _in_whole_bytes(node: OnnxNode) -> Outcome:
    x = node.input()
    dtype = node.input(2).dtype if node.has(2) else node.attribute("output_dtype", np.dtype, UINT8)
    expect(Tensor("zero point", (), dtype), _CODE_TYPES)
    if blocks := _stated_blocks(node, x, dtype):
        return Pending(Map(_quantize_each, **blocks), [x], None if x.dtype == FLOAT32 else "inexact")
    encoding = Encoding(_parameters(node, x, dtype), dtype)
    precision = node.attribute("precision", np.dtype, node.input(1).dtype)
    if precision == FLOAT16 and (node.origin.kind == "QuantizeLinear" or not node.is_onnxruntime):
        # The quotient is a float16, which a quantization with a scale of 1 then rounds.
        scales = node.vector(1).astype(FLOAT16)
        scales = along(scales, encoding.quantization.axis, len(x.shape)) if scales.size > 1 else scales.reshape(())
        x = node.inner(Map(_half_quotient), x, scales)
        unscaled = replace(encoding.quantization, scales=np.ones(1, FLOAT32))
        return Pending(Encoding(unscaled, dtype).quantize, [x], quantization=encoding.quantization)
    if x.dtype != FLOAT32:
        x = node.emit(Pending(Map(elementwise.convert, dtype=FLOAT32), [x], "inexact"))
    return node.tensors.quantize(x, encoding)


@lowers("DequantizeLinear", MICROSOFT + "DequantizeLinear", inputs=(2, 3), constants=(1, 2))
def _dequantize(node: OnnxNode) -> Outcome:
    expect(x := node.input(), (*_CODE_TYPES, INT32))
    blocks = _stated_blocks(node, x, x.dtype)
    quantized = Pending(Map(dequantize_each, **blocks), [x]) if blocks else Quantized(x, _parameters(node, x, x.dtype))
    dtype = node.attribute("output_dtype", np.dtype, node.input(1).dtype)
    return quantized if dtype == FLOAT32 else node.apply(Map(elementwise.convert, dtype=dtype), quantized)


@lowers("DynamicQuantizeLinear")
def dynamic_quantization(node: OnnxNode) -> list[Outcome]:
    """The first input as uint8 over its own range, with that scale and zero point."""
    return [node.apply(*last) for last in normalization.dynamic_quantization(node.inner, node.input())]


@lowers_rewritten(OTHER_SIGN)
def _other_sign(node: OnnxNode) -> Outcome:
    return node.map(with_other_sign, node.input())


@lowers_rewritten(IN_BLOCKS)
def _in_blocks(node: OnnxNode) -> Outcome:
    block = node.attribute("block_size", int)
    if node.attribute("bits", int, 8) == 2:  # the runtime's product of those is far from the right one
        node.builder.lower_mark("borrowed")
    return node.apply(*normalization.quantized_in_blocks(node.inner, node.real(), block), fidelity="inexact")


def scaled_sums(node: OnnxNode, sums: Outcome, scales: np.typing.ArrayLike, axis: int) -> Pending:
    """int32 sums times one scale, or one for each index of `axis`."""
    codes = node.emit(sums)
    if not codes.shape:
        return node.apply(Reshape(()), scaled_sums(node, Pending(Reshape((1,)), [codes]), scales, 0))
    return Pending(Quantized(codes, Quantization.of(scales, 0, axis % len(codes.shape))).dequantize, [codes])
