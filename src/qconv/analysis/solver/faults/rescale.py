"""Faults in the numbers of the rescale: the bias, the multiplier and the shift."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from qconv.analysis.solver.addressing import Addressing, image_axes
from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import A_NUMBER, PLAUSIBLE, RARE, USUAL, Fault, number_word, times
from qconv.analysis.solver.regions import choice_words
from qconv.analysis.solver.replica import Replica
from qconv.analysis.solver.summing import Pooling, Products
from qconv.arithmetic.register import Register
from qconv.arithmetic.types import INT32, INT64, Array

_GAIN_BITS = 24
"""A fitted gain is 2 to the power of a number with this many bits of fraction."""


def rescale_faults(clues: Clues) -> Iterator[Fault]:
    replica = clues.replica
    if replica.accumulator.bias.any():
        yield from _bias(clues)
    if isinstance(replica.summing, Products) and replica.a.zero_point:
        yield from _folded_zero_point(clues, replica.summing)
    own = clues.exact - replica.finish.zero_point
    gains = [1 + each[0] for each in (clues.regression([own]), clues.regression([own, np.ones(1)])) if each is not None]
    if isinstance(replica.summing, Pooling) and replica.summing.function == "mean":
        yield from _divisors(replica.window_reach.window.kernel, gains)
    else:
        yield from shifts(clues, "scaling", "", gains)
        yield from _multipliers(clues)


def fitted_rescale_faults(clues: Clues) -> Iterator[Fault]:
    replica = clues.replica
    yield from _misindexed(replica)
    if clues.is_monotone:
        yield from _fitted_gains(clues)
        if clues.result.totals.dtype.kind == "i" and replica.reach and not replica.finish.nudges:
            yield from _fitted_offsets(clues)


def _misreadings(vector: Array) -> Iterator[tuple[Array, str, float]]:
    """A vector with one entry for each channel, under the wrong index. The words follow "takes"."""
    channels, size = np.arange(len(vector)), len(vector)
    options = [(0 * channels, "the first channel's", USUAL), (0 * channels + size - 1, "the last channel's", PLAUSIBLE)]
    for step, words in ((1, "the next channel's"), (-1, "the previous channel's")):
        moved = channels + step
        options += [(each, words, PLAUSIBLE) for each in (moved, moved % size, moved.clip(0, size - 1))]
    options += [(channels[::-1], "the opposite channel's", RARE), (2 * channels, "channel 2c's", RARE)]
    options += [(channels ^ 1, "its neighbour's", RARE), (4 * channels, "channel 4c's", RARE)]
    for width in (width for width in (2, 4, 8, 16, 32) if width < size):
        options.append((channels % width, f"channel c % {width}'s", RARE))
        options.append((channels // width, f"channel c / {width}'s", RARE))
        options.append((channels // width * width, f"its group of {width}'s first", RARE))
    for index, words, bits in options:
        yield np.pad(vector, 1).take(index + 1, mode="clip"), words, bits


def _misindexed(replica: Replica) -> Iterator[Fault]:
    """The bias or the multiplier looked up by another loop's index."""
    shape, channels = replica.shape, replica.shape[-1]
    positions, indices = int(np.prod(shape[:-1])), np.indices(shape, sparse=True)
    flat = Addressing.dense(shape, replica.store.order).places(indices)
    options = {f"its {axis.name}": index for axis, index in zip(image_axes(len(shape))[:-1], indices, strict=False)}
    options["its position"] = Addressing.dense((*shape[:-1], 1), range(len(shape))).places(indices[:-1])
    options["its place in the other layout"] = flat // positions if replica.store.steps[-1] == 1 else flat
    for words, index in options.items() if isinstance(replica.summing, Products) else ():
        if index.any():
            index = np.broadcast_to(index % channels, shape).reshape(-1, channels)
            words = f"is chosen by {words}, not by its channel"
            yield Fault(
                "bias",
                f"a value's bias {words}",
                RARE,
                {"accumulator.bias_index": index, "accumulator.carried": (), "accumulator.bias_joins": "first"},
            )
            if replica.scaling.requantizer.multipliers.size > 1:
                yield Fault("multiplier", f"a value's multiplier {words}", RARE, {"scaling.index": index})


