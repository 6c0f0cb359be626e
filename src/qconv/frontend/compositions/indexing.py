"""Picking by position: arg-max, gathers of single elements, and resampling."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product

import numpy as np

from qconv.arithmetic import contraction, elementwise
from qconv.arithmetic.expr import Term, cast, constant, equal, expect, require, where
from qconv.arithmetic.rounding import shift_right
from qconv.arithmetic.types import INT32, INT64, Array, DType
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import Emit, Last
from qconv.graph.ops.indexing import Gather, checked_index
from qconv.graph.ops.map import Map
from qconv.graph.ops.movement import Reshape
from qconv.graph.ops.reduction import Reduce
from qconv.graph.tensor import Shape, Tensor


def along(values: Array, axis: int, rank: int) -> Array:
    """A vector shaped to run along one axis of a tensor."""
    return values.reshape(-1, *[1] * (rank - 1 - axis))


def _place_of_match(x: Term, extreme: Term, places: Term, *, otherwise: int) -> Term:
    matches = equal(x, extreme) | ~equal(x, x) if x.dtype.kind == "f" else equal(x, extreme)
    return where(matches, places, otherwise)


def arg_extreme(emit: Emit, x: Tensor, axis: int, largest: bool, last: bool, keep_axis: bool, dtype: DType) -> Last:
    """The first or the `last` index of the largest or smallest value along `axis`. NaN wins."""
    extreme, size = emit(Reduce("max" if largest else "min", (axis,)), x), x.shape[axis]
    places = along(np.arange(size, dtype=np.min_scalar_type(size)), axis, len(x.shape))
    matches = emit(Map(_place_of_match, otherwise=0 if last else size), x, extreme, places)
    return Reduce("max" if last else "min", (axis,), keep_axis, finish=Map(elementwise.convert, dtype=dtype)), matches


def _flat_index(indices: Term, others: Term, *, size: int, stride: int) -> Term:
    return checked_index(indices, size=size) * stride + others


def element_places(emit: Emit, shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """Where in a flat tensor of `shape` each index points: at its own position, except along `axis`."""
    expect(indices, (INT32, INT64))
    others = [other for other in range(len(shape)) if other != axis]
    if len(indices.shape) != len(shape) or any(indices.shape[other] > shape[other] for other in others):
        raise InvalidValueError(f"indices: expected a shape within {shape}, got {indices.shape}")
    grid, strides = (
        np.indices(indices.shape, INT64, sparse=True),
        [math.prod(shape[at + 1 :]) for at in range(len(shape))],
    )
    offsets = sum((grid[other] * strides[other] for other in others), np.zeros((), INT64))
    return emit(Map(_flat_index, size=shape[axis], stride=strides[axis]), indices, offsets)


def _scaled_position(positions: Term, *, shape: Shape) -> Term:
    sizes, positions = np.array(shape[: positions.shape[-1]]), cast(positions, INT64)
    message = f"gather: expected positions inside shape {shape}, got {{}}"
    inside = require(positions, (positions >= 0) & (positions < sizes), message)
    return inside * np.array([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))], INT64)


def gather_positions(emit: Emit, x: Tensor, positions: Tensor) -> Last:
    """The last axis of `positions` holds a position on the leading axes of `x`."""
    expect(positions, (INT32, INT64))
    if not positions.shape or not 1 <= (count := positions.shape[-1]) <= len(x.shape):
        raise InvalidValueError(f"{positions.name!r}: expected positions in shape {x.shape}, got {positions.shape}")
    flat = Reduce("sum", (len(positions.shape) - 1,), False, terms=Map(_scaled_position, shape=x.shape))
    return Gather(0), emit(Reshape((math.prod(x.shape[:count]), *x.shape[count:])), x), emit(flat, positions)


def corners(emit: Emit, x: Tensor, neighbours: Mapping[int, Sequence[Array]]) -> list[Tensor]:
    """`x` at each combination of one list of indices for each axis, the last axis fastest."""
    found = [x]
    for axis, choices in neighbours.items():
        found = [emit(Gather(axis), tensor, indices) for tensor in found for indices in choices]
    return found


def interpolated(
    *corners: Term, weights: tuple[tuple[Array, ...], ...], fraction_bits: int = 0, fused: bool = False
) -> Term:
    """The sum of each corner times its weight on each axis, in the weights' type. An integer result is truncated."""
    dtype = weights[0][0].dtype
    terms = [
        (cast(x, dtype), reduce(elementwise.multiply, map(constant, reversed(factors))))
        for x, factors in zip(corners, product(*weights), strict=True)
    ]
    total = contraction.sum_of_products(terms, fused)
    return cast(shift_right(total, fraction_bits, "truncate") if fraction_bits else total, corners[0].dtype)
