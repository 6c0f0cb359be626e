"""Other ways to round, sound or not."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, get_args

import numpy as np

from qconv.analysis.causes import CauseKind, tie_words
from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import A_NUMBER, PLAUSIBLE, RARE, USUAL, Fault
from qconv.analysis.solver.parts import Nudge, Nudges
from qconv.analysis.solver.replica import Replica
from qconv.analysis.solver.summing import Adding
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.types import Array

_DROPPED = {"floor": "as by >>", "truncate": "as by a cast or /"}
_NUDGES = {
    Nudge(0.5, False): "rounded with ties up",
    Nudge(0.5, True): "rounded with ties down",
    Nudge(0, False): "rounded down",
    Nudge(1, True): "rounded up",
}
_NUDGES |= {
    Nudge(amount, is_just_under): f"rounded down after adding {'just under ' * is_just_under}{amount:g}"
    for amount in (1, 1.5, -0.5, 0.25, 0.75, 0, 2, -1)
    for is_just_under in (False, True)
    if (amount, is_just_under) not in _NUDGES
}


def rounding_faults(clues: Clues) -> Iterator[Fault]:
    replica, right = clues.replica, clues.replica.scaling.requantizer.rule
    if replica.is_opaque:
        return
    # Beside a fault that moves most values far, it would not show.
    is_close = np.mean(np.abs(clues.errors) <= 2) > 0.25
    for rule, bits in _rules(right, clues.result.totals.dtype.kind == "i"):
        if rule != right and (is_close or bits <= USUAL):
            kind, detail = _described(rule, right)
            yield Fault(kind, detail, bits, {"scaling.rule": rule})
            if replica.a_scaling and replica.a_scaling.requantizer.rule == right:
                parts = ("scaling", "a_scaling", "b_scaling")
                yield Fault(
                    kind, f"{detail}, in all three rescales", bits + 0.5, {f"{part}.rule": rule for part in parts}
                )
    if is_close:
        yield from _fitted_nudges(clues)


def rule_of_profile(name: str, rival: Replica, right: Replica) -> Iterator[Fault]:
    """A device may make a mistake and round as another runtime does, too."""
    if rival.is_opaque or right.is_opaque:
        return
    changes: dict[str, Any] = {"scaling.requantizer": rival.scaling.requantizer}
    rules = rival.scaling.requantizer.rule, right.scaling.requantizer.rule
    if isinstance(rival.summing, Adding) and isinstance(right.summing, Adding):
        changes |= {f"summing.{field}": getattr(rival.summing, field) for field in ("formula", "left_shift", "offset")}
        changes |= {
            f"{x}_scaling.requantizer": each.requantizer for x, each in zip("ab", rival.input_scalings, strict=True)
        }
        yield Fault("formula", f"the device adds as {name} does", USUAL - 0.5, changes)
    elif rules[0] != rules[1] and rival.finish.zero_point == right.finish.zero_point:
        kind = _described(*rules)[0] if rules[0].precision == rules[1].precision else "multiplier-precision"
        yield Fault(kind, f"the device has the rounding of {name}: {rules[0].describe()}", USUAL - 0.5, changes)


def _rules(right: Rescale, of_integers: bool) -> Iterator[tuple[Rescale, float]]:
    roundings: tuple[Any, ...] = get_args(Rounding)
    if not of_integers:
        for rounding, early in product(roundings, (False, True)):
            yield Rescale(product=right.product, rounding=rounding, zero_point_first=early), USUAL + early
        return
    once = Rescale(precision=right.precision)
    for rounding in roundings:
        yield replace(once, rounding=rounding), USUAL + (rounding in ("half-even", "half-away"))
        for first, shifts_first in product(roundings, (False, True)):
            twice = replace(once, rounding=rounding, rounds_twice=True, first_rounding=first, shifts_first=shifts_first)
            yield (
                twice,
                RARE if shifts_first or first in ("half-even", "half-away") else USUAL + 2 * (first != "half-up"),
            )
        for form, early in product(("float32", "float64"), (False, True)):
            yield replace(once, rounding=rounding, product=form, zero_point_first=early), USUAL + 1 + early  # type: ignore[arg-type]
        yield replace(once, rounding=rounding, product="q15"), PLAUSIBLE
    bases = [right] * (right.product == "q31") + [once, replace(once, rounding="floor")]
    for base, width, cut in product(bases, (7, 8, 11, 12, 15, 16), ("floor", "half-away")):
        yield replace(base, multiplier_bits=width, multiplier_rounding=cut), PLAUSIBLE + (base is not right)  # type: ignore[arg-type]
    for base, width, cut in product(bases[-2:], (8, 15, 16), ("floor", "half-away")):
        yield replace(base, multiplier_bits=width, multiplier_rounding=cut, multiplier_format="fraction"), RARE  # type: ignore[arg-type]


def _described(rule: Rescale, right: Rescale) -> tuple[CauseKind, str]:
    if rule.multiplier_bits != right.multiplier_bits or rule.product == "q15":
        width = 15 if rule.product == "q15" else rule.multiplier_bits
        dropped = ", and the fraction is dropped" * (rule.rounding in _DROPPED)
        held = "bits of fraction" if rule.multiplier_format == "fraction" else "significant bits"
        return "multiplier-precision", f"the multiplier has only {width} {held}{dropped}"
    if rule.shifts_first:
        return "double-rounding", f"the shift comes before the multiplier: {rule.describe()}"
    if rule.rounding in _DROPPED:
        early = " after adding the zero point" * rule.zero_point_first
        return "truncation", f"the fraction is dropped{early}, {_DROPPED[rule.rounding]}, instead of rounded"
    if rule.first_rounding in _DROPPED:
        return "truncation", f"the product's low word is dropped, {_DROPPED[rule.first_rounding]}, instead of rounded"
    if rule.rounds_twice != right.rounds_twice:
        return "double-rounding", f"the product is rounded {('once', 'twice')[rule.rounds_twice]}: {rule.describe()}"
    if rule.product != right.product:
        return "multiplier-precision", f"the product is taken in {rule.product}, with {tie_words(rule)}"
    first = f", and first {rule.first_rounding}" * (rule.first_rounding != right.first_rounding)
    return "tie-direction", f"the device rounds {tie_words(rule)}{first}, not {tie_words(right)}"


def _fitted_nudges(clues: Clues) -> Iterator[Fault]:
    scaling, free, zero_point = clues.replica.scaling, clues.unclamped, clues.replica.finish.zero_point
    rounded = (clues.seen.values - zero_point)[free]
    for is_second in (False, True)[: 1 + scaling.actual.rule.rounds_twice]:
        real = scaling.before_rounding(clues.result.totals, is_second)[free]
        misses = np.array([nudge.rounded(real) != rounded for nudge in _NUDGES])
        options = [Nudges(each, each, 0, is_second) for each in _best(misses)]
        for zero in dict.fromkeys((0, -zero_point)):
            sides = (_best(misses[:, side]) for side in (real < zero - 1, real >= zero))
            options += [Nudges(below, above, zero, is_second) for below, above in product(*sides) if below != above]
            options.append(Nudges(Nudge(1.5, True), Nudge(0.5, False), zero - 0.5, is_second))
        yield from filter(None, map(_nudged, options))


def _best(misses: Array) -> list[Nudge]:
    counts = misses.sum(axis=1)
    return [nudge for nudge, count in zip(_NUDGES, counts, strict=True) if count == counts.min()][
        : 1 + bool(misses.size)
    ]


def _nudged(nudges: Nudges) -> Fault | None:
    below, above, split, is_second = nudges
    early, bits = " once the zero point is added" * (abs(split) > 0.5), PLAUSIBLE + _oddness(above)
    if split % 1:
        detail = f"a half is added before a cut toward zero, which fails for results that are negative{early}"
        bits = USUAL + 1
    elif below == (1 - above.amount, not above.is_just_under):
        detail, bits = f"the size of each result{early} is {_NUDGES[above]}", bits + 1
    elif below != above:
        detail = f"results that are negative{early} are {_NUDGES[below]}, and others {_NUDGES[above]}"
        bits += 1 + _oddness(below)
    elif above.amount % 1 == 0.5 and above.amount != 0.5:
        return None  # that is another zero point
    else:
        detail = f"results are {_NUDGES[above]}"
    kind: CauseKind = "tie-direction" if below.amount == above.amount == 0.5 else "rounding"
    return Fault(kind, detail, bits + is_second / 2 + bool(early), {"finish.nudges": nudges})


def _oddness(nudge: Nudge) -> float:
    """An odd amount is a fitted number. If it were cheap, it would stand in for any small error in the sums."""
    return 0 if nudge.amount in (0, 0.5, 1) else A_NUMBER
