"""Strided views of buffers. Reshapes, transposes and slices cost nothing for as long as they stay views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from qconv.arithmetic.types import DType
from qconv.graph.tensor import Shape

Order: TypeAlias = tuple[int, ...]
"""Axes from the slowest in memory to the fastest."""


def plain_order(rank: int) -> Order:
    return tuple(range(rank))


def channels_last_order(rank: int, channels_last: bool) -> Order:
    return plain_order(rank) if channels_last else (0, *range(2, rank), 1)


@dataclass(frozen=True)
class View:
    """The offset and the strides count elements."""

    buffer: int
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, buffer: int, dtype: DType, shape: Shape, order: Order | None = None) -> Self:
        strides, stride = [0] * len(shape), 1
        for axis in reversed(order or plain_order(len(shape))):
            strides[axis], stride = stride, stride * shape[axis]
        return cls(buffer, dtype, shape, tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Order:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: (-abs(self.strides[axis]), -self.shape[axis])))

    @property
    def byte_range(self) -> tuple[int, int]:
        """From the lowest byte of the buffer that this view holds to just past the highest."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return (self.offset + low) * self.dtype.itemsize, (self.offset + high + 1) * self.dtype.itemsize

    def is_contiguous_along(self, axis: int) -> bool:
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def is_dense(self, order: Order | None = None) -> bool:
        return self.same_places(replace(self, strides=View.dense(0, self.dtype, self.shape, order).strides))

    def same_places(self, other: "View") -> bool:
        steps = zip(self.shape, self.strides, other.strides, strict=True)
        return (self.buffer, self.offset) == (other.buffer, other.offset) and all(n == 1 or a == b for n, a, b in steps)

    def transposed(self, order: Sequence[int]) -> Self:
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def sliced(self, ranges: Sequence[range]) -> Self:
        axes = list(zip(ranges, self.strides, strict=True))
        offset = self.offset + sum(kept.start * stride for kept, stride in axes)
        strides = tuple(stride * (kept.step if len(kept) > 1 else 1) for kept, stride in axes)
        return replace(self, shape=tuple(map(len, ranges)), strides=strides, offset=offset)

    def narrowed(self, axis: int, start: int, size: int) -> Self:
        return self.sliced([range(start, start + size) if at == axis else range(n) for at, n in enumerate(self.shape)])

    def repeated(self, axis: int, count: int) -> Self:
        """With a new axis after `axis`, along which each element recurs."""
        at = axis + 1
        shape, strides = (*self.shape[:at], count, *self.shape[at:]), (*self.strides[:at], 0, *self.strides[at:])
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> Self:
        strides = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(strides))

    def reshaped(self, shape: Shape) -> Self | None:
        """None if no strides can express it. The view must not be empty."""
        runs = [(size, stride) for size, (stride,) in merged_axes(self.shape, [self.strides])]
        strides, remaining, stride = [], 1, 1
        for size in reversed(shape):
            if remaining == 1 and size > 1:
                remaining, stride = runs.pop()
            if remaining % size:
                return None
            strides.append(stride)
            remaining, stride = remaining // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


def merged_axes(shape: Shape, strides: Sequence[Sequence[int]]) -> list[tuple[int, tuple[int, ...]]]:
    """(size, each view's stride) for the fewest axes that walk several views of one shape in the same order."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == tuple(step * size for step in steps):
            size *= axes.pop()[0]
        axes.append((size, steps))
    return axes
