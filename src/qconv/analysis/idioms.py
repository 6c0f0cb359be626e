"""Finds the roundings and clamps in a formula, which are several primitives there and one step to a reader."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from qconv.arithmetic.expr import Expr, bit_length, clip, variable
from qconv.arithmetic.rounding import Rounding, round_float, shift_right
from qconv.arithmetic.types import INT64, DType

_FLOAT_ROUNDINGS: tuple[Rounding, ...] = ("half-away", "half-up")
_SHIFT_ROUNDINGS: tuple[Rounding, ...] = ("half-away", "half-even", "half-up", "truncate")


class Idiom(NamedTuple):
    """A part of a formula, as if it were one primitive."""

    primitive: str
    operands: tuple[Expr, ...]
    detail: object


def as_idiom(part: Expr) -> Idiom:
    last = part.operands[-1] if part.operands else part
    is_fixed = part.primitive == "shift right" and last.primitive == "constant" and not last.shape
    for primitive, detail, pattern in _patterns(part.dtype, int(last.detail) if is_fixed else None):
        bound: dict[int, Expr] = {}
        if _matches(pattern, part, bound):
            operands = (*(bound[number] for number in sorted(bound)), *[last] * (is_fixed and len(bound) == 1))
            return Idiom(primitive, operands, detail)
    return Idiom(part.primitive, part.operands, part.detail)


@cache
def _patterns(dtype: DType, shift: int | None) -> list[tuple[str, object, Expr]]:
    """Each is recorded from the function that defines it. With a fixed shift, its half has become a constant."""
    x, y, z = (variable(number, dtype) for number in range(3))

    def forms() -> Iterator[tuple[str, object, Callable[..., Expr], tuple[object, ...]]]:
        yield "clamp", None, clip, (x, y, z)
        yield "abs", None, abs, (x,)
        if dtype.kind == "f":
            yield from (("round", each, round_float, (x, each)) for each in _FLOAT_ROUNDINGS)
        elif shift is None or shift > 0:
            yield from (("shift and round", each, shift_right, (x, shift or y, each)) for each in _SHIFT_ROUNDINGS)
        if dtype == INT64:
            yield "bit length", None, bit_length, (x,)

    return [(name, detail, form(*arguments)) for name, detail, form, arguments in forms()] if dtype.kind != "b" else []


def _matches(pattern: Expr, part: Expr, bound: dict[int, Expr]) -> bool:
    if pattern.primitive == "input":
        return bound.setdefault(pattern.detail, part) is part
    if (pattern.primitive, len(pattern.operands)) != (part.primitive, len(part.operands)):
        return False
    if pattern.primitive == "constant":
        return np.array_equal(pattern.detail, part.detail)
    return pattern.detail == part.detail and all(
        _matches(a, b, bound) for a, b in zip(pattern.operands, part.operands, strict=True)
    )
