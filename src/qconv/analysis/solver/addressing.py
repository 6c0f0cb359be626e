"""Where a loop nest finds each element in memory, and the ways in which its index arithmetic can be off."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple, Self

import numpy as np

from qconv.arithmetic.types import Array
from qconv.graph.tensor import Shape


class Axis(NamedTuple):
    name: str
    letter: str


_SPATIAL = {1: [Axis("column", "W")], 2: [Axis("row", "H"), Axis("column", "W")]}
_SPATIAL[3] = [Axis("plane", "D"), *_SPATIAL[2]]


def image_axes(rank: int) -> tuple[Axis, ...]:
    """Of a tensor with its channels last."""
    middle = _SPATIAL.get(rank - 2) or [Axis(f"axis-{at} slice", str(at)) for at in range(1, rank - 1)]
    return (Axis("sample", "N"), *middle, Axis("channel", "C"))[-rank:]


def weight_axes(rank: int) -> tuple[Axis, ...]:
    taps = (Axis(f"kernel {axis.name}", axis.letter) for axis in image_axes(rank)[1:-1])
    return Axis("output channel", "O"), *taps, Axis("input channel", "I")


@dataclass(frozen=True)
class Addressing:
    """The element at an index is taken from place start + sum(index * step)."""

    order: Shape
    """The axes as they really lie in memory, outermost first."""
    steps: Shape
    start: int = 0

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int]) -> Self:
        steps = {axis: math.prod(shape[inner] for inner in order[at + 1 :]) for at, axis in enumerate(order)}
        return cls(tuple(order), tuple(steps[axis] for axis in range(len(shape))))

    def places(self, indices: Iterable[Array]) -> Array:
        """`indices` may stop short of the last axes."""
        return sum((index * step for index, step in zip(indices, self.steps, strict=False)), np.array(self.start))


class Slip(NamedTuple):
    addressing: Addressing
    words: str
    """To follow the tensor's name and "is" or "are"."""
    is_reordering: bool = False
    is_reversal: bool = False
    is_common: bool = False


def slips(right: Addressing, shape: Shape, axes: Sequence[Axis], verb: str, sizes: Iterable[int]) -> Iterator[Slip]:
    """Each of the terms of the address wrong in turn. `sizes` are other numbers that the kernel has at hand."""
    long = [axis for axis in right.order if shape[axis] > 1]
    seen = {(tuple(long), *(right.steps[axis] for axis in long), 0)}
    for slip in (
        *_reorderings(right, shape, axes, verb),
        *_reversals(right, shape, axes, verb),
        *_missteps(right, shape, axes, verb, {*sizes, *shape}),
    ):
        order, steps, start = vars(slip.addressing).values()
        if (key := (tuple(axis for axis in order if axis in long), *(steps[axis] for axis in long), start)) not in seen:
            seen.add(key)
            yield slip


def _reorderings(right: Addressing, shape: Shape, axes: Sequence[Axis], verb: str) -> Iterator[Slip]:
    def spelt(order: Shape) -> str:
        return "".join("1" if shape[axis] == 1 and axes[axis].letter == "I" else axes[axis].letter for axis in order)

    first, *spatial, last = range(len(shape)) if len(shape) > 1 else (0, 0)
    common = [(first, *spatial, last), (first, last, *spatial)]
    common += [(*spatial, last, first), (last, *spatial, first)] * (axes[0].letter == "O")
    if len(spatial) == 2:
        order = tuple({spatial[0]: spatial[1], spatial[1]: spatial[0]}.get(axis, axis) for axis in right.order)
        words = f"{verb} with the {axes[1].name}s and {axes[2].name}s swapped"
        yield Slip(
            replace(right, steps=Addressing.dense(shape, order).steps), words, is_reordering=True, is_common=True
        )
    for order in (*common, *permutations(right.order)) if 1 < len(shape) < 5 else common * (len(shape) > 1):
        other = Addressing.dense(shape, order)
        words = f"{verb} as {spelt(order)} instead of {spelt(right.order)}"
        yield Slip(replace(right, steps=other.steps), words, is_reordering=True, is_common=order in common)
    for order in common * (len(shape) > 1 and verb == "read"):
        words = f"stored as {spelt(order)} but read as {spelt(right.order)}"
        yield Slip(replace(right, order=order), words, is_reordering=True)


def _reversals(right: Addressing, shape: Shape, axes: Sequence[Axis], verb: str) -> Iterator[Slip]:
    spatial = tuple(axis for axis in range(1, len(shape) - 1) if shape[axis] > 1)
    for chosen in (spatial, *((axis,) for axis in range(len(shape))), (*spatial, len(shape) - 1)):
        steps = tuple(-step if axis in chosen else step for axis, step in enumerate(right.steps))
        start = sum((shape[axis] - 1) * right.steps[axis] for axis in chosen)
        names = " and ".join(f"{axes[axis].name}s" for axis in chosen)
        words = f"{verb} with the {names} in reverse order"
        yield Slip(replace(right, steps=steps, start=start), words, is_reversal=True, is_common=chosen == spatial)


def _missteps(right: Addressing, shape: Shape, axes: Sequence[Axis], verb: str, sizes: set[int]) -> Iterator[Slip]:
    long = [axis for axis in right.order if shape[axis] > 1]
    for axis in long:
        name, step = axes[axis].name, right.steps[axis]
        for sign, words in ((1, "too far on"), (-1, "too early")):
            yield Slip(replace(right, start=sign * step), f"{verb} one {name} {words}")
        yield Slip(_stepping(right, axis, 0), f"{verb} at the first {name} for every {name}")
    for kept in [(), *((axis,) for axis in long)] * (len(long) > 1):
        steps = tuple(step and int(axis in kept) for axis, step in enumerate(right.steps))
        words = f"by the {axes[kept[0]].name} alone" if kept else "at the first value only"
        yield Slip(replace(right, steps=steps), f"{verb} {words}")
    if 0 in (right.steps[axis] for axis in long):
        yield Slip(Addressing.dense(shape, right.order), f"{verb} without being broadcast", is_common=True)
        by_position = (*Addressing.dense((*shape[:-1], 1), right.order).steps[:-1], 0)
        yield Slip(replace(right, steps=by_position), f"{verb} by position, not by channel")
    for axis in long[1:]:
        size = shape[axis]
        aligned = (-(-size // unit) * unit for unit in (2, 4, 8, 16))
        for other in sorted({*sizes, *aligned, size - 1, size + 1, size + 2, 2 * size, size // 2}):
            steps = Addressing.dense((*shape[:axis], other, *shape[axis + 1 :]), right.order).steps
            yield Slip(replace(right, steps=steps), f"{verb} as if there were {other} {axes[axis].name}s, not {size}")
    for axis in long:
        step = right.steps[axis]
        partial = (step // size for size in shape if step % size == 0)
        for other in sorted({*right.steps, *partial, *shape, 1, 2 * step, step - 1, step + 1}):
            words = f"{verb} with {other} values from one {axes[axis].name} to the next, not {step}"
            yield Slip(_stepping(right, axis, other), words)


def _stepping(right: Addressing, axis: int, step: int) -> Addressing:
    return replace(right, steps=(*right.steps[:axis], step, *right.steps[axis + 1 :]))
