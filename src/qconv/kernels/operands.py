"""How the elementwise and reducing kernels walk several views of one shape together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qconv.codegen.isa import Isa
from qconv.codegen.vector import Element, Index, Pointer, Value, concat, element_of, minimum
from qconv.graph.tensor import Shape
from qconv.kernels.base import Emitter, Resize, always_divides, always_one, ceil_div, dot_product, resized_axes, unravel
from qconv.kernels.evaluation import Parts
from qconv.kernels.family import Resources
from qconv.kernels.narrowing import GROUP
from qconv.kernels.tiling import task_count
from qconv.kernels.views import View, merged_axes


class Operand(NamedTuple):
    """A view as an expression reads it. Gathering adds, to each element's place, some indices times a stride."""

    source: View
    """All that may be read."""
    strides: tuple[int, ...]
    indices: tuple[tuple[View, int], ...] = ()

    @classmethod
    def of(cls, view: View) -> "Operand":
        return cls(view, view.strides)

    def transposed(self, order: Sequence[int]) -> "Operand":
        indices = tuple((view.transposed(order), stride) for view, stride in self.indices)
        return Operand(self.source, tuple(self.strides[axis] for axis in order), indices)


class Access(NamedTuple):
    """An `Operand` as a kernel holds it."""

    buffer: str
    element: Element
    strides: tuple[int, ...]
    indices: tuple[tuple["Access", int], ...] = ()

    def resized(self, resize: Resize) -> "Access":
        indices = tuple((index.resized(resize), resize(stride)) for index, stride in self.indices)
        return self._replace(strides=resized_axes(self.strides, resize), indices=indices)

    def is_regular(self, axis: int) -> bool:
        """Whether one load, or one scalar, serves a whole vector along this axis."""
        return self.strides[axis] in (0, 1) and not self.gathers_along(axis)

    def gathers_along(self, axis: int) -> bool:
        return any(index.strides[axis] for index, _ in self.indices)


class Walk(NamedTuple):
    """Operands over the fewest axes that visit their elements in the same order."""

    shape: Shape
    accesses: tuple[Access, ...]
    views: dict[str, View]

    @classmethod
    def of(cls, shape: Shape, operands: Sequence[Operand], first_inner: int = 0) -> "Walk":
        """No axis before `first_inner` merges with one from there on. Either side keeps at least one axis."""
        flat = [x for operand in operands for x in (operand, *(Operand.of(view) for view, _ in operand.indices))]
        axes = []
        for side in (slice(first_inner), slice(first_inner, None)) if first_inner else (slice(None),):
            axes += merged_axes(shape[side], [x.strides[side] for x in flat]) or [(1, (0,) * len(flat))]
        strides, names = zip(*(steps for _, steps in axes), strict=True), dict[View, str]()

        def access(operand: Operand) -> Access:
            name, own = names.setdefault(operand.source, f"operand{len(names)}"), next(strides)
            indices = tuple((access(Operand.of(view)), stride) for view, stride in operand.indices)
            return Access(name, element_of(operand.source.dtype), own, indices)

        accesses = tuple(map(access, operands))
        return cls(tuple(size for size, _ in axes), accesses, {name: view for view, name in names.items()})


class Line:
    """One operand along one axis, from a corner. What does not change along the axis is worked out once."""

    def __init__(self, k: Emitter, access: Access, corner: Sequence[Index], axis: int) -> None:
        self._k, self._stride = k, access.strides[axis]
        self.start = k.buffer(access.buffer, access.element) + dot_product(corner, access.strides)
        self._indices = []
        for index, stride in access.indices:
            line = Line(k, index, corner, axis)
            if index.strides[axis]:
                self._indices.append((line, stride))
            else:
                self.start += line.start.load() * stride
        self._scalar = None if self._stride or self._indices else self.start.load()

    def load(self, at: Index, count: int, offset: Index = 0) -> Parts:
        """`count` elements, filled up to whole vectors with repeats of them."""
        if self._scalar is not None and isinstance(offset, int) and not offset:
            return [self._scalar]
        first = self.start + offset + at * self._stride
        if self._stride == 1 and not self._indices:
            found = first.load(count)
        else:
            found = concat([self._element(first, at, lane).load(1) for lane in range(count)])
        return [found.widened(vectors_for(self._k.isa, count) * self._k.isa.lanes)]

    def store(self, at: Index, value: Value) -> None:
        first = self.start + at * self._stride
        if self._stride == 1 or value.lanes == 1:
            first.store(value)
        else:
            for lane in range(value.lanes):
                (first + lane * self._stride).store(value.lane(lane))

    def _element(self, first: Pointer, at: Index, lane: int) -> Pointer:
        for line, stride in self._indices:
            first += (line.start + (at + lane) * line._stride).load() * stride
        return first + lane * self._stride


def vectors_for(isa: Isa, count: int) -> int:
    return ceil_div(count, isa.lanes)


def best_width(resources: Resources, length: int, cost: float) -> int:
    """How many elements to take at once along `length`, at `cost` for each vector. The last piece overlaps another."""
    if resources.tile and resources.tile[0] <= length:
        return resources.tile[0]
    isa = resources.isa
    widths = [min(vectors * isa.lanes, length) for vectors in (GROUP, 2, 1)]
    widths += [length] if length < GROUP * isa.lanes else []
    return min(widths, key=lambda width: ceil_div(length, width) * (vectors_for(isa, width) * cost + 6 + cost / 2))


def walking_cost(isa: Isa, accesses: Sequence[Access], axis: int) -> float:
    """Of loading or storing one vector of each."""
    return sum(access.strides[axis] / 2 if access.is_regular(axis) else 2 * isa.lanes for access in accesses)


@dataclass(frozen=True)
class Grid:
    """Divides a shape into units, and those among tasks."""

    shape: Shape
    piece: Shape
    """The extent of a unit along the last axes."""
    per_task: int

    @classmethod
    def of(cls, shape: Shape, piece: Shape, work: float, threads: int) -> "Grid":
        return cls(shape, piece, ceil_div(cls(shape, piece, 1).tasks, task_count(work, threads)))

    def resized(self, resize: Resize) -> "Grid":
        return Grid(resized_axes(self.shape, resize), resized_axes(self.piece, resize), resize(self.per_task))

    @property
    def _counts(self) -> Shape:
        outer = len(self.shape) - len(self.piece)
        return (*self.shape[:outer], *map(ceil_div, self.shape[outer:], self.piece))

    @property
    def tasks(self) -> int:
        return ceil_div(math.prod(self._counts), self.per_task)

    def corners(self, k: Emitter, overlapping: bool = False) -> Iterator[list[Index]]:
        """Where each unit of this task starts. If `overlapping`, one at an edge is moved back to be whole."""
        counts, first = self._counts, 0 if always_one(self.tasks) else k.f.index * self.per_task
        for unit in k.f.range(first, minimum(first + self.per_task, math.prod(counts))):
            corner = unravel(unit, counts[1:])
            corner[0] = 0 if always_one(counts[0]) else corner[0]
            for axis, extent in enumerate(self.piece, len(counts) - len(self.piece)):
                corner[axis] *= extent
                if overlapping and not always_divides(extent, self.shape[axis]):
                    corner[axis] = minimum(corner[axis], self.shape[axis] - extent)
            yield corner

    def end(self, corner: Sequence[Index], axis: int) -> Index:
        """Of a unit, along one of the last axes, counted from the end."""
        end = corner[axis] + self.piece[axis]
        return end if always_divides(self.piece[axis], self.shape[axis]) else minimum(end, self.shape[axis])
