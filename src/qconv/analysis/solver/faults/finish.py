"""Faults after the rescale: in the zero point, the clamp and what is left unwritten."""

from collections.abc import Iterator

import numpy as np

from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import A_NUMBER, PLAUSIBLE, RARE, USUAL, Fault
from qconv.analysis.solver.faults.operands import other_zero_points, wrong_zero_point
from qconv.analysis.solver.regions import regions_within
from qconv.analysis.solver.summing import Pooling
from qconv.arithmetic.register import Register
from qconv.arithmetic.types import INT32, type_range

_NO_LOW, _NO_HIGH = type_range(INT32)


def finish_faults(clues: Clues) -> Iterator[Fault]:
    yield from _zero_point(clues)
    yield from _clamp(clues)
    yield from _before_clamp(clues)
    yield from _unwritten(clues)
    if clues.replica.finish.dtype.itemsize == 1:
        yield Fault(
            "signedness", "every value is off by 128, as between int8 and uint8", USUAL, {"finish.flips_sign_bit": True}
        )


def _zero_point(clues: Clues) -> Iterator[Fault]:
    replica, finish = clues.replica, clues.replica.finish
    right, known = finish.zero_point, other_zero_points(replica)
    if isinstance(replica.summing, Pooling) and not right and (unused := replica.summing.zero_point):
        known = {unused: "that of the input"} | known
        detail = f"the zero point {unused} is subtracted from each value, and not added back"
        yield Fault("zero-point-missing", detail, USUAL + 1, {"a.zero_point": unused})
        detail = f"the zero point {unused} is subtracted from each value and added to the result, which moves the ties"
        yield Fault("tie-direction", detail, USUAL + 1, {"a.zero_point": unused, "finish.zero_point": unused})
    left = (clues.seen.values - clues.result.unclamped)[clues.unclamped]
    fitted = [right + int(np.median(left))] if left.size else []
    for wrong in dict.fromkeys((-right, 0, 2 * right, right + 128, right - 128, *known, *fitted)):
        if wrong != right and abs(wrong) < 2**17:
            kind, detail, bits = wrong_zero_point("the output zero point", right, wrong, known)
            if isinstance(replica.summing, Pooling) and not right:
                detail = f"{wrong} is added to every result, as a zero point would be"
            yield Fault(kind, detail, bits, {"finish.zero_point": wrong})
            if finish.low == right:  # a ReLU's limit may be made from it
                changes: dict[str, object] = {
                    "finish.zero_point": wrong,
                    "finish.low": max(wrong, type_range(finish.dtype)[0]),
                }
                yield Fault(kind, f"{detail}, in the ReLU too", bits + 1, changes)
    if right and clues.result.totals.dtype.kind == "i" and replica.reach:
        changes = {"finish.zero_point": 0, "accumulator.bias": replica.accumulator.bias + right}
        yield Fault("zero-point", f"the output zero point {right} is added before the rescale", PLAUSIBLE, changes)


