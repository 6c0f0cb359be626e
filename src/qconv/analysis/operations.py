"""A formula worked through for one element, as lines with the numbers filled in."""

from collections.abc import Iterator

import numpy as np

from qconv.arithmetic.expr import Expr
from qconv.arithmetic.types import Array
from qconv.graph.tensor import Shape
from qconv.reference.expr import evaluations

_SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "less or equal": "<=",
    "equal": "==",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift left": "<<",
    "shift right": ">>",
}


def operations(expression: Expr, inputs: list[Array], index: Shape) -> Iterator[str]:
    """One line for each primitive, except those that leave the number as it is."""
    numbers: dict[Expr, np.generic] = {}
    for part, values in evaluations(expression, *inputs):
        numbers[part] = result = np.broadcast_to(values, expression.shape)[index]
        operands = [str(numbers[operand]) for operand in part.operands]
        if symbol := _SYMBOLS.get(part.primitive):
            yield f"{f' {symbol} '.join(operands)} = {result!s}"
        elif operands and (len(operands) > 1 or part.primitive == "round" or numbers[part.operands[0]] != result):
            name = (
                part.detail if part.primitive == "round" else part.dtype if part.primitive == "cast" else part.primitive
            )
            yield f"{name}({', '.join(operands)}) = {result!s}"
