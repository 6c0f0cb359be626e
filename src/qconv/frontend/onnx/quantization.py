"""Into integers and out of them."""

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT16, INT32, UINT8, UINT16, DType
from qconv.frontend.compositions import normalization
from qconv.frontend.onnx.call import MICROSOFT, Call, has_attribute, operator
from qconv.frontend.onnx.context import Coded, Step, Target, Value
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Quantization, Tensor

_CODE_TYPES = (*BYTE_TYPES, INT16, UINT16)


def _blocks(node: SourceNode) -> str | None:
    return "blocks" if "block_size" in node.attributes and not has_attribute(node, "block_size", 0) else None


def _parameters(call: Call, x: Tensor, dtype: DType) -> Quantization:
    return call.quantization(1, dtype, call.axis(len(x.shape), 1) if call.input(1).size != 1 else None)


@operator("QuantizeLinear", MICROSOFT + "QuantizeLinear", inputs=(2, 3), refusal=_blocks)
def _quantize(call: Call) -> Value:
    x = call.input()
    dtype = call.input(2).dtype if call.has(2) else call.attribute("output_dtype", np.dtype, UINT8)
    expect(Tensor("zero point", (), dtype), _CODE_TYPES)
    if x.dtype != FLOAT32:
        x = call.emit(Step(Map(elementwise.convert, dtype=FLOAT32), [x], "inexact"))
    return call.context.quantize(x, Target(_parameters(call, x, dtype), dtype), grouped=True)


@operator("DequantizeLinear", MICROSOFT + "DequantizeLinear", inputs=(2, 3), refusal=_blocks)
def _dequantize(call: Call) -> Value:
    expect(x := call.input(), (*_CODE_TYPES, INT32))
    coded = Coded(x, _parameters(call, x, x.dtype))
    dtype = call.attribute("output_dtype", np.dtype, call.input(1).dtype)
    return coded if dtype == FLOAT32 else call.apply(Map(elementwise.convert, dtype=dtype), coded)


@operator("DynamicQuantizeLinear")
def dynamic_quantization(call: Call) -> list[Value]:
    """The first input as uint8 over its own range, with that scale and zero point."""
    return [call.apply(*last) for last in normalization.dynamic_quantization(call.inner(), call.input())]


def scaled_sums(call: Call, sums: Value, scales: np.typing.ArrayLike, axis: int) -> Step:
    """int32 sums times one scale, or one for each index of `axis`."""
    codes = call.emit(sums)
    if not codes.shape:
        return call.apply(Reshape(()), scaled_sums(call, Step(Reshape((1,)), [codes]), scales, 0))
    return Step(Coded(codes, Quantization.of(scales, 0, axis % len(codes.shape))).dequantize, [codes])
