"""A single operator as a graph of one node, which takes the same road as a model."""

from qconv.arithmetic.types import DType
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import Op
from qconv.graph.tensor import Shape, Tensor


def single_node_graph(op: Op, shape: Shape, dtype: DType) -> Graph:
    x = Tensor("x", shape, dtype)
    y = Tensor("y", *op.result(x))
    for tensor in (x, y):
        Limits().check_tensor(tensor.name, tensor.shape, tensor.dtype.itemsize)
    return Graph({"x": x, "y": y}, (Node(op, ("x",), "y"),), ("x",), ("y",))
