"""Fits the float model's inputs and outputs to the quantized model's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from qconv.analysis.accuracy.activations import INPUT, activations_of
from qconv.analysis.accuracy.grid import Grid
from qconv.analysis.accuracy.layouts import Order, arranged, transpositions
from qconv.analysis.accuracy.tally import squares
from qconv.api.model import Model, TensorInfo, session_of
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.graph.tensor import Shape

_ALIKE = 0.25
"""The squared distance of two outputs, as a share of their energy, up to which it tells that they are the same."""


def real(x: Array, grid: Grid | None) -> Array:
    return x if grid is None or x.dtype.kind == "f" else grid.real(x)


class Link(NamedTuple):
    """An input or output of the quantized model, and the float model's."""

    name: str
    float_name: str
    order: Order


@dataclass(frozen=True)
class Twin:
    model: Model
    inputs: tuple[Link, ...]
    outputs: tuple[Link, ...]
    grids: Mapping[str, Grid]
    """Of the quantized model's integer inputs and outputs."""

    @classmethod
    def of(cls, model: Model, twin: Model, grids: Mapping[str, Grid], sample: Mapping[str, Array]) -> Self:
        if len(model.inputs) != len(twin.inputs) or model.stateful != twin.stateful:
            raise _misfit("inputs", _declared(model), _declared(twin))
        fitted = cls(twin, tuple(_input_links(model, twin, sample)), (), grids)
        _check_is_float(twin, fitted.feeds(sample))
        ours = dict(zip((info.name for info in model.outputs), model.run(sample), strict=True))
        ours = {name: real(y, grids.get(name)) for name, y in ours.items()}
        lengths_vary = bool(session_of(model).survey["padded"])
        links = tuple(_output_links(ours, fitted.run(sample), lengths_vary))
        return cls(twin, fitted.inputs, links, grids)

    def feeds(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        """The real values of a sample, in the float model's layout."""
        infos, feeds = {info.name: info for info in self.model.inputs}, {}
        for name, float_name, order in self.inputs:
            x, info = sample[name], infos[float_name]
            x = real(x, self.grids.get(name)).astype(info.dtype) if info.dtype.kind == "f" else x
            if self.model.stateful and x.ndim > len(info.shape or ()):
                feeds[float_name] = np.stack([_in_layout(step, order, info) for step in x])
            else:
                feeds[float_name] = _in_layout(x, order, info)
        return feeds

    def run(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        return dict(zip((info.name for info in self.model.outputs), self.model.run(self.feeds(sample)), strict=True))


def aligned(ours: Array, theirs: Array, order: Order) -> tuple[Array, Array]:
    """In the float model's layout. Where the data decides a length, the shorter output is filled up with 0."""
    if ours.size == theirs.size:
        return arranged(ours, order, theirs.shape), theirs
    if ours.ndim != theirs.ndim:
        raise _misfit("an output", str(list(ours.shape)), str(list(theirs.shape)))
    shape = np.maximum(ours.shape, theirs.shape)
    first, second = (np.pad(y, [(0, more) for more in shape - y.shape]) for y in (ours, theirs))
    return first, second


def _check_is_float(model: Model, arrays: Mapping[str, Array]) -> None:
    """Hybrid TFLite layers pass, since some models are published in no better form."""
    session = session_of(model)
    for x in activations_of(session.source, session.graph(session.fit(arrays).sample(0))).values():
        if session.edges.family == "onnx" or not (x.is_dynamic or x.operator == INPUT):
            raise InvalidValueError(
                f"float model: expected the model before quantization, but this one quantizes {x.name!r}: "
                "are the two swapped?"
            )


def _input_links(model: Model, twin: Model, sample: Mapping[str, Array]) -> Iterator[Link]:
    free = list(twin.inputs)
    for info in sorted(model.inputs, key=lambda info: info.name not in {each.name for each in twin.inputs}):
        shape = sample[info.name].shape
        shape = shape[-len(info.shape) :] if model.stateful and info.shape else shape
        fitting = [
            (other, order)
            for other in sorted(free, key=lambda other: other.name != info.name)
            for order in _input_orders(len(shape))
            if (other.shape == info.shape and not order)
            or _settled([shape[axis] for axis in order] or shape, other) is not None
        ]
        if not fitting:
            raise _misfit("inputs", _listed({name: x.shape for name, x in sample.items()}), _declared(twin))
        other, order = fitting[0]
        free.remove(other)
        yield Link(info.name, other.name, order)


def _input_orders(rank: int) -> list[Order]:
    """As it is, with the last axis second, and with the second axis last."""
    return [(), (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)] if rank > 2 else [()]


def _settled(shape: Sequence[int], info: TensorInfo) -> Shape | None:
    """The input's shape for these sizes, if they fit it apart from axes of one."""
    if info.shape is None:
        return tuple(shape)
    if len(shape) == len(info.shape) and all(a == b for a, b in zip(shape, info.shape, strict=True) if type(b) is int):
        return tuple(shape)
    stated = tuple(size if isinstance(size, int) else 1 for size in info.shape)
    return stated if [n for n in stated if n != 1] == [n for n in shape if n != 1] else None


def _in_layout(x: Array, order: Order, info: TensorInfo) -> Array:
    x = x.transpose(order) if order else x
    return np.ascontiguousarray(x).reshape(_settled(x.shape, info) or x.shape)


def _output_links(ours: Mapping[str, Array], theirs: Mapping[str, Array], lengths_vary: bool) -> list[Link]:
    """Converters rename outputs and change their order, so the values decide among those of one shape."""
    choices = []
    for place, (name, y) in enumerate(ours.items()):
        for other_place, (other, z) in enumerate(theirs.items()):
            orders = transpositions(y.shape, z.shape) or [()] * (lengths_vary and y.ndim == z.ndim)
            for rank, order in enumerate(orders):
                a, b = (np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in aligned(y, z, order))
                distance = squares(a - b) / (squares(a) + squares(b) or 1)
                is_unlike = distance > _ALIKE
                doubt = is_unlike, name != other, 0 if is_unlike else distance, abs(place - other_place), rank
                choices.append((doubt, Link(name, other, order)))
    links: dict[str, Link] = {}
    for _, link in sorted(choices):
        if link.name not in links and all(link.float_name != each.float_name for each in links.values()):
            links[link.name] = link
    if len(links) < min(len(ours), len(theirs)):
        raise _misfit("outputs", *(_listed({name: y.shape for name, y in each.items()}) for each in (ours, theirs)))
    return [links[name] for name in ours if name in links]


def _declared(model: Model) -> str:
    return _listed({info.name: info.shape for info in model.inputs}) + " with state" * model.stateful


def _listed(shapes: Mapping[str, Sequence[object] | None]) -> str:
    return ", ".join(f"{name!r} {'of any shape' if x is None else list(x)}" for name, x in shapes.items())


def _misfit(what: str, ours: str, theirs: str) -> InvalidValueError:
    return InvalidValueError(f"float model: expected {what} like the quantized model's {ours}, found {theirs}")