def _bias(clues: Clues) -> Iterator[Fault]:
    replica, bias = clues.replica, clues.replica.accumulator.bias

    def fault(detail: str, bits: float, wrong: Array) -> Fault:
        return Fault("bias", detail, bits, {"accumulator.bias": wrong.astype(INT64)})

    yield Fault("bias-missing", "the bias is left out", USUAL, {"accumulator.bias": 0 * bias})
    yield fault("the bias is subtracted", PLAUSIBLE - 1, -bias)
    yield fault("the bias is added twice", PLAUSIBLE - 1, 2 * bias)
    shape = replica.second.values.shape[1:]
    loops = {*shape, int(np.prod(shape[:-1])), int(np.prod(shape))}
    fitted = [1 + amounts[0] for amounts in clues.fits([clues.in_steps(bias)])]
    for count in {*loops, *(round(factor) for factor in fitted if abs(factor) < 2**16)} - {-1, 0, 1, 2}:
        yield fault(f"the bias is added {count} times", PLAUSIBLE + A_NUMBER * (count not in loops), count * bias)
    for bits in {1, 8, *(round(-np.log2(factor)) for factor in fitted if 2**-16 < factor < 0.7)}:
        yield fault(f"the bias is shifted right by {bits}", RARE, bias >> bits)
    for width in (8, 16):
        for overflow in ("wrap", "saturate"):
            held = Register(width, overflow).held(bias)
            yield fault(f"the bias has {width} bits, and {overflow}s", PLAUSIBLE - (overflow == "wrap"), held)
        parts = bias.astype("<i4").view(f"<i{width // 8}")[: len(bias)]
        yield fault(f"the biases are read as if they were int{width}", RARE, parts)
    yield fault("the bias is read as unsigned 16 bits", RARE, bias & 0xFFFF)
    for wrong, words, bits in _misreadings(bias):
        yield fault(f"every channel takes {words} bias", bits + 1, wrong)
    yield Fault(
        "bias", "the bias is added after the rescale", PLAUSIBLE - 1, {"accumulator.bias_joins": "after the rescale"}
    )


def _folded_zero_point(clues: Clues, summing: Products) -> Iterator[Fault]:
    """A fast kernel multiplies the stored inputs, and takes the zero point times each filter's sum off the bias."""
    replica, weights = clues.replica, summing.weights(clues.replica, clues.positions)
    sums = weights.sum(axis=(1, 2)).astype(INT64)
    options = [(wrong, f"{words} sum of weights", bits + 3) for wrong, words, bits in _misreadings(sums)]
    options += [(Register(8, "wrap").held(sums), "a sum of weights that wraps in 8 bits", RARE)]
    options += [(weights[:, 0].sum(axis=1).astype(INT64), "the weights of the first tap only", RARE)]
    for wrong, words, bits in options:
        bias = replica.accumulator.bias + replica.a.zero_point * (sums - wrong)
        yield Fault(
            "bias", f"the input zero point is folded into the bias with {words}", bits, {"accumulator.bias": bias}
        )


def shifts(clues: Clues, part: str, whose: str, gains: list[float]) -> Iterator[Fault]:
    fitted = (round(np.log2(gain)) for gain in gains if 2**-30 < gain < 2**30)
    is_shifted = getattr(clues.replica, part).requantizer.rule.is_fixed_point
    for doublings in dict.fromkeys(each for each in (-1, 1, -2, 2, *fitted) if each):
        size, detail = (
            number_word(abs(doublings)),
            f"{'that input' if whose else 'every result'} is {times(2.0**doublings)}",
        )
        if is_shifted or whose:
            detail = f"{whose or 'the'} right shift is {size} too {'large' if doublings < 0 else 'small'}, so {detail}"
        bits = (USUAL if abs(doublings) == 1 else RARE) + 2 * bool(whose)
        yield Fault("shift" if is_shifted or whose else "multiplier", detail, bits, {f"{part}.doublings": doublings})


def _multipliers(clues: Clues) -> Iterator[Fault]:
    replica, right = clues.replica, clues.replica.scaling.requantizer
    real, shifts = np.where(right.real_multipliers, right.real_multipliers, 1), right.shifts.astype(INT32)
    fractions = np.frexp(real)[0]
    yield Fault("multiplier", "the multiplier is negated", RARE, {"scaling.gains": -1.0})
    if not replica.is_opaque and right.rule.is_fixed_point:
        detail = "the rescale gives 0, as when its product is cut to 32 bits or its multiplier is never set"
        yield Fault("multiplier", detail, USUAL + 1, {"scaling.gains": 0.0})
        yield Fault("shift", "the shift goes the wrong way", PLAUSIBLE, {"scaling.doublings": -2 * shifts})
        yield Fault("shift", "the shift is left out", PLAUSIBLE, {"scaling.doublings": -shifts})
        yield Fault("shift", "a shift to the left is left out", PLAUSIBLE - 1, {"scaling.doublings": -shifts.clip(0)})
        yield Fault("shift", "the shift is applied twice", RARE, {"scaling.doublings": shifts})
        yield Fault(
            "multiplier",
            "only the shift is applied, without the multiplier",
            PLAUSIBLE,
            {"scaling.gains": 1 / fractions},
        )
    if right.rule.rounds_twice:
        for doublings in (-1, 1):
            detail = f"the product is shifted by {31 - doublings}, not 31, so every result is {times(2.0**doublings)}"
            yield Fault("shift", detail, USUAL + 1, {"scaling.product_doublings": doublings})
    if np.any(real != 1):
        yield Fault("multiplier", "the rescale is left out", PLAUSIBLE, {"scaling.gains": 1 / real})
    if np.ptp(real) == 0:
        return
    for (wrong, words, bits), (exponents, _, _) in zip(_misreadings(real), _misreadings(shifts), strict=True):
        kind = "per-tensor-multiplier" if np.ptp(wrong) == 0 else "multiplier"
        yield Fault(kind, f"every channel takes {words} multiplier", bits, {"scaling.gains": wrong / real})  # type: ignore[arg-type]
        detail = f"every channel takes {words} multiplier, with its own shift"
        yield Fault(kind, detail, bits + 2, {"scaling.gains": np.frexp(wrong)[0] / fractions})  # type: ignore[arg-type]
        yield Fault("shift", f"every channel takes {words} shift", bits + 2, {"scaling.doublings": exponents - shifts})
    for one, words in ((real.max(), "largest"), (real.min(), "smallest"), (real.mean(), "mean")):
        yield Fault(
            "per-tensor-multiplier",
            f"every channel takes the {words} multiplier",
            PLAUSIBLE + 1,
            {"scaling.gains": one / real},
        )


