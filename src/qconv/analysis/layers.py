"""Reruns parts of a lowered graph. A layer is the nodes between tensors whose values are known."""

import dataclasses
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from blake3 import blake3

from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import Array
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph, Node
from qconv.graph.ops.base import Op, Result
from qconv.graph.ops.conv import Conv
from qconv.graph.tensor import Tensor
from qconv.graph.window import Window
from qconv.reference import run_op
from qconv.reference.conv import accumulators, finished
from qconv.reference.memory import peak_bytes, working_bytes

Compute: TypeAlias = Callable[..., Array]
Values: TypeAlias = Mapping[str, Array]
_MOST_SHARED_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class Opaque(Op):
    """Arithmetic that no operator of the graph can state. Only a `Layer` runs it."""

    compute: Compute

    def result(self, *inputs: Tensor) -> Result:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Layer:
    graph: Graph
    nodes: tuple[Node, ...]
    """In order. The last one writes the layer's tensor."""
    inputs: tuple[str, ...]

    @property
    def output(self) -> str:
        return self.nodes[-1].output

    @property
    def operator(self) -> str:
        return self.nodes[-1].kind

    @property
    def named(self) -> list[str]:
        """The tensors written here that the file has names for."""
        return [node.output for node in self.nodes if not self.graph.tensors[node.output].internal]

    def values(self, known: Values) -> dict[str, Array]:
        """Every tensor that the layer reads or writes."""
        values = {name: known[name] for name in self.inputs}
        for node in self.nodes:
            values |= {name: data for name in node.inputs if (data := self.graph.tensors[name].data) is not None}
            operands = [values[name] for name in node.inputs]
            op = node.op
            values[node.output] = op.compute(*operands) if isinstance(op, Opaque) else run_op(op, *operands)
        return values

    def run(self, known: Values) -> Array:
        return self.values(known)[self.output]

    def changed(self, changes: Mapping[Node, Op | Compute]) -> "Layer":
        """This layer with other operators in some nodes. A plain function stands for an operator of its own."""
        ops = {node: op if isinstance(op, Op) else Opaque(op) for node, op in changes.items()}
        nodes = tuple(dataclasses.replace(node, op=ops[node]) if node in ops else node for node in self.nodes)
        return dataclasses.replace(self, nodes=nodes)

    def ending_at(self, name: str, known: Container[str]) -> "Layer":
        layer = layers_of(dataclasses.replace(self.graph, nodes=self.nodes), known)[name]
        return dataclasses.replace(layer, graph=self.graph)

    def fingerprint(self) -> Hashable:
        """Equal for layers that compute the same from the same tensors, whatever their internal names."""
        places: dict[str, Hashable] = {node.output: place for place, node in enumerate(self.nodes)}
        places |= {name: name for name in self.inputs}
        return tuple(
            (_op_fingerprint(node), *(places.get(n, fingerprint(self.graph.tensors[n].data)) for n in node.inputs))
            for node in self.nodes
        )


def layers_of(graph: Graph, known: Container[str]) -> dict[str, Layer]:
    """For each known tensor that the graph computes, what leads to it from the nearest known ones."""
    writers = {node.output: (place, node) for place, node in enumerate(graph.nodes)}
    layers = {}
    for last in graph.nodes:
        if last.output not in known:
            continue
        found, pending = {last.output}, list(last.inputs)
        inputs: dict[str, None] = {}
        while pending:
            name = pending.pop()
            if graph.tensors[name].data is not None or name in found:
                continue
            if name in known or name not in writers:
                inputs[name] = None
            else:
                found.add(name)
                pending += writers[name][1].inputs
        nodes = tuple(node for _, node in sorted(writers[name] for name in found))
        layers[last.output] = Layer(graph, nodes, tuple(inputs))
    return layers


def work(graph: Graph, nodes: Sequence[Node]) -> int:
    """The cost of rerunning `nodes`, roughly in values written. Searches count it so that they end alike everywhere."""
    return sum(
        2000 + graph.tensors[node.output].size * (1 + node.op.window.taps // 4 if isinstance(node.op, Conv) else 1)
        for node in nodes
    )


def fingerprint(value: object) -> Hashable:
    """Equal for operators, rules and arrays with equal contents."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, blake3(np.ravel(value).view(np.uint8).data).digest()
    if isinstance(value, Rescale | Window):
        return value
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return type(value).__qualname__, *((name, fingerprint(getattr(value, name))) for name in fields)
    if isinstance(value, tuple | list):
        return tuple(map(fingerprint, value))
    if isinstance(value, dict):
        return fingerprint(sorted(value.items()))
    return value


_OP_FINGERPRINTS: WeakKeyDictionary[Node, Hashable] = WeakKeyDictionary()


def _op_fingerprint(node: Node) -> Hashable:
    """Kept, because hashing a layer's weights costs more than running it."""
    if node not in _OP_FINGERPRINTS:
        _OP_FINGERPRINTS[node] = fingerprint(node.op)
    return _OP_FINGERPRINTS[node]


class SharedRuns:
    """Runs one input under several profiles, computing each node once for all that agree up to it."""

    def __init__(self, inputs: Values, limits: Limits | None = None) -> None:
        self.inputs, self._limits, self._held = inputs, limits or Limits(), 0
        self._results: dict[Hashable, tuple[Hashable, Array]] = {}
        self._latest_sums: dict[str, tuple[Any, Array]] = {}

    def _run(self, node: Node, key: tuple[Any, ...], operands: list[Array]) -> Array:
        """Many profiles differ in their rule and yet agree in their bytes, so the next one may want the same sums."""
        op = node.op
        if not isinstance(op, Conv) or op.order or self._held > _MOST_SHARED_BYTES:
            return run_op(op, *operands)
        summing = [part for name, part in key[0][1:] if name != "requantizer"], key[1:]
        if self._latest_sums.get(node.output, [None])[0] != summing:
            self._latest_sums[node.output] = summing, accumulators(op, *operands)
        with np.errstate(all="ignore"):
            return finished(op, self._latest_sums[node.output][1])

    def trace(self, graph: Graph, state: Values | None = None) -> dict[str, Array]:
        """With the state that the step starts from, which is `state`, or among the inputs, or the initial one."""
        self._limits.check("arena_bytes", peak_bytes(graph, graph.traced), "bytes of working memory")
        given = {name: tensor.data for name, tensor in graph.tensors.items() if tensor.data is not None}
        inputs = {part.before: (state or {}).get(part.name, part.initial) for part in graph.state} | dict(self.inputs)
        given |= {name: inputs[name] for name in graph.inputs}
        values = {name: (fingerprint(x), x) for name, x in given.items()}
        for node in graph.nodes:
            key = (_op_fingerprint(node), *(values[name][0] for name in node.inputs))
            if key not in self._results:
                operands, output = [graph.tensors[name] for name in node.inputs], graph.tensors[node.output]
                self._held += output.nbytes
                needed = self._held + working_bytes(node.op, operands, output.shape)
                self._limits.check("arena_bytes", needed, "bytes of working memory")
                result = self._run(node, key, [values[name][1] for name in node.inputs])
                self._results[key] = fingerprint(result), result
            values[node.output] = self._results[key]
        return {name: values[name][1] for name in (*graph.traced, *graph.inputs)}
