"""A model under one profile, for one set of input shapes. It is lowered only if the cache does not know enough."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from qconv.arithmetic.profile import Profile
from qconv.arithmetic.types import Array
from qconv.cache import MODELS
from qconv.digest import digest
from qconv.forking import PREPARING
from qconv.graph.limits import Limits
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from qconv.graph.lowered import Graph

_BYTES_PER_VARIANT = 2**16


def lowered_for(
    source: SourceGraph, profile: Profile, limits: Limits, shapes: tuple[Shape, ...], values: dict[str, Array]
) -> "Graph":
    with PREPARING:
        from qconv.frontend import lower

        inputs = []
        for name, shape in zip(source.inputs, shapes, strict=True):
            declared = source.tensors[name]
            limits.check_tensor(name, shape, declared.dtype.itemsize)
            inputs.append(Tensor(name, shape, declared.dtype, declared.quantization, values.get(name)))
        return lower(source, profile, inputs, limits)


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
        if not (record := self.digest and MODELS.get_record(self.digest)):
            record = self._new_record()
            if self.digest:
                MODELS.put_record(self.digest, record)
        self.remarks: list[str] = record["remarks"]
        self.calibrated: dict[str, tuple[float, float] | None] = record["calibrated"]
        self.output_shapes: list[list[int]] = record["output_shapes"]
        self.initial_state = {name: _unpacked(*packed) for name, packed in record["state"].items()}
        self.sample_digest: str | None = record["sample_digest"]
        """Of the graph for one sample, if the samples are separate. Batches of every size that agree on it share it."""

    @property
    def divides_into_samples(self) -> bool:
        return self.is_batch and bool(self.sample_digest)

    def graph(self) -> "Graph":
        with PREPARING:
            if (graph := self._graph) is None:
                graph = self._graph = lowered_for(
                    self._source(), self._profile, self._limits, self._shapes, self._values
                )
            return graph

    def forget_graph(self) -> None:
        self._graph = None

    @property
    def nbytes(self) -> int:
        """Roughly, and without the graph."""
        return _BYTES_PER_VARIANT + 2 * sum(x.nbytes for x in (*self._values.values(), *self.initial_state.values()))

    def lowered(self, by_sample: bool, traced: bool) -> tuple["Graph", tuple[str, ...]]:
        """The whole graph or that of one sample, and the tensors that are wanted of it. The state is last."""
        from qconv.graph.batching import one_sample_of

        graph = one_sample_of(self.graph()) if by_sample else self.graph()
        assert graph
        wanted = graph.traced if traced else dict.fromkeys(graph.outputs)
        return graph, (*wanted, *(part.after for part in graph.state))

    def _new_record(self) -> dict[str, Any]:
        """What a warm start wants to know without lowering."""
        from qconv.graph.calibration import calibrated_range

        graph = self.graph()
        return {
            "sample_digest": self._digest_of_one_sample(),
            "remarks": [*graph.caveats(self._profile.name, graph.outputs), *graph.remarks],
            "calibrated": {name: calibrated_range(graph.tensors[name], graph) for name in graph.given},
            "output_shapes": [graph.tensors[name].shape for name in graph.outputs],
            "state": {part.name: _packed(part.initial) for part in graph.state},
        }

    def _digest_of_one_sample(self) -> str | None:
        from qconv.graph.batching import one_sample_of

        graph, source = self.graph(), self._source()
        declared = [source.tensors[name].shape for name in source.inputs]
        # With open sizes, a first batch finds its code compiled anyway, and the digest would slow each new size.
        takes_other_batches = not source.has_open_sizes and any(x and not isinstance(x[0], int) for x in declared)
        sample = one_sample_of(graph) if (self.is_batch or takes_other_batches) and not self._values else None
        if not sample:
            return None
        # An empty batch has other marks, but the same code.
        return digest(replace(sample, nodes=tuple(replace(n, fidelity="verified") for n in sample.nodes), features=()))


def _packed(x: Array) -> tuple[str, Shape, str]:
    return x.dtype.name, x.shape, b64encode(zlib.compress(x.tobytes(), 1)).decode()


def _unpacked(dtype: str, shape: Shape, text: str) -> Array:
    return np.frombuffer(zlib.decompress(b64decode(text)), dtype).reshape(shape)
