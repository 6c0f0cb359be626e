"""The real values that a model expects at its inputs."""

from qconv.arithmetic.types import type_range
from qconv.graph.lowered import Graph
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape, Transpose
from qconv.graph.quantized import quantize
from qconv.graph.tensor import Tensor


def calibrated_range(x: Tensor, graph: Graph | None) -> tuple[float, float] | None:
    """What the input's quantization covers, be it the file's input type or the graph's first operator."""
    quantization, dtype, name = x.quantization, x.dtype, x.name
    for node in graph.nodes if graph and dtype.kind == "f" else ():
        if node.inputs[0] == name and isinstance(node.op, Reshape | Transpose):
            name = node.output
        elif node.inputs[0] == name and isinstance(node.op, Map) and node.op.formula is quantize:
            quantization, dtype = node.op.settings["quantization"], node.op.settings["dtype"]
            break
    if quantization is None or not quantization.per_tensor or dtype.kind not in "iu" or not quantization.scale > 0:
        return None
    low, high = ((end - quantization.zero_point) * quantization.scale for end in type_range(dtype))
    return low, high
