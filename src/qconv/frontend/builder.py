"""Builds a lowered graph node by node, checking each and folding constants as it goes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.profile import Family, Fidelity, Profile
from qconv.arithmetic.types import FLOAT16, FLOAT32, Array
from qconv.errors import QConvError
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Quantization, Tensor
from qconv.reference import run_op


class Builder:
    def __init__(self, profile: Profile, family: Family, inputs: Sequence[Tensor], limits: Limits) -> None:
        """An input that comes with `data` is lowered as a constant."""
        self.profile = profile
        self.limits = limits
        self.tensors = {tensor.name: tensor for tensor in inputs}
        self.remarks: list[str] = []
        self._fidelity: Fidelity = profile.fidelity if profile.family == family else "borrowed"
        self._inputs = tuple(tensor.name for tensor in inputs if tensor.data is None)
        self._writers: dict[str, Node] = {}
        self._kept: dict[str, Sequence[str]] = {}
        self.origin = SourceNode("", "", (), ())
        """The node of the file that is being lowered."""

    @contextmanager
    def at(self, origin: SourceNode) -> Iterator[None]:
        """Attribute the nodes made inside, and any error, to a node of the file."""
        self.origin = origin
        try:
            yield
        except QConvError as error:
            raise type(error)(f"{origin.kind} node {origin.name!r}: {error}") from None

    def constant(self, data: Array, name: str | None = None, quantization: Quantization | None = None) -> Tensor:
        tensor = Tensor(name or self._unused_name(), data.shape, data.dtype, quantization, data, name is None)
        self.tensors[tensor.name] = tensor
        return tensor

    def value(self, tensor: Tensor) -> Array:
        """Of a tensor that depends only on constants and on the inputs that shape the model."""
        assert tensor.data is not None, "the operator does not declare this input among its constants"
        return tensor.data

    def emit(
        self,
        op: Op,
        operands: Sequence[Tensor | Array],
        name: str | None = None,
        quantization: Quantization | None = None,
        fidelity: Fidelity | None = None,
        origin: SourceNode | None = None,
    ) -> Tensor:
        """Add a node and return its output, which is internal unless it is given the file's `name` for it."""
        inputs = [x if isinstance(x, Tensor) else self.constant(np.asarray(x)) for x in operands]
        if isinstance(op, Conv | MatMul | Pool | Reduce) and inputs[0].dtype == FLOAT16:
            widened = [self.emit(Map(elementwise.convert, dtype=FLOAT32), [x], fidelity=fidelity) for x in inputs]
            op, inputs = Map(elementwise.convert, dtype=FLOAT16), [self.emit(op, widened, fidelity=fidelity)]
        shape, dtype = op.result(*inputs)
        output, origin = name or self._unused_name(), origin or self.origin
        self.limits.check_tensor(name or next(iter(origin.outputs), output), shape, dtype.itemsize)
        known = [tensor.data for tensor in inputs if tensor.data is not None]
        if len(known) == len(inputs):
            return self.constant(run_op(op, *known), name, quantization)
        self.tensors[output] = Tensor(output, shape, dtype, quantization, internal=name is None)
        reads = tuple(tensor.name for tensor in inputs)
        self._writers[output] = Node(op, reads, output, origin.name, origin.kind, self._weaker(fidelity))
        return self.tensors[output]

    def keep_with(self, name: str, others: Sequence[str]) -> None:
        """Whenever `name` is in the graph these can be traced too, though it is not computed from them."""
        self._kept[name] = others

    def finish(self, outputs: Sequence[str]) -> Graph:
        """The graph of what `outputs` depend on."""
        used = self._ancestors(outputs).union(self._inputs)
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        nodes = tuple(node for name, node in self._writers.items() if name in used)
        return Graph(tensors, nodes, self._inputs, tuple(outputs), tuple(dict.fromkeys(self.remarks)))

    def _weaker(self, fidelity: Fidelity | None) -> Fidelity:
        order: list[Fidelity] = ["verified", "source", "borrowed", "inexact"]
        return max(self._fidelity, fidelity or "verified", key=order.index)

    def _ancestors(self, names: Sequence[str]) -> set[str]:
        found, pending = set(names), list(names)
        while pending:
            if writer := self._writers.get(pending.pop()):
                new = {*writer.inputs, *self._kept.get(writer.output, ())} - found
                found |= new
                pending += new
        return found

    def _unused_name(self) -> str:
        # Validation refuses a leading NUL, so this cannot collide with a name from the file.
        return f"\0{len(self.tensors)}"
