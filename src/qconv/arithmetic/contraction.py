"""Float products and sums that a compiler for Arm fuses, and one for x86 does not."""

from collections.abc import Sequence

from qconv.arithmetic.expr import Term, fma
from qconv.arithmetic.types import FLOAT32


def multiply_add(a: Term, b: Term, c: Term, fused: bool) -> Term:
    """Only float32 is ever fused."""
    return fma(a, b, c) if fused and a.dtype == FLOAT32 else a * b + c


def sum_of_products(pairs: Sequence[tuple[Term, Term]], fused: bool) -> Term:
    """From left to right. Of the first two products it is the second that a compiler leaves unfused."""
    first, (a, b), *rest = pairs
    total = a * b
    for a, b in (first, *rest):
        total = multiply_add(a, b, total, fused)
    return total
