"""Builds a lowered graph node by node, checking each and folding constants as it goes."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.profile import Fidelity, Profile, weakest
from qconv.arithmetic.types import FLOAT16, FLOAT32, Array
from qconv.errors import QConvError
from qconv.frontend.evidence import is_tested
from qconv.graph.limits import ConstantBudget, Limits
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.source import SourceGraph, SourceNode
from qconv.graph.tensor import Quantization, Tensor
from qconv.reference import run_op
from qconv.reference.memory import working_bytes


class Builder:
    def __init__(self, profile: Profile, source: SourceGraph, inputs: Sequence[Tensor], limits: Limits) -> None:
        """An input that comes with `data` is lowered as a constant."""
        self.profile, self.limits = profile, limits
        self.budget = ConstantBudget(limits, source.stored_bytes + sum(x.nbytes for x in inputs if x.data is not None))
        self.tensors = {tensor.name: tensor for tensor in inputs}
        self.remarks: list[str] = []
        self.marks: dict[str, Fidelity] = {}
        """Of the folded constants. Whatever reads one inherits its mark."""
        self.observed: list[str] = []
        """Tensors that no output needs, and that are traced all the same if what they read is."""
        self._fidelity: Fidelity = profile.fidelity if profile.family == source.family else "borrowed"
        self._node_fidelity: Fidelity = "untested"
        self._features: set[tuple[str, str]] = set()
        self._inputs = tuple(tensor.name for tensor in inputs if tensor.data is None)
        self._writers: dict[str, Node] = {}
        self.origin = SourceNode("", "", (), ())
        """The node of the file that is being lowered."""

    @contextmanager
    def at(self, origin: SourceNode) -> Iterator[None]:
        """Attribute the nodes made inside, and any error, to a node of the file."""
        self.origin, self._node_fidelity = origin, weakest(self._fidelity, "untested")
        try:
            yield
        except QConvError as error:
            raise type(error)(f"{origin.kind} node {origin.name!r}: {error}") from None

    def state_features(self, kind: str, features: Collection[str]) -> None:
        """Of the node that is being lowered. It is verified only if tests compared each of them with the runtime."""
        self._node_fidelity = self._fidelity
        for feature in features:
            self.note_feature(kind, feature)

    def note_feature(self, kind: str, feature: str) -> None:
        self._features.add((kind, feature))
        if self._fidelity == "verified" and not is_tested(self.profile, kind, feature):
            self.lower_mark("untested")

    def take_features(self, other: "Builder") -> None:
        self._features |= other._features

    def lower_mark(self, fidelity: Fidelity | None) -> None:
        """For all that the present node emits from now on."""
        self._node_fidelity = weakest(self._node_fidelity, fidelity)

    def mark(self, fidelity: Fidelity | None, inputs: Sequence[Tensor]) -> Fidelity:
        return weakest(self._node_fidelity, fidelity, *(self.marks.get(x.name) for x in inputs))

    def constant(self, data: Array, name: str | None = None, quantization: Quantization | None = None) -> Tensor:
        tensor = Tensor(name or self._unused_name(), data.shape, data.dtype, quantization, data, name is None)
        self.tensors[tensor.name] = tensor
        return tensor

    def value(self, tensor: Tensor) -> Array:
        """Of a tensor that depends only on constants and on the inputs that shape the model."""
        assert tensor.data is not None, "the operator does not declare this input among its constants"
        self.lower_mark(self.marks.get(tensor.name))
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
        known, fidelity = [x.data for x in inputs if x.data is not None], self.mark(fidelity, inputs)
        if len(known) == len(inputs):
            self.budget.spend(math.prod(shape) * dtype.itemsize)
            self.limits.check("arena_bytes", working_bytes(op, inputs, shape), "bytes of working memory")
            self.marks[output] = fidelity
            return self.constant(run_op(op, *known), name, quantization)
        if isinstance(op, Conv):  # each layer packs a copy, even of weights that it shares
            self.budget.spend(op.weights.nbytes)
        self.tensors[output] = Tensor(output, shape, dtype, quantization, internal=name is None)
        reads = tuple(tensor.name for tensor in inputs)
        self._writers[output] = Node(op, reads, output, origin.name, origin.kind, fidelity)
        return self.tensors[output]

    def finish(self, outputs: Sequence[str]) -> Graph:
        """The graph of what `outputs` depend on, and of the observed tensors."""
        used = self._ancestors(outputs, set()).union(self._inputs)
        for name in filter(self._writers.__contains__, self.observed):
            needed = self._ancestors([name], used, only_internal=True)
            if all(each == name or (x := self.tensors[each]).internal or x.data is not None for each in needed):
                used |= needed
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        nodes = tuple(node for name, node in self._writers.items() if name in used)
        remarks = tuple(dict.fromkeys(self.remarks))
        return Graph(tensors, nodes, self._inputs, tuple(outputs), remarks, tuple(sorted(self._features)))

    def _ancestors(self, names: Sequence[str], known: set[str], only_internal: bool = False) -> set[str]:
        """With the `names` themselves, and without what is `known`."""
        found, pending = set(names), list(names)
        while pending:
            if writer := self._writers.get(pending.pop()):
                new = {name for name in writer.inputs if name not in found and name not in known}
                found |= new
                pending += (name for name in new if self.tensors[name].internal or not only_internal)
        return found

    def _unused_name(self) -> str:
        # Validation refuses a leading NUL, so this cannot collide with a name from the file.
        return f"\0{len(self.tensors)}"