def _clamp(clues: Clues) -> Iterator[Fault]:
    replica, finish = clues.replica, clues.replica.finish
    (low, high), (lowest, highest), zero = (finish.low, finish.high), type_range(finish.dtype), finish.zero_point
    start = ", as if the maximum started from there" * (replica.summing.combine is np.maximum)
    lows = {0: USUAL, lowest: USUAL, zero: USUAL + 1, lowest + 1: PLAUSIBLE, low + 1: RARE, low - 1: RARE}
    highs = {
        highest: USUAL,
        high - 1: PLAUSIBLE + 1,
        high + 1: RARE,
        6: PLAUSIBLE,
        6 + zero: PLAUSIBLE,
        high - zero: PLAUSIBLE,
    }
    for field, right, options, fitted, words in (
        ("low", low, lows, clues.range[0], "lower"),
        ("high", high, highs, clues.range[1], "upper"),
    ):
        for wrong, bits in ({fitted: USUAL + A_NUMBER} | options).items():
            if wrong != right and lowest <= wrong <= highest:
                note = ", which is the zero point" * (right == zero and wrong == 0) + start * (field == "low")
                yield Fault(
                    "activation-bound",
                    f"the {words} clamp is {wrong}, not {right}{note}",
                    bits,
                    {f"finish.{field}": wrong},
                )

    def both(wrong_low: int, wrong_high: int) -> dict[str, int]:
        return {"finish.low": wrong_low, "finish.high": wrong_high}

    if low != lowest and high != highest:
        yield Fault(
            "activation-bound", f"the activation's clamp to {low}..{high} is left out", USUAL, both(lowest, highest)
        )
    for bounds, bits in (
        ((0, 6), PLAUSIBLE),
        (clues.range, USUAL + 2 * A_NUMBER),
        ((low - zero, high - zero), PLAUSIBLE),
    ):
        if bounds[0] != low and bounds[1] != high and bounds[0] < bounds[1]:
            bounds = max(bounds[0], lowest), min(bounds[1], highest)
            yield Fault(
                "activation-bound", f"the clamp is to {bounds[0]}..{bounds[1]}, not {low}..{high}", bits, both(*bounds)
            )
    if zero:
        detail = f"the clamp comes before the zero point {zero} is added"
        yield Fault(
            "activation-bound", f"{detail}, so that the result can wrap", PLAUSIBLE - 1, both(low + zero, high + zero)
        )
        yield Fault("activation-bound", detail, PLAUSIBLE, both(max(low + zero, lowest), min(high + zero, highest)))
        if (low, high) != (lowest, highest):
            yield Fault("activation-bound", detail, PLAUSIBLE + 1, both(lowest + zero, highest + zero))
    cast = f"the result is cast to {finish.dtype} without"
    yield Fault("no-saturation", f"{cast} a clamp, so it wraps", USUAL, both(_NO_LOW, _NO_HIGH))
    yield Fault("no-saturation", f"{cast} the upper clamp, so it wraps", USUAL + 1, {"finish.high": _NO_HIGH})
    yield Fault("no-saturation", f"{cast} the lower clamp, so it wraps", USUAL + 1, {"finish.low": _NO_LOW})
    span = highest - lowest
    other = (0, span) if lowest else (-span // 2, span // 2)
    yield Fault("signedness", f"the result is clamped to {other[0]}..{other[1]} and then cast", PLAUSIBLE, both(*other))
    yield Fault(
        "activation-bound", f"the upper clamp is {highest + 1}, which wraps", PLAUSIBLE, {"finish.high": highest + 1}
    )


def _before_clamp(clues: Clues) -> Iterator[Fault]:
    finish = clues.replica.finish
    zero, field = finish.zero_point, "finish.before_clamp"
    detail = f"the result is cast to {finish.dtype} before the clamp, so it wraps"
    yield Fault("no-saturation", detail, USUAL + 1.5, {field: lambda x: x.astype(finish.dtype).astype(x.dtype)})
    register = Register(8 * finish.dtype.itemsize, "wrap")
    detail = f"the result wraps in {register.bits} bits before the zero point is added"
    yield Fault("no-saturation", detail, PLAUSIBLE, {field: lambda x: register.held(x - zero) + zero})
    detail = "negative results become large and positive, as after a shift of an unsigned number"
    yield Fault("signedness", detail, PLAUSIBLE, {field: lambda x: np.where(x < zero, _NO_HIGH, x)})
    yield Fault("signedness", "results lose their sign", RARE, {field: lambda x: np.abs(x - zero) + zero})


def _unwritten(clues: Clues) -> Iterator[Fault]:
    replica, (values, held) = clues.replica, clues.whole
    numbers, counts = np.unique(values[clues.wrong], return_counts=True)
    for number in {int(numbers[counts.argmax()]), 0}:
        same = values == number
        if same[held].all():
            detail, bits = f"nothing is written, and {number} stays", USUAL + 1 + A_NUMBER * bool(number)
            yield Fault("unwritten", detail, bits, {"finish.constant": number})
        for region in regions_within(same | ~held, same & clues.wrong, replica.shape, replica.store.order):
            # Other faults pin values at the ends of the range, too.
            bits = (USUAL if number == 0 else USUAL + A_NUMBER) + region.bits
            yield Fault(
                "unwritten", f"nothing is written, and {number} stays", bits, {"finish.constant": number}, region
            )
