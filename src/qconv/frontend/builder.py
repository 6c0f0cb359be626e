"""Builds a lowered graph node by node, checking each and folding constants as it goes."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.overrides import Facts
from qconv.arithmetic.profile import Fidelity, Profile, weakest
from qconv.arithmetic.types import FLOAT16, FLOAT32, Array, DType
from qconv.errors import InvalidValueError, QConvError, UnsupportedError
from qconv.frontend.evidence import is_tested
from qconv.graph.limits import ConstantBudget, Limits
from qconv.graph.lowered import Carried, Graph, Node, before_step
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.map import Map
from qconv.graph.ops.matmul import MatMul
from qconv.graph.ops.movement import Reshape
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.source import SourceGraph, SourceNode
from qconv.graph.tensor import Quantization, Shape, Tensor
from qconv.reference import run_op
from qconv.reference.memory import working_bytes

_INTERNAL = "\0"  # validation refuses it at the start of a name from the file
_INTERNAL_PREFIX = re.compile(r"\\x00\w+ ")  # as `repr` shows it


@dataclass
class Variable:
    initial: Array
    before: Tensor
    now: Tensor
    writer: SourceNode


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
        self.variables: dict[str, Variable] = {}
        self._fidelity: Fidelity = profile.fidelity if profile.family == source.family else "borrowed"
        self._node_fidelity: Fidelity = "untested"
        self._features: set[tuple[str, str]] = set()
        self._warnings: dict[SourceNode, tuple[str, ...]] = {}
        self._absent_layers = dict.fromkeys(name for each in profile.overrides for name in each.choices("layer"))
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
            message = _INTERNAL_PREFIX.sub("", str(error))  # users know variables and loops by the file's names
            raise type(error)(f"{origin.kind} node {origin.name!r}: {message}") from None

    def rules_at(self, profile: Profile, facts: Facts) -> Profile:
        """For the node that is being lowered, which takes the marks and the warnings of the overrides that hold."""
        for name in facts["layer"]:
            self._absent_layers.pop(name, None)
        if not (overrides := profile.overrides_at(facts)):
            return profile
        for override in overrides:
            self.lower_mark(next((value for _, field, value in override.changes if field == "fidelity"), None))
        warnings = (*self._warnings.get(self.origin, ()), *(override.warning for override in overrides))
        self._warnings[self.origin] = tuple(dict.fromkeys(filter(None, warnings)))
        return profile.overridden(overrides)

    def state_features(self, kind: str, features: Collection[str]) -> None:
        """Of the node that is being lowered. It is verified only if tests compared each of them with the runtime."""
        self._node_fidelity = self._fidelity
        for feature in features:
            self.note_feature(kind, feature)

    def note_feature(self, kind: str, feature: str) -> None:
        kind = kind.removeprefix("CUSTOM ")  # the evidence has one word for each operator
        self._features.add((kind, feature))
        if self._fidelity == "verified" and not is_tested(self.profile, kind, feature):
            self.lower_mark("source" if self.profile.checked == "recorded" else "untested")

    def take_features(self, other: "Builder") -> None:
        self._features |= other._features

    def lower_mark(self, fidelity: Fidelity | None) -> None:
        """For all that the present node emits from now on."""
        self._node_fidelity = weakest(self._node_fidelity, fidelity)

    def mark(self, fidelity: Fidelity | None, inputs: Sequence[Tensor]) -> Fidelity:
        return weakest(self._node_fidelity, fidelity, *(self.marks.get(x.name) for x in inputs))

    def constant(self, data: Array, name: str | None = None, quantization: Quantization | None = None) -> Tensor:
        name = name or self._unused_name()
        tensor = Tensor(name, data.shape, data.dtype, quantization, data, name.startswith(_INTERNAL))
        self.tensors[tensor.name] = tensor
        return tensor

    def value(self, tensor: Tensor) -> Array:
        """Of a tensor that depends only on constants and on the inputs that shape the model."""
        if tensor.data is None:
            raise UnsupportedError("expected constant weights, shapes and axes, got one that depends on a variable")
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
        self.tensors[output] = Tensor(output, shape, dtype, quantization, internal=output.startswith(_INTERNAL))
        reads = tuple(tensor.name for tensor in inputs)
        self._writers[output] = Node(
            op, reads, output, origin.name, origin.kind, fidelity, self._warnings.get(origin, ())
        )
        return self.tensors[output]

    def declare(self, name: str, initial: Array, quantization: Quantization | None) -> None:
        """A variable, which keeps its value from one call to the next."""
        if name in self.variables and self.variables[name].now is not self.variables[name].before:
            raise InvalidValueError(f"variable {name!r}: expected its initial value before any other")
        self.budget.spend(initial.nbytes)
        before = Tensor(before_step(name), initial.shape, initial.dtype, quantization, internal=True)
        self.tensors[before.name] = before
        self.variables[name] = Variable(initial, before, before, self.origin)

    def assign(self, name: str, x: Tensor) -> None:
        if (variable := self.variables.get(name)) is None:
            raise InvalidValueError(f"{name!r}: expected a variable, got an ordinary tensor")
        if (x.size, x.dtype) != ((before := variable.before).size, before.dtype):
            raise InvalidValueError(
                f"variable {name!r}: expected {before.dtype} of shape {before.shape}, got {x.dtype} of shape {x.shape}"
            )
        variable.now = self.emit(Reshape(before.shape), [x], quantization=before.quantization)
        variable.writer = self.origin

    def placeholder(self, shape: Shape, dtype: DType, quantization: Quantization | None = None) -> Tensor:
        """A tensor that comes from outside, and that the file has no name for."""
        tensor = Tensor(self._unused_name(), shape, dtype, quantization, internal=True)
        self.tensors[tensor.name] = tensor
        return tensor

    def subgraph(self, inputs: Sequence[Tensor], build: Callable[..., Tensor]) -> Graph:
        """What `build` makes of these placeholders. The computed tensors that it reads besides are further inputs."""
        known = len(self._writers)
        output = self.emit(Map(elementwise.copy), [result]) if (result := build(*inputs)) in inputs else result
        inner: dict[str, Node] = {}
        for node in list(self._writers.values())[known:]:
            if any(name in inner or self.tensors[name] in inputs for name in node.inputs):
                inner[node.output] = self._writers.pop(node.output)
        names = [*(x.name for x in inputs), *(name for node in inner.values() for name in node.inputs), output.name]
        tensors = {name: self.tensors[name] for name in (*names, *inner)}
        outer = tuple(name for name, x in tensors.items() if x.data is None and name not in inner)
        return Graph(tensors, tuple(inner.values()), outer, (output.name,))

    def finish(self, outputs: Sequence[str]) -> Graph:
        """The graph of what `outputs` and the state depend on, and of the observed tensors."""
        state = tuple(self._carried(name, variable) for name, variable in self.variables.items())
        inputs = (*self._inputs, *(part.before for part in state))
        used = self._ancestors([*outputs, *(part.after for part in state)], set()).union(inputs)
        for name in filter(self._writers.__contains__, self.observed):
            needed = self._ancestors([name], used, only_internal=True)
            if all(each == name or (x := self.tensors[each]).internal or x.data is not None for each in needed):
                used |= needed
        tensors = {name: tensor for name, tensor in self.tensors.items() if name in used}
        nodes = tuple(node for name, node in self._writers.items() if name in used)
        absent = (
            f"{self.profile.name} has rules for the layer {name!r}, which this model lacks. "
            "`qconv inspect --names` lists its layers."
            for name in self._absent_layers
        )
        remarks = tuple(dict.fromkeys((*self.remarks, *absent)))
        return Graph(tensors, nodes, inputs, tuple(outputs), remarks, tuple(sorted(self._features)), state)

    def _carried(self, name: str, variable: Variable) -> Carried:
        """The variable's own name goes to its value after the call."""
        self.origin, self._node_fidelity = variable.writer, self._fidelity
        same = Reshape(variable.now.shape)
        named = self.emit(same, [variable.now], name, variable.before.quantization)
        return Carried(name, self.emit(same, [named]).name, variable.initial)

    def _ancestors(self, names: Sequence[str], known: set[str], only_internal: bool = False) -> set[str]:
        """With the `names` themselves, and without what is `known`."""
        found, pending = set(names), list(names)
        while pending:
            if writer := self._writers.get(pending.pop()):
                new = {name for name in writer.inputs if name not in found and name not in known}
                found |= new
                pending += (name for name in new if self.tensors[name].internal or not only_internal)
        return found

    def internal_names(self, names: Iterable[str]) -> dict[str, str]:
        """New names, for one of the several times that a subgraph is lowered."""
        return {name: f"{self._unused_name()} {name}" for name in names}

    def _unused_name(self) -> str:
        return f"{_INTERNAL}{len(self.tensors)}"
