"""A single operator as a graph of one node, which takes the same road as a model."""

from qconv.arithmetic.types import DType
from qconv.codegen.isa import chosen_isa
from qconv.compiler.assembly import plan_for
from qconv.forking import PREPARING
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import Op
from qconv.graph.tensor import Shape, Tensor
from qconv.kernels.base import Target
from qconv.runtime.executable import Executable
from qconv.runtime.prepare import prepare


def single_node_graph(op: Op, shape: Shape, dtype: DType, crop: Op | None = None) -> Graph:
    tensors, nodes = {"x": Tensor("x", shape, dtype)}, []
    for name, each in (("cropped", crop), ("y", op)):
        if each:
            x = [*tensors.values()][-1]
            tensors[name] = Tensor(name, *each.result(x))
            nodes.append(Node(each, (x.name,), name))
    for tensor in tensors.values():
        Limits().check_tensor(tensor.name, tensor.shape, tensor.dtype.itemsize)
    return Graph(tensors, tuple(nodes), ("x",), ("y",))


def prepare_node(graph: Graph, engine: str, threads: int, earlier: Executable | None = None) -> Executable:
    with PREPARING:
        return prepare(lambda: (graph, graph.outputs), engine, threads, Limits(), earlier=earlier)


def scratch_bytes(graph: Graph, threads: int) -> int:
    plan, threads = plan_for(graph, graph.outputs, Target(chosen_isa().name), threads)
    return plan.arena_bytes + threads * plan.scratch_bytes
