"""Into integers and out of them."""

import numpy as np

from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT16, INT32, UINT8, DType
from qconv.frontend.onnx.call import MICROSOFT, Call, has_attribute, operator
from qconv.frontend.onnx.context import Coded, Step, Target, Value
from qconv.graph.ops.base import expect_dtype
from qconv.graph.ops.general import Cast, Reduce
from qconv.graph.ops.movement import Reshape
from qconv.graph.ops.onnx_only import Compare, Where
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Quantization, Tensor

_UINT16 = np.dtype(np.uint16)
_CODE_TYPES = (*BYTE_TYPES, INT16, _UINT16)


def _blocks(node: SourceNode) -> str | None:
    return "blocks" if "block_size" in node.attributes and not has_attribute(node, "block_size", 0) else None


def _parameters(call: Call, x: Tensor, dtype: DType) -> Quantization:
    return call.quantization(1, dtype, call.axis(len(x.shape), 1) if call.input(1).size != 1 else None)


@operator("QuantizeLinear", MICROSOFT + "QuantizeLinear", inputs=(2, 3), refusal=_blocks)
def _quantize(call: Call) -> Value:
    x = call.input()
    dtype = call.input(2).dtype if call.has(2) else call.attribute("output_dtype", np.dtype, UINT8)
    expect_dtype(Tensor("zero point", (), dtype), _CODE_TYPES)
    if x.dtype != FLOAT32:
        x = call.emit(Step(Cast(FLOAT32), [x], "inexact"))
    return call.context.quantize(x, Target(_parameters(call, x, dtype), dtype), grouped=True)


@operator("DequantizeLinear", MICROSOFT + "DequantizeLinear", inputs=(2, 3), refusal=_blocks)
def _dequantize(call: Call) -> Value:
    expect_dtype(x := call.input(), (*_CODE_TYPES, INT32))
    coded = Coded(call.emit(Step(Cast(INT32), [x])) if x.dtype == _UINT16 else x, _parameters(call, x, x.dtype))
    dtype = call.attribute("output_dtype", np.dtype, call.input(1).dtype)
    return coded if dtype == FLOAT32 else call.apply(Cast(dtype), coded)


@operator("DynamicQuantizeLinear")
def dynamic_quantization(call: Call) -> list[Value]:
    """The first input as uint8 over its own range, with that scale and zero point."""
    expect_dtype(x := call.input(), (FLOAT32,))
    every_axis = tuple(range(len(x.shape)))
    values = x if x.size else call.emit(np.zeros((1,) * len(x.shape), FLOAT32))
    low = call.emit(call.numpy("minimum", Step(Reduce("min", every_axis, False), [values]), 0))
    high = call.emit(call.numpy("maximum", Step(Reduce("max", every_axis, False), [values]), 0))
    step = call.numpy("divide", call.numpy("subtract", high, low), 255)
    scale = call.emit(call.apply(Where(), call.apply(Compare("equal"), high, low), 1, step))
    zero_point = call.emit(call.numpy("rint", call.numpy("divide", call.numpy("negative", low), scale)))
    steps = call.numpy("add", call.numpy("rint", call.numpy("divide", x, scale)), zero_point)
    to_bytes = Target(Quantization.of(1), UINT8).quantize
    return [call.apply(to_bytes, steps), scale, call.apply(to_bytes, zero_point)]


def scaled_sums(call: Call, sums: Value, scales: np.typing.ArrayLike, axis: int) -> Step:
    """int32 sums times one scale, or one for each index of `axis`."""
    codes = call.emit(sums)
    if not codes.shape:
        return call.apply(Reshape(()), scaled_sums(call, Step(Reshape((1,)), [codes]), scales, 0))
    return Step(Coded(codes, Quantization.of(scales, 0, axis % len(codes.shape))).dequantize, [codes])
