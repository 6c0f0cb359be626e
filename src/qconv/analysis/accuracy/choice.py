"""Chooses the inputs on which single tensors are studied, which takes a run for each tensor."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator

from qconv.analysis.inspection import macs_of
from qconv.api.model import Model, session_of
from qconv.graph.lowered import Graph
from qconv.io.samples import Sample

_LEAST, _MOST, _MOST_BYTES, _MOST_SHAPES = 4, 256, 2**23, 4
# In multiply-adds of floats: what is spent in all, on one value of a tensor, and on one call.
_BUDGET, _PER_VALUE, _PER_CALL = 4e11, 30, 5e5
_GOLDEN = (math.sqrt(5) - 1) / 2


def affordable(graph: Graph, sample: Sample, with_harm: bool) -> int:
    """How many inputs take about ten seconds and little memory. It does not depend on the machine."""
    run = sum(macs_of(graph, node) + _PER_VALUE * graph.tensors[node.output].size + _PER_CALL for node in graph.nodes)
    runs = 10 + len(graph.traced) * with_harm
    size = sum(x.nbytes for x in sample.arrays.values())
    return max(_LEAST, int(min(_MOST, _BUDGET / (run * runs or 1), _MOST_BYTES / (size or 1))))


class Choice:
    """Keeps `count` of a stream of unknown length. Multiples of the golden ratio spread them evenly, with no period."""

    def __init__(self, model: Model, count: int) -> None:
        self._model, self._count, self._seen = model, count, 0
        self._kept: list[tuple[float, int, Sample]] = []

    def offer(self, sample: Sample) -> None:
        for each in self._moments(sample):
            keep = heapq.heappush if len(self._kept) < self._count else heapq.heappushpop
            keep(self._kept, (-(self._seen * _GOLDEN % 1), self._seen, each))
            self._seen += 1

    def samples(self) -> list[Sample]:
        """Each shape needs a compilation, so only the commonest few take part."""
        kept = [sample for _, _, sample in sorted(self._kept, key=lambda each: each[1])]
        shapes = [session_of(self._model).fit(sample.arrays).shapes for sample in kept]
        common = dict(Counter(shapes).most_common(_MOST_SHAPES))
        return [sample for sample, shape in zip(kept, shapes, strict=True) if shape in common]

    def _moments(self, sample: Sample) -> Iterator[Sample]:
        """With state, the input up to each of its steps."""
        steps = session_of(self._model).fit(sample.arrays).samples if self._model.stateful else None
        if not steps:
            yield sample
        for end in range(steps or 0, 0, -1):
            yield Sample(sample.name, {name: x[:end] for name, x in sample.arrays.items()})
