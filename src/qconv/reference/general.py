"""Light operators on any type."""

import math
from collections.abc import Callable

import numpy as np

from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.graph.ops.general import ArgMax, Cast, Gather, Reduce, SumOrder, Ufunc
from qconv.reference.engine import compute


@compute.register
def _ufunc(op: Ufunc, *inputs: Array) -> Array:
    return np.asarray(getattr(np, op.function)(*inputs)).astype(inputs[0].dtype, copy=False)


@compute.register
def _cast(op: Cast, x: Array) -> Array:
    return x.astype(op.dtype)


def check_indices(indices: Array, size: int) -> None:
    if (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise InvalidValueError(f"gather: expected indices into {size} entries, got {outside.flat[0]}")


@compute.register
def _gather(op: Gather, x: Array, indices: Array) -> Array:
    check_indices(indices, x.shape[op.axis])
    return np.take(x, indices, axis=op.axis)


@compute.register
def _arg_max(op: ArgMax, x: Array) -> Array:
    return np.asarray(x.argmax(axis=op.axis), op.dtype)


@compute.register
def _reduce(op: Reduce, x: Array) -> Array:
    if op.order == "numpy":
        return np.asarray(getattr(np, op.function)(np.array(x, order="C"), op.axes, keepdims=op.keep_axes), x.dtype)
    moved = np.moveaxis(x, op.axes, range(-len(op.axes), 0))
    kept = moved.shape[: x.ndim - len(op.axes)]
    sums = _SUMS[op.order](moved.reshape(math.prod(kept), math.prod(moved.shape[len(kept) :]))).reshape(kept)
    return np.expand_dims(sums, op.axes) if op.keep_axes else sums


def _in_order(*parts: Array) -> Array:
    """The sum along axis 1 of the parts laid end to end, one addition after another."""
    values = np.concatenate(parts, axis=1)
    return np.cumsum(values, axis=1, dtype=values.dtype)[:, -1]


def _across_lanes(lanes: Array) -> Array:
    return ((lanes[:, 0] + lanes[:, 2]) + (lanes[:, 1] + lanes[:, 3]))[:, None]


def _vectors(rows: Array, width: int) -> tuple[Array, Array]:
    """Each row as whole vectors, and what is left over."""
    count = rows.shape[1] // width
    return rows[:, : count * width].reshape(len(rows), count, width), rows[:, count * width :]


def _four_lanes(rows: Array) -> Array:
    vectors, rest = _vectors(rows, 4)
    return _in_order(_across_lanes(_in_order(vectors)), rest) if vectors.shape[1] else _in_order(rest)


def _aligned_lanes(rows: Array) -> Array:
    """Two running vectors over the part of each row that is aligned in memory, then its head, then its tail."""
    sums = np.empty(len(rows), rows.dtype)
    for first in range(4):
        head, body = np.split(rows[first::4], [-first * rows.shape[1] % 4], axis=1)
        pairs, rest = _vectors(body, 8)
        odd, tail = _vectors(rest, 4)
        halves = _in_order(pairs).reshape(len(body), 2, 4) if pairs.shape[1] else odd[:, :0]
        lanes = [_across_lanes(_in_order(halves, odd))] if body.shape[1] >= 4 else []
        sums[first::4] = _in_order(*lanes, head, tail)
    return sums


_SUMS: dict[SumOrder, Callable[[Array], Array]] = {
    "in-order": _in_order,
    "four-lanes": _four_lanes,
    "aligned-lanes": _aligned_lanes,
}
