"""Expressions."""

import math
from collections import Counter

import numpy as np

from qconv.arithmetic.expr import Expr, apply
from qconv.arithmetic.types import Array
from qconv.graph.ops.map import Map
from qconv.reference.engine import CACHED_VALUES, compute


@compute.register
def _map(op: Map, *inputs: Array) -> Array:
    expression = op.expression(*inputs)
    shape, size = expression.shape, math.prod(expression.shape)
    axis = next((at for at, length in enumerate(shape[:-1]) if length > 1), None)
    if axis is None or size <= 4 * CACHED_VALUES or not op.is_uniform(*inputs):
        return _value(expression, *inputs)
    result, step = np.empty(shape, expression.dtype), max(shape[axis] * CACHED_VALUES // size, 1)
    inputs = tuple(x.reshape((1,) * (len(shape) - x.ndim) + x.shape) for x in inputs)
    for start in range(0, shape[axis], step):
        part = (*[slice(None)] * axis, slice(start, start + step))
        result[part] = _value(expression, *(x[part] if x.shape[axis] > 1 else x for x in inputs))
    return result


def _value(expression: Expr, *inputs: Array) -> Array:
    parts, values = expression.parts(), dict[Expr, Array]()
    uses = Counter(operand for part in parts for operand in part.operands)
    for part in parts:
        if part.operands:
            values[part] = apply(part.primitive, part.dtype, [values[x] for x in part.operands], part.detail)
        else:
            values[part] = inputs[part.detail] if part.primitive == "input" else part.detail
        for operand in part.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]
    return np.asarray(values[expression])
