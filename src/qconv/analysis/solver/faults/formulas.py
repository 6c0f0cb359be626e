"""Other formulas for an addition, a multiplication, a pool or a quantization."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from qconv.analysis.causes import tie_words
from qconv.analysis.solver.building import real_rule
from qconv.analysis.solver.clues import Clues
from qconv.analysis.solver.faults.fault import A_NUMBER, PLAUSIBLE, RARE, USUAL, Fault, times
from qconv.analysis.solver.faults.rescale import shifts
from qconv.analysis.solver.parts import Operand, Scaling
from qconv.analysis.solver.summing import Adding, Multiplying, Pooling
from qconv.arithmetic.types import FLOAT32, FLOAT64, DType, type_range


def formula_faults(clues: Clues) -> Iterator[Fault]:
    replica, summing = clues.replica, clues.replica.summing
    if replica.b and not replica.reach:
        yield from _read_twice(replica.a, replica.b, isinstance(summing, Adding))
        yield from _constant(clues, "a", replica.a)
        yield from _constant(clues, "b", replica.b)
    if isinstance(summing, Adding):
        yield from _addition(clues, summing)
        yield from _in_floats(clues, "dequantizes, adds and quantizes", {"summing.formula": "real"})
    elif isinstance(summing, Pooling) and summing.function != "sum" and not summing.output_scale:
        for function, words in (("mean", "mean"), ("max", "maximum"), ("min", "minimum")):
            if function != summing.function:
                yield Fault("formula", f"the device takes the {words}", PLAUSIBLE, {"summing.function": function})
    elif isinstance(summing, Multiplying) and summing.output_scale and replica.a.dtype.kind == "f":
        yield from _quantization(summing)
    elif isinstance(summing, Multiplying) and not replica.is_opaque and not summing.output_scale:
        if replica.b:
            yield Fault("formula", "the inputs are added, not multiplied", PLAUSIBLE + 1, {"summing.operation": np.add})
        scales = [x.scale for x in (replica.a, replica.b) if x]
        output_scale = np.float32(np.prod(scales) / (replica.scaling.requantizer.real_multipliers[0] or 1))
        words = f"dequantizes{', multiplies' * bool(replica.b)} and quantizes"
        yield from _in_floats(clues, words, {"summing.output_scale": float(output_scale)})


def _read_twice(a: Operand, b: Operand, is_sum: bool) -> Iterator[Fault]:
    if a.values.shape != b.values.shape:
        return
    for part, own, other in (("b", b, a), ("a", a, b)):
        changes: dict[str, Any] = {f"{part}.values": other.values}
        yield Fault("addressing", f"{other.name} is read for both", PLAUSIBLE, changes)
        changes = changes | {f"{part}.zero_point": other.zero_point}
        gain = {f"{part}_scaling.gains": other.scale / own.scale} if is_sum else {}
        yield Fault("addressing", f"{other.name} is used for both", PLAUSIBLE + 1, changes | gain)


def _constant(clues: Clues, part: str, operand: Operand) -> Iterator[Fault]:
    """Many mistakes cut an input off, and the dump cannot tell them apart. So this must cost less than any two."""
    if operand.dtype.kind == "f":
        return
    zeros, ones = (clues.effect({f"{part}.values": np.full_like(operand.values, each)}) for each in (0, 1))
    amounts = clues.regression([ones - zeros], clues.exact + zeros)
    fitted = [] if amounts is None else [int(np.clip(np.rint(amounts[0]), *type_range(operand.dtype)))]
    for value in dict.fromkeys((0, *fitted)):
        detail = f"{operand.name} has no effect, as if it were {value} everywhere"
        yield Fault("terms", detail, PLAUSIBLE + bool(value), {f"{part}.values": np.full_like(operand.values, value)})


def _in_floats(clues: Clues, words: str, changes: dict[str, Any]) -> Iterator[Fault]:
    if np.mean(np.abs(clues.errors) <= 2) < 0.25:
        return
    forms: tuple[tuple[DType, bool], ...] = ((FLOAT32, False), (FLOAT32, True), (FLOAT64, False))
    for (real, by_reciprocal), ties, early in product(forms, ("half-even", "half-away", "half-up"), (False, True)):
        rule = replace(real_rule(ties, early), product=real.name)  # type: ignore[arg-type]
        detail = f"the device {words} in {real}{', by 1 / scale' * by_reciprocal}, with {tie_words(rule)}"
        form = {
            "summing.real": real,
            "summing.by_reciprocal": by_reciprocal,
            "scaling.requantizer": Scaling.of(rule).requantizer,
        }
        yield Fault("formula", detail, PLAUSIBLE + by_reciprocal + early / 2, changes | form)


def _addition(clues: Clues, summing: Adding) -> Iterator[Fault]:
    replica = clues.replica
    a, b = replica.a.scale, replica.second.scale

    def gains(first: float, second: float) -> dict[str, float]:
        return {"a_scaling.gains": first, "b_scaling.gains": second}

    if a != b:
        yield Fault("multiplier", "the inputs' multipliers are swapped", USUAL, gains(b / a, a / b))
        yield Fault("multiplier", "both inputs take the first one's multiplier", USUAL + 1, {"b_scaling.gains": a / b})
        yield Fault("multiplier", "both inputs take the second one's multiplier", USUAL + 1, {"a_scaling.gains": b / a})
        swapped = gains(b / a, a / b) | {
            "a.zero_point": replica.second.zero_point,
            "b.zero_point": replica.a.zero_point,
        }
        yield Fault(
            "addressing", "the inputs are swapped, but not their scales and zero points", PLAUSIBLE - 1, swapped
        )
    unscaled = gains(summing.output_scale / a, summing.output_scale / b)
    yield Fault("multiplier", "the inputs are added without a rescale", PLAUSIBLE - 1, unscaled)
    raw = unscaled | {"a.zero_point": 0, "b.zero_point": 0, "finish.zero_point": 0}
    yield Fault("formula", "the stored values are added as they are, without scales or zero points", PLAUSIBLE - 1, raw)
    first, second = summing.signs
    for signs, words in (
        ((first, -second), f"the second input is {'subtracted' if second > 0 else 'added'}"),
        ((-first, second), "the first input is subtracted"),
        ((first, 0), "the second input is left out"),
        ((0, second), "the first input is left out"),
    ):
        yield Fault("terms", words, PLAUSIBLE, {"summing.signs": signs})
    yield from _input_rescales(clues)
    for width in (width for width in (0, 4, 7, 8) if width < summing.left_shift):
        detail = f"the inputs are rescaled with {width or 'no'} extra bits, not {summing.left_shift}"
        changes: dict[str, Any] = {"summing.left_shift": width, "scaling.doublings": summing.left_shift - width}
        yield Fault("operand-width", detail, PLAUSIBLE + bool(width), changes)
    for rounding in ("half-away", "half-even", "half-up", "floor", "truncate"):
        changes = {
            "summing.formula": "rounded apart",
            "scaling.requantizer": Scaling.of(real_rule(rounding)).requantizer,
        }
        detail = (
            f"each input is rounded to the output's scale before they are added, with {tie_words(real_rule(rounding))}"
        )
        yield Fault("formula", detail, PLAUSIBLE + 1, changes)


def _input_rescales(clues: Clues) -> Iterator[Fault]:
    parts = {"a_scaling": "the first input's", "b_scaling": "the second input's"}
    effects = [-clues.effect({f"{part}.gains": 0.0}) for part in parts]
    amounts = clues.regression([*effects, np.ones(1)])
    rescales = [each.requantizer for each in clues.replica.input_scalings]
    for at, (part, whose) in enumerate(parts.items()):
        fitted = [] if amounts is None else [1 + amounts[at]]
        yield from shifts(clues, part, whose, fitted)
        own, other = (np.frexp(rescales[each].real_multipliers[0]) for each in (at, 1 - at))
        if rescales[at].rule.is_fixed_point and own[0] and other[0]:
            detail = f"{whose} multiplier is the other input's, with its own shift"
            yield Fault("multiplier", detail, PLAUSIBLE + 1, {f"{part}.gains": other[0] / own[0]})
            yield Fault("multiplier", f"{whose} rescale is left out", PLAUSIBLE, {f"{part}.gains": 1 / np.ldexp(*own)})
        for gain in fitted:
            yield Fault(
                "multiplier", f"{whose} multiplier is about {times(gain)}", RARE + 2 * A_NUMBER, {f"{part}.gains": gain}
            )


def _quantization(summing: Multiplying) -> Iterator[Fault]:
    scale = summing.output_scale or 1
    words = "divides by the scale" if summing.by_reciprocal else "multiplies by 1 / scale"
    yield Fault(
        "multiplier-precision", f"the device {words}", USUAL + 1, {"summing.by_reciprocal": not summing.by_reciprocal}
    )
    yield Fault("multiplier-precision", "the device divides in float64", USUAL + 1, {"summing.real": FLOAT64})
    yield Fault(
        "multiplier",
        "the input is multiplied by the scale, not divided",
        PLAUSIBLE,
        {"summing.output_scale": 1 / scale},
    )
    yield Fault("multiplier", "the scale is left out", PLAUSIBLE, {"summing.output_scale": 1.0})
    for whole, verb in ((np.floor(1 / scale), "cut"), (np.rint(1 / scale), "rounded")):
        if whole:
            yield Fault(
                "multiplier-precision", f"1 / scale is {verb} to {whole:.0f}", RARE, {"summing.output_scale": 1 / whole}
            )
