"""Faults in where a window lies and in what it does at the edge of the image."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from qconv.analysis.causes import CauseKind
from qconv.analysis.solver.addressing import image_axes
from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import A_NUMBER, PLAUSIBLE, RARE, USUAL, Fault
from qconv.analysis.solver.faults.operands import other_zero_points
from qconv.analysis.solver.parts import Reach
from qconv.analysis.solver.summing import Pooling
from qconv.arithmetic.types import type_range
from qconv.graph.tensor import Shape

_FAR = 2**20


def window_faults(clues: Clues) -> Iterator[Fault]:
    reach = clues.replica.reach
    if reach and reach.window.rank:
        yield from _geometry(reach)
        yield from _bounds(reach)
        if any(reach.window.before + reach.window.after):
            yield from _padding(clues)


def _with_each_axis(right: Shape, options: list[Shape]) -> Iterator[tuple[Shape, bool]]:
    """Each option on all the axes, which is the likelier, and then on one."""
    mixed = [(*right[:at], option[at], *right[at + 1 :]) for option, at in product(options, range(len(right)))]
    for wrong in dict.fromkeys([*options, *mixed]):
        if wrong != right:
            yield wrong, wrong in options


def _geometry(reach: Reach) -> Iterator[Fault]:
    window = reach.window

    def alike(*numbers: int) -> list[Shape]:
        return [(number,) * window.rank for number in numbers]

    def moved(right: Shape) -> list[Shape]:
        return [tuple(number + step for number in right) for step in (1, -1)]

    halves = tuple(span // 2 for span in window.spans)
    leads = [window.after, *alike(0), halves, *moved(window.before), window.before[::-1]]
    leads += [tuple(-pad for pad in window.before), tuple(span - 1 for span in window.spans)]
    leads += [tuple(map(int, np.multiply(window.before, window.strides))), tuple(size // 2 for size in window.kernel)]
    fields: dict[str, tuple[CauseKind, str, list[Shape]]] = {
        "before": ("padding-side", "padding of {} leads instead of {}", leads),
        "strides": (
            "window",
            "the strides are {}, not {}",
            [*alike(1, 2), window.strides[::-1], window.dilations, window.kernel, *moved(window.strides)],
        ),
        "dilations": (
            "window",
            "the dilations are {}, not {}",
            [*alike(1, 2), window.dilations[::-1], window.strides, *moved(window.dilations)],
        ),
    }
    for field, (kind, words, options) in fields.items():
        right = getattr(window, field)
        for wrong, is_whole in _with_each_axis(right, options):
            if min(wrong) > 0 or field == "before":
                bits = (USUAL if wrong in options[:3] else PLAUSIBLE - 1) if is_whole else PLAUSIBLE
                changes = {"reach.window": replace(window, **{field: wrong})}
                yield Fault(kind, words.format(list(wrong), list(right)), bits, changes)
    if window.strides != window.dilations:
        swapped = replace(window, strides=window.dilations, dilations=window.strides)
        yield Fault("window", "the strides and the dilations are swapped", PLAUSIBLE, {"reach.window": swapped})


def _bounds(reach: Reach) -> Iterator[Fault]:
    names = [axis.name for axis in image_axes(reach.window.rank + 2)[1:-1]]
    for axes in dict.fromkeys([tuple(range(len(names))), *((axis,) for axis in range(len(names)))]):
        which, on = " and ".join(names[axis] for axis in axes), np.isin(range(len(names)), axes)
        first, end = np.array(reach.first), np.array(reach.end)
        for words, bits, (lowest, highest) in (
            (f"the first {which} of the input counts as padding", PLAUSIBLE - 1, (first + on, end)),
            (f"the last {which} of the input counts as padding", PLAUSIBLE - 1, (first, end - on)),
            (f"the first and last {which} of the input count as padding", RARE, (first + on, end - on)),
            (f"one {which} past the end is read, not taken as padding", PLAUSIBLE - 1, (first, end + on)),
            (f"the {which} is not checked against the input's size", PLAUSIBLE, (first, end + on * _FAR)),
            (f"the {which} is not checked against 0", PLAUSIBLE, (first - on * _FAR, end)),
            (f"the {which} is not checked, so other memory is read", PLAUSIBLE, (first - on * _FAR, end + on * _FAR)),
            (f"the {which} is checked against the output's size", PLAUSIBLE, (first, _shrunk(reach, on))),
        ):
            yield Fault("bounds-check", words, bits, {"reach.first": tuple(lowest), "reach.end": tuple(highest)})
    if reach.end != reach.end[::-1]:
        yield Fault(
            "bounds-check", "the height and the width are swapped in the check", RARE, {"reach.end": reach.end[::-1]}
        )


def _shrunk(reach: Reach, on: np.ndarray) -> np.ndarray:
    return np.where(on, -(-np.array(reach.end) // reach.window.strides), reach.end)


def _padding(clues: Clues) -> Iterator[Fault]:
    replica, x = clues.replica, clues.replica.a
    is_pool = isinstance(replica.summing, Pooling)
    instead = "instead of being left out" if is_pool else f"instead of the input zero point {x.zero_point}"
    divisor = ", and in the divisor too" * (is_pool and replica.summing.function == "mean")  # type: ignore[attr-defined]
    right, known = int(x.zero_point), other_zero_points(replica)
    yield Fault(
        "zero-padding",
        f"padding {'counts as' if is_pool else 'holds'} 0 {instead}{divisor}",
        USUAL,
        {"reach.padding": 0},
    )
    steps = [clues.effect({"reach.padding": value}) for value in (right, right + 1 - 2 * (right > 0))]
    fitted = [right + round(amounts[0]) * (1 - 2 * (right > 0)) for amounts in clues.fits([steps[1] - steps[0]])]
    low, high = type_range(x.dtype)
    named = {*known, low, high, x.zero_point}
    for value in dict.fromkeys([*sorted(named), *fitted]):
        if value and 2 * low - 1 <= value <= 2 * high + 1:
            bits = PLAUSIBLE if value in named else PLAUSIBLE + A_NUMBER
            yield Fault(
                "padding-value", f"padding holds {value} {instead}{divisor}", bits, {"reach.padding": int(value)}
            )
    for mode, words in (("edge", "repeats the edge"), ("reflect", "mirrors the image"), ("wrap", "wraps around")):
        yield Fault("padding-value", f"padding {words}", PLAUSIBLE, {"reach.padding": mode})
    for action, words in (
        ("ends the row", "the first tap in the padding ends the window's row, as `break` would"),
        ("ends the window", "the first tap in the padding ends the window, as `break` would"),
        ("keeps the weight", "a tap in the padding is skipped without moving on to the next weights"),
    ):
        kind: CauseKind = "addressing" if action == "keeps the weight" else "bounds-check"
        yield Fault(kind, words, PLAUSIBLE + 1, {"reach.at_padding": action})
