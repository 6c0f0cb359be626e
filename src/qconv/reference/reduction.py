"""Reductions and pools."""

import math
from functools import reduce

import numpy as np

from qconv.arithmetic.elementwise import larger
from qconv.arithmetic.expr import fma
from qconv.arithmetic.summation import Sum
from qconv.arithmetic.types import INT32, Array, lowest_finite
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Pool, Reduce, Reduction
from qconv.reference.engine import compute
from qconv.reference.windows import from_channels_last, taps, to_channels_last


def _mapped(op: Map | None, x: Array, *others: Array) -> Array:
    return compute(op, x, *others) if op else x


@compute.register
def _reduce(op: Reduce, x: Array) -> Array:
    terms = np.moveaxis(_mapped(op.terms, x), op.axes, range(-len(op.axes), 0))
    kept = terms.shape[: x.ndim - len(op.axes)]
    rows = terms.reshape(math.prod(kept), math.prod(terms.shape[len(kept) :]))
    totals = np.empty(len(rows), rows.dtype)
    if op.function in ("max", "min"):
        # NumPy is slow to reduce many short rows.
        by_rows = np.asfortranarray(rows) if rows.shape[1] < 32 else rows
        totals[:] = getattr(by_rows, op.function)(axis=1) + rows.dtype.type(0)
    else:
        sums = op.sums(x.shape)
        for first, items in enumerate(sums):
            totals[first :: len(sums)] = _total(op.function, rows[first :: len(sums)], items)
    return _mapped(op.finish, np.expand_dims(totals.reshape(kept), op.axes if op.keep_axes else ()))


def _total(function: Reduction, rows: Array, items: Sum) -> Array:
    combine = np.multiply if function == "product" else np.add
    total = np.full(len(rows), combine.identity, rows.dtype)
    for item in items:
        if not isinstance(item, range):
            total = combine(total, _total(function, rows, item))
        elif function == "squares":
            total = reduce(lambda so_far, at: fma(rows[:, at], rows[:, at], so_far), item, total)
        else:
            terms = np.column_stack([total, rows[:, item.start : item.stop : item.step]])
            total = combine.accumulate(terms, axis=1, dtype=rows.dtype)[:, -1]
    return total


@compute.register
def _pool(op: Pool, x: Array) -> Array:
    terms = to_channels_last(_mapped(op.terms, x), op.channels_last)
    start = lowest_finite(terms.dtype) if op.function == "max" else 0
    combine = larger if op.function == "max" else np.add
    y = reduce(combine, taps(terms, op.window, start), np.asarray(start, terms.dtype))
    if op.finish:
        inside = reduce(np.add, taps(np.ones((1, *terms.shape[1:-1], 1), INT32), op.window, 0))
        y = compute(op.finish, y, np.maximum(inside, 1))
    return from_channels_last(np.clip(y, *op.bounds) if op.bounds else y, op.channels_last)