def _divisors(kernel: tuple[int, ...], gains: list[float]) -> Iterator[Fault]:
    taps = int(np.prod(kernel))
    usual = {1, *kernel, sum(kernel), 2 * taps, 1 << taps.bit_length(), 1 << taps.bit_length() - 1, taps // 2}
    fitted = {round(taps / gain) for gain in gains if gain > 2**-10}
    for divisor in sorted({*usual, taps + 1, taps - 1, *fitted} - {0, taps}):
        bits = PLAUSIBLE if divisor in usual else RARE
        yield Fault(
            "divisor", f"the divisor is always {divisor}, for a window of {taps}", bits, {"summing.divisor": divisor}
        )
    yield Fault(
        "divisor", f"the divisor is always {taps}, so padding counts as 0", USUAL + 1, {"summing.divisor": taps}
    )
    detail = "half the divisor is added to negative sums too, before a division toward zero"
    yield Fault(
        "rounding", detail, USUAL, {"summing.divides": lambda total, count: np.trunc((total + count // 2) / count)}
    )
    detail = "each value is divided, toward zero, before it is added"
    yield Fault("truncation", detail, PLAUSIBLE, {"summing.divides_each": True})
    for bits, (whole, words) in product(
        (7, 8, 10, 12, 15, 16), ((np.floor, "cut"), (np.rint, "rounded"), (np.ceil, "rounded up"))
    ):
        detail = f"the sum is multiplied by a reciprocal that is {words} to {bits} bits of fraction"
        yield Fault(
            "multiplier-precision", detail, PLAUSIBLE + 1, {"summing.divides": partial(_by_reciprocal, bits, whole)}
        )
    for miscount, words in ((1, "large"), (-1, "small")):
        yield Fault("divisor", f"the divisor is one too {words}", PLAUSIBLE, {"summing.miscount": miscount})


def _by_reciprocal(bits: int, whole: np.ufunc, totals: Array, divisors: Array) -> Array:
    return totals * whole(2**bits / divisors) / 2**bits


def _chosen(least: Array, greatest: Array) -> Iterator[tuple[Array, str, float]]:
    """Numbers within each channel's interval: one for all, or else 0 wherever that will do. With where they apply."""
    if (least > greatest).any():
        return
    if (low := least.max()) <= (high := greatest.min()):
        # A number takes as many bits as the dump pins down.
        digits = min(np.log2(1 + abs(low + high) / (high - low + 1)), 2 * A_NUMBER)
        yield np.array([(low + high) // 2]), "", A_NUMBER / 2 + float(digits)
    elif (changed := (least > 0) | (greatest < 0)).any():
        where, bits = ("every channel", 0.0) if changed.all() else choice_words(changed, "channel")
        yield np.where(changed, (least + greatest) // 2, 0), f" in {where}", bits + 2 * A_NUMBER * changed.sum()


def _span(numbers: Array, changes: Array, form: str) -> str:
    numbers = numbers[changes != 0] if changes.any() else numbers
    low, high = (format(number, form) for number in (numbers.min(), numbers.max()))
    return f"about {low}" if low == high else f"from about {low} to {high}"


def _fitted_offsets(clues: Clues) -> Iterator[Fault]:
    replica = clues.replica
    if replica.accumulator.bias_joins != "first":
        return
    fitting = clues.settings_that_fit(lambda totals, offsets: replica.finished(totals + offsets).output, 24)
    for offsets, where, bits in _chosen(*fitting):
        detail = f"the sums are off by a constant{where}, as with another bias: {_span(offsets, offsets, '+,d')}"
        yield Fault("bias", detail, PLAUSIBLE + bits, {"accumulator.bias": replica.accumulator.bias + offsets})


def _fitted_gains(clues: Clues) -> Iterator[Fault]:
    replica, now = clues.replica, clues.replica.scaling.gains

    def output(totals: Array, powers: Array) -> Array:
        return replica.changed({"scaling.gains": now * 2.0 ** (powers / 2**_GAIN_BITS)}).finished(totals).output

    for powers, where, bits in _chosen(*clues.settings_that_fit(output, _GAIN_BITS + 3, is_signed=True)):
        gains = 2.0 ** (powers / 2**_GAIN_BITS)
        detail = f"the multiplier{where} is {_span(gains, powers, '.5g')} times the right one"
        yield Fault("multiplier", detail, PLAUSIBLE + bits, {"scaling.gains": now * gains})
