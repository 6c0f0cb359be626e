"""How a runtime adds the products of a float convolution or matrix product."""

from qconv.arithmetic import elementwise
from qconv.arithmetic.summation import ProductOrder
from qconv.arithmetic.types import FLOAT32, FLOAT64, DType
from qconv.frontend.onnx.node import OnnxNode
from qconv.frontend.onnx.tensors import Pending
from qconv.graph.ops.map import Map
from qconv.graph.tensor import Tensor

_UNFUSED = ProductOrder(4, fused=False)
_PACKED_WEIGHTS = ProductOrder(256, fused=True)


def product_type(node: OnnxNode, dtype: DType) -> DType:
    """NumPy's own order depends on the CPU, so float64 stands in for it."""
    return FLOAT32 if dtype != FLOAT64 and node.rules.floats == "mlas" else FLOAT64


def product_order(dtype: DType, rows: int, depth: int, columns: int, packed: bool = False) -> ProductOrder:
    """ONNX Runtime's, for the matrix product that it makes of the layer. It has `packed` a constant right side."""
    if dtype != FLOAT32 or (rows == 1 and not packed):
        return _UNFUSED
    if packed:
        return _PACKED_WEIGHTS
    # A narrow panel of columns leaves room for a deeper one.
    halvings = sum(columns <= width for width in (64, 32, 16)) if columns < depth else 0
    return ProductOrder(128 << halvings, fused=True)


def in_type(node: OnnxNode, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else node.emit(Pending(Map(elementwise.convert, dtype=dtype), [x], "inexact"))


def as_type(node: OnnxNode, step: Pending, computed: DType, dtype: DType) -> Pending:
    return step if computed == dtype else node.apply(Map(elementwise.convert, dtype=dtype), step, fidelity="inexact")
