"""What the formats share: a registry of operators, and the checked view of a node that each is lowered from."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from qconv.arithmetic.expr import expect
from qconv.arithmetic.overrides import Facts
from qconv.arithmetic.profile import Fidelity, LayerKind
from qconv.arithmetic.types import INT32, INT64, Array
from qconv.errors import InvalidValueError
from qconv.frontend.builder import Builder
from qconv.frontend.facts import layer_facts
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.source import SourceGraph, SourceNode
from qconv.graph.tensor import Quantization, Tensor

MANY = 2**31
ACCELERATOR_CODE = {
    "CUSTOM ethos-u": "code for an Ethos-U (use the file that Vela was given)",
    "CUSTOM edgetpu-custom-op": "code for an Edge TPU (use the file that its compiler was given)",
}

Refusal: TypeAlias = Callable[[SourceNode], str | None]
_Lower = TypeVar("_Lower", bound=Callable[[Any], object])


@dataclass(frozen=True)
class Operator:
    lower: Callable[[Any], Any]
    """Takes the format's `NodeView`."""
    least: int
    most: int
    constants: Container[int]
    """The inputs whose values lowering needs: weights, scales, shapes and axes."""
    unread: Container[int]
    """The inputs of which only the shape and the type matter."""
    refusal: Refusal
    """Names the variant of the operator that a node asks for, if that one is not supported."""
    padded_axis: int | None
    """Set if the data decides the output's length on this axis. It is lowered at its longest, and filled up with -1."""

    def constant_inputs(self, node: SourceNode) -> list[str]:
        return [name for index, name in enumerate(node.inputs) if index in self.constants]

    def check_counts(self, node: SourceNode) -> None:
        where = f"{node.kind} node {node.name!r}"
        if not self.least <= len(node.inputs) <= self.most:
            most = "" if self.most == self.least else " or more" if self.most == MANY else f" to {self.most}"
            raise InvalidValueError(f"{where}: expected {self.least}{most} input(s), found {len(node.inputs)}")
        if not any(node.outputs):
            raise InvalidValueError(f"{where}: expected an output, found none")


class Registry(dict[str, Operator]):
    """The operators of a format, by the name that its files give them."""

    def lowers(
        self,
        *kinds: str,
        inputs: int | tuple[int, int] = 1,
        constants: Container[int] = (),
        unread: Container[int] = (),
        refusal: Refusal = lambda node: None,
        padded_axis: int | None = None,
    ) -> Callable[[_Lower], _Lower]:
        """Register the decorated function. `inputs` is their number, or the least and the most."""
        least, most = (inputs, inputs) if isinstance(inputs, int) else inputs

        def register(lower: _Lower) -> _Lower:
            self.update(dict.fromkeys(kinds, Operator(lower, least, most, constants, unread, refusal, padded_axis)))
            return lower

        return register

    def shaping_inputs(self, source: SourceGraph) -> frozenset[str]:
        """The inputs of the model whose values decide the `constants` of some node."""
        needed: set[str] = set()
        for node in reversed(source.nodes):
            operator = self[node.kind]
            if not needed.isdisjoint(filter(None, node.outputs)):
                needed.update(name for index, name in enumerate(node.inputs) if index not in operator.unread)
            needed.update(operator.constant_inputs(node))
        return frozenset(needed.intersection(source.inputs))


class NodeView:
    """One node of the file, as the function that lowers it sees it."""

    def __init__(self, origin: SourceNode, builder: Builder) -> None:
        self.origin, self.builder, self.profile = origin, builder, builder.profile
        self._facts: Facts = {}

    def learn(self, facts: Facts) -> None:
        """Take up the profile's overrides that hold, now that these facts about the node are known too."""
        if self.profile.overrides:
            self._facts = {"layer": (self.origin.name, *self.origin.outputs), **self._facts, **facts}
            self.profile = self.builder.rules_at(self.profile, self._facts)

    def learn_layer(self, op: Conv, x: Tensor, multipliers: ArrayLike = (), kind: LayerKind | None = None) -> None:
        if self.profile.overrides:
            self.learn(layer_facts(op, x.shape, x.dtype, multipliers, kind))

    def tensor(self, name: str) -> Tensor:
        if variable := self.builder.variables.get(name):
            return variable.now
        if name not in self.builder.tensors:
            raise InvalidValueError(f"it reads {name!r} before anything writes it")
        return self.builder.tensors[name]

    def has(self, index: int) -> bool:
        return any(self.origin.inputs[index : index + 1])

    def optional(self, index: int) -> Tensor | None:
        return self.tensor(self.origin.inputs[index]) if self.has(index) else None

    def input(self, index: int = 0) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise InvalidValueError(f"input {index} is missing")
        return tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(len(self.origin.inputs))]

    def array(self, index: int) -> Array:
        """The values of an input that is among the operator's `constants`."""
        return self.builder.value(self.input(index))

    def scalar(self, index: int) -> Array:
        if (x := self.input(index)).size != 1:
            raise InvalidValueError(f"{x.name!r}: expected one value, got shape {x.shape}")
        return self.array(index).reshape(())

    def integers(self, index: int, count: int | None = None) -> list[int]:
        """The values of an input that holds sizes or axes."""
        expect(x := self.input(index), (INT32, INT64))
        if count is not None and x.size != count:
            raise InvalidValueError(f"{x.name!r}: expected {count} value(s), got shape {x.shape}")
        self.builder.limits.check("nodes", x.size, f"length of {x.name!r}")
        return self.array(index).reshape(-1).tolist()

    def inner(
        self,
        op: Op,
        *inputs: Tensor | Array,
        quantization: Quantization | None = None,
        fidelity: Fidelity | None = None,
    ) -> Tensor:
        """A node on the way to the output."""
        return self.builder.emit(op, inputs, None, quantization, fidelity)


def positive_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) != len(axes):
        raise InvalidValueError(f"expected distinct axes from {-rank} to {rank - 1}, got {list(axes)}")
    return tuple(axis % rank for axis in axes)


def positive_axis(axis: int, rank: int) -> int:
    return positive_axes([axis], rank)[0]


def expect_rank(x: Tensor, *ranks: int) -> None:
    if len(x.shape) not in ranks:
        raise InvalidValueError(f"{x.name!r}: expected rank {' or '.join(map(str, ranks))}, got shape {x.shape}")
