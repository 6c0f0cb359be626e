"""The same tensor with its axes in another order."""

from itertools import permutations
from typing import TypeAlias

from qconv.arithmetic.types import Array
from qconv.graph.tensor import Shape

Order: TypeAlias = tuple[int, ...]
_MOST_AXES = 5


def transpositions(shape: Shape, wanted: Shape) -> list[Order]:
    """The orders of the axes that give `wanted`, give or take axes of one. The nearest to the present one is first."""
    long = [axis for axis, size in enumerate(shape) if size != 1]
    short = tuple(axis for axis, size in enumerate(shape) if size == 1)
    orders = permutations(long) if len(long) <= _MOST_AXES else [tuple(long)]
    sizes = [size for size in wanted if size != 1]
    return [(*short, *order) if list(order) != long else () for order in orders if [shape[a] for a in order] == sizes]


def arranged(x: Array, order: Order, shape: Shape) -> Array:
    """An empty `order` leaves the values in theirs."""
    return (x.transpose(order) if order else x).reshape(shape)
