"""Tells whether the open first axis of a TFLite model is a batch, or an axis that the model works along."""

import numpy as np

from qconv.api.match import profile
from qconv.arithmetic.types import Array
from qconv.errors import QConvError
from qconv.frontend import lower
from qconv.graph.batching import one_sample_of
from qconv.graph.limits import Limits
from qconv.graph.lowered import Graph
from qconv.graph.source import SourceGraph
from qconv.graph.tensor import Shape, Tensor
from qconv.reference import run_graph

_ROWS = 3


def mixes_rows(source: SourceGraph, shapes: dict[str, Shape], stacked: frozenset[str], limits: Limits) -> bool:
    """Whether several rows of the `stacked` inputs at once give other values than one row at a time."""

    def lowered(rows: int) -> Graph:
        sizes = {name: (rows, *shape[1:]) if name in stacked else shape for name, shape in shapes.items()}
        inputs = [Tensor(x.name, sizes[x.name], x.dtype, x.quantization) for x in map(source.tensors.get, sizes) if x]
        # These kernels round each value alike wherever it stands.
        return lower(source, profile("litert-reference"), inputs, limits)

    try:
        if one_sample_of(whole := lowered(_ROWS)):
            return False
        single, rng = lowered(1), np.random.default_rng(0)
        noise = {name: _noise(rng, whole.tensors[name]) for name in whole.inputs}
        names = [name for name in whole.traced if name in single.traced]
        rows = [{n: x[row : row + 1] if n in stacked else x for n, x in noise.items()} for row in range(_ROWS)]
        apart = zip(*(run_graph(single, feeds, names) for feeds in rows), strict=True)
        together = dict(zip(names, run_graph(whole, noise, names), strict=True))
    except QConvError:  # the file fixes the size further on
        return False
    return not all(
        _holds_just(together[name], parts, name in whole.outputs) for name, parts in zip(names, apart, strict=True)
    )


def _noise(rng: np.random.Generator, x: Tensor) -> Array:
    """Plain integers may be indices."""
    if x.dtype.kind == "f":
        return rng.random(x.shape).astype(x.dtype)
    return rng.integers(0, 256 if x.quantization or x.dtype.itemsize == 1 else 2, x.shape).astype(x.dtype)


def _holds_just(whole: Array, parts: tuple[Array, ...], is_output: bool) -> bool:
    """Inside a model, the batch may stand on any axis, and some tensors do not depend on it."""
    if is_output:
        return whole.ndim > 0 and np.array_equal(whole, np.concatenate(parts), equal_nan=True)
    is_shared = all(np.array_equal(whole, part, equal_nan=True) for part in parts)
    return is_shared or np.array_equal(np.sort(whole, None), np.sort(np.stack(parts), None), equal_nan=True)
