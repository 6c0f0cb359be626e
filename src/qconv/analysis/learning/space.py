"""The rules that learning chooses among: a way to hold the multiplier, a way to round, and two registers."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple, get_args

import numpy as np

from qconv.arithmetic.register import Overflow, Register
from qconv.arithmetic.rescale import MULTIPLIER_FIELDS, Rescale
from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.types import Array

PRECISIONS: tuple[Any, ...] = ("float64", "float32", "mixed", "float32-reciprocal")
ROUNDINGS: tuple[Rounding, ...] = ("half-up", "half-away", "half-even", "floor", "truncate")
_LIKELIEST_WIDTHS = (31, 15, 16, 7, 8, 23, 24)
_NARROWEST_REGISTER = 4


class Registers(NamedTuple):
    """None stands for any register that holds every value that was seen."""

    sums: Register | None = None
    bias: Register | None = None


@cache
def formats() -> tuple[Rescale, ...]:
    """The ways to hold a multiplier, the likeliest first. Multipliers are positive, so three roundings are all."""
    widths = dict.fromkeys((*_LIKELIEST_WIDTHS, *range(30, 0, -1)))
    roundings = (("half-away", False), ("floor", False), ("half-away", True), ("half-even", False), ("half-even", True))
    shifts = ("normalized", "shared-shift", "fraction")
    choices: Any = product(shifts, widths, PRECISIONS, roundings)
    return tuple(
        Rescale(
            precision=precision,
            multiplier_bits=bits,
            multiplier_rounding=rounding,
            multiplier_format=shift,
            multiplier_saturates=saturates,
        )
        for shift, bits, precision, (rounding, saturates) in choices
    )


@cache
def manners_and_widths() -> tuple[Array, Array]:
    """For each format, the place of the first that differs from it only in width and precision, and its width."""
    manners = [(each.multiplier_format, each.multiplier_rounding, each.multiplier_saturates) for each in formats()]
    return np.array([*map(manners.index, manners)]), np.array([each.multiplier_bits for each in formats()])


@cache
def steps() -> tuple[Rescale, ...]:
    """The ways to multiply and round, the likeliest first, less those that by definition equal another."""
    return tuple(sorted(_steps(), key=_oddness))


def _oddness(rule: Rescale) -> int:
    """The choices in which it departs from the plainest rule. Two well-known rules count as one choice each."""
    stated = rule.stated()
    is_known = stated in (
        {"product": "float32", "rounding": "half-even"},
        {"rounding": "half-away", "rounds_twice": True},
    )
    return len(stated) - is_known


def _steps() -> Iterator[Rescale]:
    for last, early in product(ROUNDINGS, (False, True)):
        shapes: list[dict[str, Any]] = [{"product": "float32"}, {"product": "float64"}]
        shapes += [{"product": "float32-fused"}] * early
        if not (early and last in ("half-up", "floor")):
            shapes.append({})
            shapes += (
                {"rounds_twice": True, "first_rounding": first, "shifts_first": swapped}
                for first, swapped in product(ROUNDINGS, (False, True))
                if swapped or (first, last) != ("floor", "floor")
            )
        yield from (Rescale(rounding=last, zero_point_first=early, **shape) for shape in shapes)


@cache
def possible() -> Array:
    """Which of the `steps` go with which of the `formats`. A float product has no integer multiplier."""
    is_plain = [each.stated().keys().isdisjoint(MULTIPLIER_FIELDS) for each in formats()]
    return np.array([each.is_fixed_point for each in steps()])[:, None] | np.array(is_plain)


def fields_at(step: int, format_: int) -> dict[str, Any]:
    of_format = vars(formats()[format_])
    return vars(steps()[step]) | {name: of_format[name] for name in ("precision", *MULTIPLIER_FIELDS)}


def rule_at(step: int, format_: int) -> Rescale:
    return Rescale(**fields_at(step, format_))


def ranked(fitting: Array) -> list[tuple[int, int]]:
    """The places in a mask like `possible`, the likeliest first."""
    rows, columns = np.nonzero(fitting)
    order = np.argsort(_oddities()[rows, columns], kind="stable")
    return list(zip(rows[order].tolist(), columns[order].tolist(), strict=True))


@cache
def _oddities() -> Array:
    of_formats = [len(each.stated()) + (each.multiplier_bits not in _LIKELIEST_WIDTHS) / 2 for each in formats()]
    return np.array([_oddness(each) for each in steps()])[:, None] + of_formats


def needed_bits(values: Array) -> int:
    return int(max(values.max(initial=0), ~values.min(initial=0))).bit_length() + 1


def narrow_registers(values_bits: int) -> list[Register | None]:
    """The likeliest first."""
    widths = range(min(values_bits - 1, 63), _NARROWEST_REGISTER - 1, -1)
    return [None, *(Register(bits, overflow) for bits, overflow in product(widths, get_args(Overflow)))]
