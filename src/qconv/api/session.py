"""A model under one profile: lowers and prepares it for each input shape, and runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from qconv.api.feeds import Feeds
from qconv.api.options import Engine, thread_count
from qconv.api.recent import Recent
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import Array, DType
from qconv.errors import InvalidValueError, QConvError
from qconv.frontend import lower
from qconv.frontend.builder import ValueNeededError
from qconv.graph.batching import is_batch_of
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Shape, Tensor
from qconv.runtime.executable import Executable
from qconv.runtime.prepare import prepare


@dataclass
class _Lowered:
    graph: Graph
    executables: dict[tuple[Engine, bool], Executable] = field(default_factory=dict)
    splits_into_samples: bool | None = None


class Session:
    def __init__(
        self, source: SourceGraph, profile: Profile, threads: int | None, engine: Engine, limits: Limits
    ) -> None:
        self.source, self.profile, self.threads, self.engine, self.limits = source, profile, threads, engine, limits
        self._thread_count = thread_count(threads)
        self._parameters: frozenset[str] = frozenset()
        self._lowered: Recent[object, _Lowered] = Recent()
        self.direct: Recent[tuple[Shape, DType], Callable[[Sequence[Array]], list[Array]]] = Recent()
        """For a single input of a shape and type that needs no fitting, the call that gives the outputs."""

    def __reduce__(self) -> tuple[object, ...]:
        # Machine code stays behind: the receiver may have another CPU.
        return Session, (self.source, self.profile, self.threads, self.engine, self.limits)

    def under(self, profile: Profile) -> "Session":
        return Session(self.source, profile, self.threads, self.engine, self.limits)

    def declared_graph(self) -> Graph | None:
        """The graph for the file's own shapes, or None if it takes an input to settle it."""
        declared = [self.source.tensors[name].shape for name in self.source.inputs]
        if any(shape is None or not all(isinstance(size, int) for size in shape[1:]) for shape in declared):
            return None
        shapes = tuple(tuple(size if isinstance(size, int) else 1 for size in shape or ()) for shape in declared)
        try:
            return self._lower(shapes, {}).graph
        except ValueNeededError:
            return None
        except QConvError:
            if list(shapes) == declared:
                raise
            return None  # a symbolic first axis need not be a batch, so 1 may be too small for it

    def graph(self, feeds: Feeds) -> Graph:
        """The graph that runs one sample of `feeds`."""
        return self._lower_for(feeds).graph

    def executable(self, feeds: Feeds, engine: Engine, traced: bool = False) -> Executable:
        return self._prepared(self._lower_for(feeds), engine, traced)

    def run(self, feeds: Feeds, engine: Engine, traced: bool = False) -> dict[str, Array]:
        """The outputs by name, or with `traced` every tensor."""
        lowered = self._lower_for(feeds)
        if feeds.samples is None and self._splits_into_samples(lowered, feeds):
            # One sample at a time keeps the working set in cache, and one plan serves every batch size.
            feeds = Feeds(tuple(x[:, None] for x in feeds.arrays), len(feeds.arrays[0]), merged=True)
            lowered = self._lower_for(feeds)
        graph, executable = lowered.graph, self._prepared(lowered, engine, traced)
        arrays = [x for name, x in zip(self.source.inputs, feeds.arrays, strict=True) if name in graph.inputs]
        if feeds.samples is not None:
            copied = (name for name, x in zip(graph.inputs, arrays, strict=True) if not x.flags.c_contiguous)
            for name in (*copied, *_wanted(graph, traced)):
                tensor = graph.tensors[name]
                self.limits.check(
                    "tensor_bytes", feeds.samples * tensor.nbytes, f"bytes of {feeds.samples} of {name!r}"
                )
        if feeds.samples is None:
            results = executable.run(arrays)
            if (
                engine == self.engine
                and len(arrays) == len(feeds.arrays) == 1
                and _wanted(graph, traced) == graph.outputs
            ):
                self.direct.remember((arrays[0].shape, arrays[0].dtype), executable.run)
        elif self._parameters and feeds.samples:
            singles = [self.run(feeds.sample(index), engine, traced).values() for index in range(feeds.samples)]
            results = [feeds.restacked(np.stack(values)) for values in zip(*singles, strict=True)]
        else:
            results = [feeds.restacked(result) for result in executable.run_stack(arrays)]
        return dict(zip(_wanted(graph, traced), results, strict=True))

    def _prepared(self, lowered: _Lowered, engine: Engine, traced: bool) -> Executable:
        if (engine, traced) not in lowered.executables:
            graph, wanted = lowered.graph, _wanted(lowered.graph, traced)
            lowered.executables[engine, traced] = prepare(
                lambda: (graph, wanted), engine, self._thread_count, self.limits
            )
        return lowered.executables[engine, traced]

    def _lower_for(self, feeds: Feeds) -> _Lowered:
        while True:
            if self._parameters and feeds.samples == 0:
                raise InvalidValueError(f"inputs {sorted(self._parameters)} shape the model: expected a sample")
            arrays = zip(self.source.inputs, feeds.sample(0).arrays, strict=True) if self._parameters else ()
            try:
                return self._lower(feeds.shapes, {name: x for name, x in arrays if name in self._parameters})
            except ValueNeededError as needed:
                self._parameters |= needed.inputs

    def _lower(self, shapes: tuple[Shape, ...], values: dict[str, Array]) -> _Lowered:
        key = (shapes, *((name, x.tobytes()) for name, x in values.items()))
        if known := self._lowered.get(key):
            return known
        inputs = []
        for name, shape in zip(self.source.inputs, shapes, strict=True):
            declared = self.source.tensors[name]
            self.limits.check_tensor(name, shape, declared.dtype.itemsize)
            data = values[name].copy() if name in values else None
            inputs.append(Tensor(name, shape, declared.dtype, declared.quantization, data))
        return self._lowered.remember(key, _Lowered(lower(self.source, self.profile, inputs, self.limits)))

    def _splits_into_samples(self, lowered: _Lowered, feeds: Feeds) -> bool:
        if lowered.splits_into_samples is None:
            single = tuple((1, *shape[1:]) for shape in feeds.shapes)
            try:
                lowered.splits_into_samples = (
                    not self._parameters
                    and all(feeds.shapes)
                    and single != feeds.shapes
                    and is_batch_of(lowered.graph, self._lower(single, {}).graph)
                )
            except QConvError:
                lowered.splits_into_samples = False
        return lowered.splits_into_samples


def _wanted(graph: Graph, traced: bool) -> tuple[str, ...]:
    return graph.traced if traced else tuple(dict.fromkeys(graph.outputs))
