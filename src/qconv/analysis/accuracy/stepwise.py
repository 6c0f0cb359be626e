"""Runs the float model one tensor at a time, so that any tensor can be changed on the way with nothing recompiled."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qconv.api.options import thread_count
from qconv.api.session import Session
from qconv.arithmetic.types import Array
from qconv.forking import PREPARING
from qconv.graph.lowered import Graph, Node
from qconv.runtime.executable import Executable
from qconv.runtime.prepare import prepare

OUTPUT = ""
"""Reads the tensors that harm is measured on."""


class Edit(NamedTuple):
    tensor: str
    change: Callable[[Array], Array]
    readers: Collection[str] | None = None
    """The steps that see the change, if not all do."""


@dataclass(frozen=True, eq=False)
class Step:
    graph: Graph
    executable: Executable

    def run(self, read: Callable[[str], Array]) -> Array:
        return self.executable.run([read(name) for name in self.graph.inputs])[0]


class Stepwise:
    def __init__(self, session: Session, graph: Graph, measured: Sequence[str]) -> None:
        self.graph, self.measured, self._session = graph, measured, session
        self._owners = _owners(graph)
        groups: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            if node.output in self._owners:
                groups[self._owners[node.output]].append(node)
        self.steps = {node.output: self._step(groups[node.output]) for node in graph.nodes if node.output in groups}
        self.readers: dict[str, list[str]] = defaultdict(list)
        for name, step in self.steps.items():
            for each in step.graph.inputs:
                self.readers[each].append(name)
        for name in measured:
            self.readers[name].append(OUTPUT)

    def with_nodes(self, nodes: Iterable[Node]) -> dict[str, Step]:
        """The steps that hold these nodes in place of their own. Other weights need no other code."""
        new = {node.output: node for node in nodes}
        changed = dict.fromkeys(self._owners[name] for name in new)
        return {name: self._step([new.get(x.output, x) for x in self.steps[name].graph.nodes]) for name in changed}

    def values(
        self, given: Mapping[str, Array], edits: Sequence[Edit] = (), swaps: Mapping[str, Step] | None = None
    ) -> dict[str, Array]:
        """Every tensor as it is computed, before its own edits."""
        run = _Run(dict(given), edits)
        for name, step in (self.steps | dict(swaps or {})).items():
            run.compute(name, step)
        return run.values

    def outputs(
        self, values: Mapping[str, Array], edits: Sequence[Edit] = (), swaps: Mapping[str, Step] | None = None
    ) -> list[Array]:
        """The measured tensors after these changes. Whatever they cannot reach keeps its `values`."""
        run, swaps = _Run(dict(values), edits), swaps or {}
        changed = {edit.tensor for edit in edits}
        for name, step in self.steps.items():
            if name in swaps or not changed.isdisjoint(step.graph.inputs):
                run.compute(name, swaps.get(name, step))
                changed.add(name)
                for each in step.graph.inputs:
                    if self.readers[each][-1] == name:
                        del run.values[each]
        return [run.read(name, OUTPUT) for name in self.measured]

    def _step(self, nodes: Sequence[Node]) -> Step:
        session, written = self._session, {node.output for node in nodes}
        tensors = {name: self.graph.tensors[name] for node in nodes for name in (*node.inputs, node.output)}
        inputs = tuple(name for name, x in tensors.items() if x.data is None and name not in written)
        graph = Graph(tensors, tuple(nodes), inputs, (nodes[-1].output,))
        with PREPARING:
            executable = prepare(
                lambda: (graph, graph.outputs), session.engine, thread_count(session.threads), session.limits
            )
        return Step(graph, executable)


class _Run:
    def __init__(self, values: dict[str, Array], edits: Sequence[Edit]) -> None:
        self.values, self._edited = values, dict[tuple[int, ...], Array]()
        self._edits: dict[str, list[tuple[int, Edit]]] = defaultdict(list)
        for index, edit in enumerate(edits):
            self._edits[edit.tensor].append((index, edit))

    def compute(self, name: str, step: Step) -> None:
        self.values[name] = step.run(lambda each: self.read(each, name))

    def read(self, name: str, reader: str) -> Array:
        x, applied = self.values[name], tuple[int, ...]()
        for index, edit in self._edits.get(name, ()):
            if edit.readers is None or reader in edit.readers:
                if (applied := (*applied, index)) not in self._edited:
                    self._edited[applied] = edit.change(x).astype(x.dtype, copy=False)
                x = self._edited[applied]
        return x


def _owners(graph: Graph) -> dict[str, str]:
    """The step of each node that matters. Steps end at the file's tensors, and at any that two steps read."""
    named, owners = set(graph.traced), dict[str, str]()
    readers: dict[str, set[str]] = defaultdict(set)
    for node in reversed(graph.nodes):
        if (name := node.output) in named or readers[name]:
            owners[name] = name if name in named or len(readers[name]) > 1 else min(readers[name])
            for each in node.inputs:
                readers[each].add(owners[name])
    return owners
