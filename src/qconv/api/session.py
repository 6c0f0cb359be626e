"""A model under one profile: makes it ready for each input shape, and runs it."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from qconv.api.direct import Call
from qconv.api.feeds import Feeds, Inputs
from qconv.api.fitting import Fitter
from qconv.api.later_stages import LaterStages
from qconv.api.options import Engine, thread_count
from qconv.api.recent import Recent
from qconv.api.variant import Variant, lowered_for
from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import Array
from qconv.cache import MODELS
from qconv.compiler.artifact import Port
from qconv.errors import InvalidValueError, QConvError
from qconv.forking import PREPARING, cached_property
from qconv.formats.snapshot import Snapshot
from qconv.graph.limits import Limits
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Shape
from qconv.runtime.executable import Executable
from qconv.runtime.prepare import prepare
from qconv.runtime.steps import Steps

if TYPE_CHECKING:
    from qconv.graph.lowered import Graph


def _first_stage(read: Callable[[], SourceGraph]) -> SourceGraph:
    with PREPARING:
        from qconv.frontend.stages import first_stage

        return first_stage(read())


class _Ready(NamedTuple):
    variant: Variant
    executables: dict[tuple[Engine, bool, bool], Executable]

    def footprint(self) -> dict[int, int]:
        blocks = (block for executable in list(self.executables.values()) for block in executable.footprint().items())
        return {id(self): self.variant.nbytes, **dict(blocks)}


class Session:
    def __init__(
        self, origin: Snapshot | SourceGraph, profile: Profile, threads: int | None, engine: Engine, limits: Limits
    ) -> None:
        """Only a `Snapshot` has the content by which the cache knows a model."""
        self.origin, self.profile, self.threads, self.engine, self.limits = origin, profile, threads, engine, limits
        self._read_whole = origin.source if isinstance(origin, Snapshot) else lambda: origin
        self._read_source = cache(partial(_first_stage, self._read_whole))
        self._cacheable = origin if isinstance(origin, Snapshot) and engine == "native" else None
        self._thread_count = thread_count(threads)
        self._ready: Recent[object, _Ready] = Recent()
        self._shared: WeakValueDictionary[object, Executable] = WeakValueDictionary()
        self._latest: dict[tuple[Engine, bool], Executable] = {}
        self._fitter = Fitter(self._cacheable)
        self.direct: dict[tuple[object, ...], Call] = {}
        """By the `form_of` the inputs as a caller gave them: the call that gives the outputs with no more checks."""

    def __reduce__(self) -> tuple[object, ...]:
        # Machine code stays behind: the receiver may have another CPU.
        return Session, (self.origin, self.profile, self.threads, self.engine, self.limits)

    @property
    def source(self) -> SourceGraph:
        """Up to where the data decides a length. Only `run` goes beyond that."""
        return self._read_source()

    @property
    def edges(self) -> SourceGraph:
        """A graph with at least the inputs and outputs. Unlike `source`, it costs a warm start nothing."""
        return self.origin.edges() if isinstance(self.origin, Snapshot) else self.origin

    @cached_property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self.edges.inputs)

    @property
    def unseen_layers(self) -> list[str]:
        """A remark if `graph` ends before the model does."""
        if set(self.edges.outputs) <= set(self.source.outputs):
            return []
        return [f"The layers after {next(iter(self.survey['padded']))!r} are left out: the data decides its length."]

    def under(self, profile: Profile) -> "Session":
        session = Session(self.origin, profile, self.threads, self.engine, self.limits)
        session.survey = self.survey
        return session

    def check(self) -> None:
        """Raise whatever shows without an input. The cache remembers only models that passed."""
        if self._recalled:
            return
        from qconv.frontend import check_supported

        check_supported(self._read_whole())
        self.declared_graph()
        if snapshot := self._cacheable:
            MODELS.put_record(self._check_key(snapshot), snapshot.record() | {"survey": self.survey})

    def _check_key(self, snapshot: Snapshot) -> tuple[object, ...]:
        return "checked", snapshot.content_digest(), self.profile, self.limits

    @cached_property
    def _recalled(self) -> dict[str, Any] | None:
        """What the cache kept of an earlier `check`."""
        record = (snapshot := self._cacheable) and MODELS.get_record(self._check_key(snapshot))
        return record if snapshot and record and snapshot.recall(record) else None

    def declared_graph(self) -> "Graph | None":
        """The graph for the file's own shapes, or None if it takes an input to settle it."""
        declared = [self.edges.tensors[name].shape for name in self.edges.inputs]
        if self.shaping_inputs or self.edges.has_open_sizes:
            return None
        shapes = tuple(tuple(size if isinstance(size, int) else 1 for size in shape or ()) for shape in declared)
        try:
            variant = self._ready_with(shapes, {}).variant
        except QConvError:
            if list(shapes) == declared:
                raise
            return None  # a symbolic first axis need not be a batch, so 1 may be too small for it
        return variant.graph()

    def fit(self, inputs: Inputs) -> Feeds:
        return self._fitter.fit(self, inputs)

    def graph(self, feeds: Feeds) -> "Graph":
        """The graph that runs one sample of `feeds`."""
        return self._ready_for(feeds).variant.graph()

    def graph_under(self, profile: Profile, feeds: Feeds) -> "Graph":
        """`graph` under another profile, with nothing prepared for running it."""
        if profile == self.profile:
            return self.graph(feeds)
        values = self._shaping_values(feeds.sample(0)) if self.shaping_inputs else {}
        return lowered_for(self.source, profile, self.limits, feeds.shapes, values)

    def variant(self, feeds: Feeds) -> Variant:
        return self._ready_for(feeds).variant

    def executable(self, feeds: Feeds, engine: Engine, traced: bool = False) -> Executable:
        return self._executable(self._ready_for(feeds), engine, traced, by_sample=False)

    def run(self, feeds: Feeds, engine: Engine, traced: bool = False) -> dict[str, Array]:
        """The outputs by name, or with `traced` every tensor."""
        if self.edges.variables:
            return self.run_in_time(feeds, engine, traced)[0]
        if not self.survey["padded"]:
            return self._run_samples(feeds, engine, traced)
        if feeds.samples is not None:
            name = next(iter(self.survey["padded"]))
            raise InvalidValueError(
                f"inputs: expected one sample, as the data decides the length of {name!r}; got {feeds.samples}"
            )
        return self._later_stages.finish(self._run_samples(feeds, engine, traced), engine, traced)

    @cached_property
    def _later_stages(self) -> LaterStages:
        settings = {name: getattr(self, name) for name in ("profile", "threads", "engine", "limits")}
        return LaterStages(self.survey["padded"], self.edges.outputs, self._read_whole, partial(Session, **settings))

    def run_in_time(self, feeds: Feeds, engine: Engine, traced: bool) -> tuple[dict[str, Array], dict[str, Array]]:
        """As `run`, with each sample starting from the state that the last one left. Also gives the final state."""
        first, count = feeds.sample(0) if feeds.samples else feeds, 1 if feeds.samples is None else feeds.samples
        if feeds.samples and any((x != x[0]).any() for x in self._shaping_values(feeds).values()):
            raise InvalidValueError(f"inputs {self.shaping_inputs} shape the model: expected the same at every step")
        steps = Steps(self.executable(first, engine, traced), self.state_for(first, feeds.state))
        given = dict(zip(self.edges.inputs, feeds.arrays, strict=True))
        stacks = [given[port.name][None] if feeds.samples is None else given[port.name] for port in steps.inputs]
        self._check_stack(count, steps.outputs)
        results = [y[0, ...] if feeds.samples is None else feeds.restacked(y) for y in steps.run_stack(count, stacks)]
        return dict(zip((port.name for port in steps.outputs), results, strict=True)), steps.state

    def state_for(self, feeds: Feeds, state: Mapping[str, Array] | None) -> Mapping[str, Array]:
        """`state` in the order of the graph's inputs, or else the initial one."""
        initial = self.variant(feeds).initial_state
        if state is None:
            return initial
        for name, x in initial.items():
            if (found := state.get(name)) is None or (found.shape, found.dtype) != (x.shape, x.dtype):
                held = "nothing" if found is None else f"{found.dtype} of shape {found.shape}"
                raise InvalidValueError(f"variable {name!r}: this input needs {x.dtype} of shape {x.shape}, got {held}")
        return {name: state[name] for name in initial}

    def _check_stack(self, samples: int, ports: Iterable[Port]) -> None:
        total = 0
        for name, shape, dtype in ports:
            total += (nbytes := samples * math.prod(shape) * dtype.itemsize)
            self.limits.check("tensor_bytes", nbytes, f"bytes of {samples} of {name!r}")
        self.limits.check("arena_bytes", total, f"bytes of the results of {samples} samples")

    def _run_samples(self, feeds: Feeds, engine: Engine, traced: bool) -> dict[str, Array]:
        ready = self._ready_for(feeds)
        # One sample at a time keeps the working set in cache, and one artifact serves every batch size.
        if by_sample := feeds.samples is None and ready.variant.divides_into_samples:
            feeds = Feeds(tuple(x[:, None] for x in feeds.arrays), len(feeds.arrays[0]), merged=True)
        executable, edges = self._executable(ready, engine, traced, by_sample), self.edges
        given = dict(zip(edges.inputs, feeds.arrays, strict=True))
        arrays, names = [given[port.name] for port in executable.inputs], [port.name for port in executable.outputs]
        if feeds.samples is None:
            return dict(zip(names, executable.run(arrays), strict=True))
        copied = (port for port in executable.inputs if not given[port.name].flags.c_contiguous)
        self._check_stack(feeds.samples, (*copied, *executable.outputs))
        if self.shaping_inputs and not by_sample:
            singles = [self.run(feeds.sample(index), engine, traced).values() for index in range(feeds.samples)]
            results = [np.stack(values) for values in zip(*singles, strict=True)]
        else:
            results = executable.run_stack(arrays)
        return dict(zip(names, map(feeds.restacked, results), strict=True))

    def _executable(self, ready: _Ready, engine: Engine, traced: bool, by_sample: bool) -> Executable:
        variant, executables = ready
        if (key := (engine, traced, by_sample)) in executables:
            return executables[key]
        with PREPARING:
            if key in executables:  # another thread was quicker
                return executables[key]
            sample_digest = variant.sample_digest if by_sample or not variant.is_batch else None
            if (executable := self._shared.get((sample_digest, engine, traced))) is None:
                identity = variant.digest and (sample_digest or variant.digest, traced)
                lowered = partial(variant.lowered, by_sample, traced)
                earlier, threads = self._latest.get((engine, traced)), self._thread_count
                executable = prepare(
                    lowered, engine, threads, self.limits, identity, self.edges.has_open_sizes, earlier
                )
                self._latest[engine, traced] = executable
            if sample_digest:
                self._shared[sample_digest, engine, traced] = executable
            executables[key] = executable
            self._trim()
        return executables[key]

    def _trim(self) -> None:
        if self._ready.trim():
            self.direct.clear()  # or it would keep alive what was forgotten

    @cached_property
    def survey(self) -> dict[str, Any]:
        """What running needs to know of the nodes. The cache keeps it, so that a warm start reads none."""
        if self._recalled:
            return self._recalled["survey"]
        with PREPARING:
            from qconv.frontend import padded_outputs, shaping_inputs

            return {
                "shaping_inputs": sorted(shaping_inputs(self.source)),
                "padded": padded_outputs(self.source),
                "flattens": any(node.kind in ("RESHAPE", "FULLY_CONNECTED") for node in self.source.nodes),
            }

    @property
    def shaping_inputs(self) -> list[str]:
        """The inputs whose values lowering needs. Each new value of them makes a new variant."""
        return self.survey["shaping_inputs"]

    def _shaping_values(self, feeds: Feeds) -> dict[str, Array]:
        arrays = zip(self.edges.inputs, feeds.arrays, strict=True)
        return {name: x for name, x in arrays if name in self.shaping_inputs}

    def _ready_for(self, feeds: Feeds) -> _Ready:
        if not (shaping := self.shaping_inputs):
            return self._ready_with(feeds.shapes, {})
        if feeds.samples == 0:
            raise InvalidValueError(f"inputs {shaping} shape the model: expected a sample")
        return self._ready_with(feeds.shapes, self._shaping_values(feeds.sample(0)))

    def _ready_with(self, shapes: tuple[Shape, ...], values: dict[str, Array]) -> _Ready:
        key = (shapes, *((name, x.tobytes()) for name, x in values.items()))
        if known := self._ready.get(key):
            return known
        model_digest = self._cacheable.digest() if self._cacheable else None
        with PREPARING:
            variant = Variant(self._read_source, self.profile, self.limits, shapes, values, model_digest)
        for earlier in list(self._ready.values()):
            earlier.variant.forget_graph()  # it may hold a copy of the weights
        ready = self._ready[key] = _Ready(variant, {})
        self._trim()
        return ready
