"""Decides where each tensor lives, and in which order of axes."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from qconv.arithmetic.types import Array
from qconv.compiler.plan import Buffer
from qconv.graph.lowered import Graph
from qconv.graph.ops.conv import Conv
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Concat, Pad, Slice, Transpose
from qconv.graph.ops.reduction import Pool
from qconv.graph.tensor import Shape, Tensor
from qconv.kernels.views import Order, View, channels_last_order, plain_order

_LONG_RUN = 128


class Storage:
    def __init__(self, graph: Graph, wanted: Sequence[str]) -> None:
        self.buffers: list[Buffer] = []
        self._tensors = graph.tensors
        self.views = {name: self._new("input", graph.tensors[name]) for name in graph.inputs}
        self.results = {name: self._new("output", graph.tensors[name]) for name in wanted}
        self._wishes = _wishes(graph, wanted)
        self._parts: dict[str, tuple[str, int, int]] = {}
        for node in graph.nodes:
            if isinstance(node.op, Concat):
                start = 0
                for name in node.inputs:
                    self._parts.setdefault(name, (node.output, node.op.axis, start))
                    start += graph.tensors[name].shape[node.op.axis]

    def view(self, name: str) -> View:
        if name not in self.views:
            data = self._tensors[name].data
            assert data is not None
            self.views[name] = self.constant(data)
        return self.views[name]

    def constant(self, data: Array) -> View:
        self.buffers.append(Buffer("constant", data.nbytes, np.array(data, order="C", copy=None)))
        return View.dense(len(self.buffers) - 1, data.dtype, data.shape)

    def laid_out(self, data: Array, shape: Shape, order: Order) -> View:
        """A constant that broadcasts to `shape`, in this order. A small one is repeated, to give a kernel long runs."""
        sizes, run = [1] * (len(shape) - data.ndim) + list(data.shape), 1
        for axis in reversed(order) if 1 < data.size < _LONG_RUN else ():
            # Along an axis where it does not change, a kernel takes it as a scalar.
            if run < _LONG_RUN and run * shape[axis] <= _LONG_RUN**2 and (run > 1 or shape[axis] < _LONG_RUN):
                sizes[axis] = shape[axis]
            run *= shape[axis]
        return self.constant(np.broadcast_to(data, sizes).transpose(order)).transposed(np.argsort(order).tolist())

    def temporary(self, like: Tensor | View, order: Order | None = None) -> View:
        return self._new("arena", like, order)

    def wish(self, name: str, otherwise: Order) -> Order:
        """The order that the tensor's readers would like."""
        return self._wishes.get(name, otherwise)

    def allocate(self, name: str, order: Order, suits: Callable[[View], object] | None = None) -> View:
        """A place to compute a tensor: in the caller's result or inside its concatenation if that `suits`."""
        if name in self.views:
            return self.views[name]
        tensor = self._tensors[name]

        def acceptable(view: View) -> bool:
            return bool(suits(view)) if suits else not view.shape or view.is_contiguous_along(_fastest(view, order))

        view = self.results.get(name)
        if (view is None or not acceptable(view)) and name in self._parts and tensor.size:
            whole, axis, start = self._parts[name]
            view = self._allocate_whole(whole, order).narrowed(axis, start, tensor.shape[axis])
        self.views[name] = view if view and acceptable(view) else self.temporary(tensor, order)
        return self.views[name]

    def _allocate_whole(self, name: str, order: Order) -> View:
        # Outermost first: a long chain of concatenations would otherwise recurse as deep as it is long.
        chain = [name]
        while chain[-1] in self._parts and chain[-1] not in self.views:
            chain.append(self._parts[chain[-1]][0])
        for whole in reversed(chain):
            self.allocate(whole, order)
        return self.views[name]

    def _new(self, kind: Literal["input", "output", "arena"], like: Tensor | View, order: Order | None = None) -> View:
        self.buffers.append(Buffer(kind, like.size * like.dtype.itemsize))
        return View.dense(len(self.buffers) - 1, like.dtype, like.shape, order)


def _fastest(view: View, order: Order) -> int:
    return next((axis for axis in reversed(order) if view.shape[axis] > 1), 0)


def _wishes(graph: Graph, wanted: Sequence[str]) -> dict[str, Order]:
    """Convolutions and pools want channels last, and the wish passes back through whatever does not care."""
    wishes = {name: plain_order(len(graph.tensors[name].shape)) for name in wanted}
    for node in reversed(graph.nodes):
        op, wish = node.op, wishes.get(node.output)
        if isinstance(op, Conv | Pool):
            wishes[node.inputs[0]] = channels_last_order(len(graph.tensors[node.inputs[0]].shape), op.channels_last)
        elif wish and isinstance(op, Transpose):
            wishes.setdefault(node.inputs[0], tuple(op.order[axis] for axis in wish))
        elif wish and isinstance(op, Map | Pad | Slice | Concat | Gather):
            for name in node.inputs:
                if len(graph.tensors[name].shape) == len(wish):
                    wishes.setdefault(name, wish)
    return wishes
