"""A model under one profile, for one set of input shapes. It is lowered only if the cache does not know enough."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import Array
from qconv.cache import MODELS
from qconv.digest import digest
from qconv.graph.limits import Limits
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from qconv.graph.lowered import Graph


class Findings(NamedTuple):
    """What lowering found out, and a warm start must know without it."""

    missing_values: list[str]
    """Inputs that decide weights, scales or shapes, and whose values were not given."""
    sample_digest: str | None
    """Of the graph for one sample, if the samples are separate. Batches of every size that agree on it share it."""


class Variant:
    def __init__(
        self,
        source: Callable[[], SourceGraph],
        profile: Profile,
        limits: Limits,
        shapes: tuple[Shape, ...],
        values: dict[str, Array],
        model_digest: str | None,
    ) -> None:
        """`values` are of the inputs that shape the model. Without a `model_digest`, the cache is left alone."""
        self._source, self._profile, self._limits, self._shapes = source, profile, limits, shapes
        self._values = {name: x.copy() for name, x in values.items()}
        self._graph: Graph | None = None
        self.digest = model_digest and digest(model_digest, profile, limits, shapes, self._values)
        self.is_batch = any(shape[:1] != (1,) for shape in shapes)
        if self.digest and (record := MODELS.get_record(self.digest)):
            self.findings = Findings(*record)
        else:
            self.findings = self._find()
            if self.digest:
                MODELS.put_record(self.digest, self.findings)

    def graph(self) -> "Graph":
        if self._graph is None:
            from qconv.frontend import lower

            source, inputs = self._source(), []
            for name, shape in zip(source.inputs, self._shapes, strict=True):
                declared = source.tensors[name]
                self._limits.check_tensor(name, shape, declared.dtype.itemsize)
                inputs.append(Tensor(name, shape, declared.dtype, declared.quantization, self._values.get(name)))
            self._graph = lower(source, self._profile, inputs, self._limits)
        return self._graph

    def lowered(self, by_sample: bool, traced: bool) -> tuple["Graph", tuple[str, ...]]:
        """The whole graph or that of one sample, and the tensors that are wanted of it."""
        from qconv.graph.batching import one_sample_of

        graph = one_sample_of(self.graph()) if by_sample else self.graph()
        assert graph
        return graph, graph.traced if traced else tuple(dict.fromkeys(graph.outputs))

    def _find(self) -> Findings:
        from qconv.graph.batching import one_sample_of

        if missing := self._missing_values():
            return Findings(missing, None)
        source = self._source()
        declared = [source.tensors[name].shape for name in source.inputs]
        takes_other_batches = any(not shape or not isinstance(shape[0], int) for shape in declared)
        sample = one_sample_of(self.graph()) if (self.is_batch or takes_other_batches) and not self._values else None
        return Findings([], digest(sample) if sample else None)

    def _missing_values(self) -> list[str]:
        from qconv.frontend.builder import ValueNeededError

        try:
            self.graph()
        except ValueNeededError as needed:
            return sorted(needed.inputs)
        return []
