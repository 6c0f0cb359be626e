"""The graph that both engines run: shapes known, constants folded, each node's rule resolved."""

from collections.abc import Collection
from dataclasses import dataclass

from qconv.arithmetic.profile import Fidelity
from qconv.arithmetic.types import Array
from qconv.graph.ops.base import Op
from qconv.graph.ops.conv import Conv
from qconv.graph.tensor import Tensor

_BYTES_PER_TENSOR = 2**11


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    inputs: tuple[str, ...]
    output: str
    name: str = ""
    kind: str = ""
    """The operator's name in the file."""
    fidelity: Fidelity = "untested"
    warnings: tuple[str, ...] = ()
    """What the runtime is known to get wrong in such a node."""


@dataclass(frozen=True, eq=False)
class Carried:
    """A part of the state. One step's `after` is the next one's `before`."""

    name: str
    after: str
    initial: Array

    @property
    def before(self) -> str:
        return before_step(self.name)


def before_step(variable: str) -> str:
    """The input that holds a variable's value. It is the same under all profiles."""
    return f"\0before {variable}"


@dataclass(frozen=True, eq=False)
class Graph:
    tensors: dict[str, Tensor]
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    remarks: tuple[str, ...] = ()
    """What a user should know about how the runtime treats this model."""
    features: tuple[tuple[str, str], ...] = ()
    """Each operator with each type, rank and attribute that it was lowered for."""
    state: tuple[Carried, ...] = ()
    """Its parts are the last of the `inputs`."""
    padded: tuple[tuple[str, int], ...] = ()
    """Each tensor whose length on this axis depends on the data. It is filled up with -1."""

    @property
    def given(self) -> tuple[str, ...]:
        """The inputs that come from the caller."""
        return self.inputs[: len(self.inputs) - len(self.state)]

    @property
    def traced(self) -> tuple[str, ...]:
        """The inputs, computed tensors and outputs that the file has names for, in order."""
        names = (*self.inputs, *(node.output for node in self.nodes))
        return tuple(dict.fromkeys((*(name for name in names if not self.tensors[name].internal), *self.outputs)))

    def last_readers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.inputs}

    def constant_bytes(self) -> int:
        """Roughly what the graph itself takes."""
        weights = sum(node.op.weights.nbytes for node in self.nodes if isinstance(node.op, Conv))
        return weights + sum(_BYTES_PER_TENSOR + x.nbytes * (x.data is not None) for x in self.tensors.values())

    def caveats(self, profile: str, results: Collection[str]) -> list[str]:
        """One line if these tensors rest on a node that is not verified, and otherwise none."""
        needed, doubtful = {*results, *(part.after for part in self.state)}, []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                doubtful += [node] * (node.fidelity != "verified")
        if not doubtful:
            return []
        marks = ", ".join(sorted({node.fidelity for node in doubtful}))
        first = self.positions()[self.nodes.index(doubtful[-1])]
        count = len({node.name for node in doubtful})
        return [f"not verified under {profile}: {count} layer{'s' * (count > 1)} ({marks}), first #{first}"]

    def positions(self) -> list[int]:
        """For each node, the `#N` of its output or, if that has no name, of the first tensor that it leads to."""
        found = {name: position for position, name in enumerate(self.traced)}
        found |= {part.after: found[part.name] for part in self.state}
        for node in reversed(self.nodes):
            found |= {name: found[node.output] for name in node.inputs if self.tensors[name].internal}
        return [found[node.output] for node in self.nodes]
