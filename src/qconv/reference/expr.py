"""Expressions."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from qconv.arithmetic.expr import Expr, apply
from qconv.arithmetic.types import Array
from qconv.graph.ops.map import Map
from qconv.reference.engine import compute


def evaluations(expr: Expr, *inputs: Array) -> Iterator[tuple[Expr, Array]]:
    """Each part with its value, ending with `expr`."""
    parts, values = expr.parts(), dict[Expr, Array]()
    uses = Counter(operand for part in parts for operand in part.operands)
    for part in parts:
        if part.operands:
            values[part] = apply(part.primitive, part.dtype, [values[x] for x in part.operands], part.detail)
        else:
            values[part] = inputs[part.detail] if part.primitive == "input" else part.detail
        yield part, values[part]
        for operand in part.operands:
            uses[operand] -= 1
            if not uses[operand]:
                del values[operand]


@compute.register
def _map(op: Map, *inputs: Array) -> Array:
    expression = op.expression(*inputs)
    return next(np.asarray(value) for part, value in evaluations(expression, *inputs) if part is expression)
