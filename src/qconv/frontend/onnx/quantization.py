"""Into integers and out of them."""

from dataclasses import replace

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import Term, cast, expect
from qconv.arithmetic.types import BYTE_TYPES, FLOAT16, FLOAT32, INT16, INT32, UINT8, UINT16, DType
from qconv.frontend.compositions import normalization
from qconv.frontend.compositions.indexing import along
from qconv.frontend.onnx.encoding import Encoding, Quantized
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, has_attribute, lowers, lowers_rewritten
from qconv.frontend.onnx.passes.graph import IN_BLOCKS, OTHER_SIGN
from qconv.frontend.onnx.tensors import Outcome, Pending
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.quantized import with_other_sign
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Quantization, Tensor

_CODE_TYPES = (*BYTE_TYPES, INT16, UINT16)
_BLOCK = 32


def _blocks(node: SourceNode) -> str | None:
    return "blocks" if "block_size" in node.attributes and not has_attribute(node, "block_size", 0) else None


def _parameters(node: OnnxNode, x: Tensor, dtype: DType) -> Quantization:
    return node.quantization(1, dtype, node.axis(len(x.shape), 1) if node.input(1).size != 1 else None)


def _half_quotient(x: Term, scale: Term) -> Term:
    return cast(cast(x, FLOAT16) / scale, FLOAT32)


@lowers("QuantizeLinear", MICROSOFT + "QuantizeLinear", inputs=(2, 3), constants=(1, 2), refusal=_blocks)
def _quantize(node: OnnxNode) -> Outcome:
    x = node.input()
    dtype = node.input(2).dtype if node.has(2) else node.attribute("output_dtype", np.dtype, UINT8)
    expect(Tensor("zero point", (), dtype), _CODE_TYPES)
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


@lowers("DequantizeLinear", MICROSOFT + "DequantizeLinear", inputs=(2, 3), constants=(1, 2), refusal=_blocks)
def _dequantize(node: OnnxNode) -> Outcome:
    expect(x := node.input(), (*_CODE_TYPES, INT32))
    quantized = Quantized(x, _parameters(node, x, x.dtype))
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
    return node.apply(*normalization.quantized_in_blocks(node.inner, node.real(), _BLOCK), fidelity="inexact")


def scaled_sums(node: OnnxNode, sums: Outcome, scales: np.typing.ArrayLike, axis: int) -> Pending:
    """int32 sums times one scale, or one for each index of `axis`."""
    codes = node.emit(sums)
    if not codes.shape:
        return node.apply(Reshape(()), scaled_sums(node, Pending(Reshape((1,)), [codes]), scales, 0))
    return Pending(Quantized(codes, Quantization.of(scales, 0, axis % len(codes.shape))).dequantize, [codes])
