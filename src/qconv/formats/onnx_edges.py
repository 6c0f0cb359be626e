"""The quantization of an ONNX model's inputs and outputs, which the file states only in the nodes next to them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from qconv.arithmetic.types import FLOAT32, INT32
from qconv.graph.source import SourceGraph, SourceNode, SourceTensor
from qconv.graph.tensor import Quantization

_KEEP_VALUES = {"Flatten", "Identity", "MaxPool", "Pad", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
# Where among an operator's inputs the scale of its output stands. The zero point follows it.
_OUTPUT_SCALE = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QGemm": 7,
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), 6),
    **dict.fromkeys(("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu"), 3),
    **dict.fromkeys(("QLinearSigmoid", "QLinearSoftmax"), 3),
}


def described_edges(source: SourceGraph, untyped: Collection[str]) -> dict[str, SourceTensor]:
    """The inputs and outputs that the nodes say more about. An `untyped` output also gets its type."""
    edges = {name: source.tensors[name] for name in (*source.inputs, *source.outputs)}
    wanted = [name for name, tensor in edges.items() if tensor.dtype.kind in "iu" or name in untyped]
    if not wanted:
        return {}
    stated = {name: parameters for node in source.nodes for name, parameters in _stated(node)}
    kept = [(n.inputs[0], n.outputs[0]) for n in source.nodes if n.kind in _KEEP_VALUES and n.inputs and n.outputs]
    for known, other in (*kept, *((after, before) for before, after in reversed(kept))):
        if known in stated:
            stated.setdefault(other, stated[known])
    sums = {name for node in source.nodes if node.kind in ("ConvInteger", "MatMulInteger") for name in node.outputs}
    described = {name: replace(edges[name], dtype=INT32) for name in sums.intersection(untyped)}
    for name in filter(stated.__contains__, wanted):
        scale, *zero_point = (source.tensors[n].data if n in source.tensors else None for n in stated[name])
        zero = zero_point[0] if zero_point else None
        if scale is None or scale.size != 1 or scale.dtype.kind != "f":
            continue
        if zero_point and (zero is None or zero.size != 1 or zero.dtype.kind not in "iu"):
            continue
        dtype = edges[name].dtype if edges[name].dtype != FLOAT32 or zero is None else zero.dtype
        described[name] = replace(
            edges[name], dtype=dtype, quantization=Quantization.of(scale, 0 if zero is None else zero)
        )
    return described


def _stated(node: SourceNode) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each quantized tensor of a node, with the name of its scale and of its zero point if it has one."""
    kind, inputs = node.kind.removeprefix("com.microsoft."), node.inputs
    scales: list[tuple[str, int]] = []
    if kind == "DequantizeLinear" or (kind in _OUTPUT_SCALE and kind != "QuantizeLinear"):
        operands = range(2, len(inputs), 3) if kind == "QLinearConcat" else range(0, _OUTPUT_SCALE.get(kind, 3) - 2, 3)
        scales += [(inputs[index], index + 1) for index in operands if index < len(inputs)]
    if kind in _OUTPUT_SCALE and node.outputs:
        scales.append((node.outputs[0], _OUTPUT_SCALE[kind]))
    for name, index in scales:
        if any(inputs[index : index + 1]):
            yield name, tuple(filter(None, inputs[index : index + 2]))
