"""Expressions."""

from collections import Counter

import numpy as np

from qconv.arithmetic.expr import Expr, apply
from qconv.arithmetic.types import Array
from qconv.graph.ops.map import Map
from qconv.reference.engine import compute


def evaluate(expr: Expr, *inputs: Array) -> Array:
    parts, values = expr.parts(), dict[Expr, Array]()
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
    return np.asarray(values[expr])


@compute.register
def _map(op: Map, *inputs: Array) -> Array:
    return evaluate(op.expression(*inputs), *inputs)
