"""Puts into words why a tensor does harm, and what to change in the quantizer."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from qconv.analysis.accuracy.activations import INPUT, Activation, averages_of
from qconv.analysis.accuracy.remedies import Remedy, unevenness, width
from qconv.analysis.accuracy.result import Reason
from qconv.analysis.accuracy.scales import Misfit, levels_words, misfit_words, range_words, sharing_concatenation
from qconv.analysis.accuracy.tally import Tally
from qconv.analysis.accuracy.weights import Fit, Weights, clipped_share

_SEPARATE = "Make the parts separate outputs, leave the concatenation in float, or bring its parts to one size first."
_RECALIBRATE = "Calibrate again on typical inputs, preprocessed as in use, or by percentile to ignore outliers."
_MORE_INPUTS = "Calibrate on more varied inputs, preprocessed as in use."
_MORE_BITS = "If that is too much, give it more bits, leave its layer in float, or train with quantization."


class Words(NamedTuple):
    reason: Reason
    detail: str
    advice: str


def of_activation(
    x: Activation, remedy: Remedy | None, activations: Mapping[str, Activation], tallies: Mapping[str, Tally]
) -> Words:
    """`remedy` is the one that worked."""
    tally, own = tallies[x.name], range_words(x.grid.range)
    values, step = range_words(tally.channels.overall), _step(x, tally)
    if remedy is None:
        detail = f"It uses {tally.used.bit_count():,} of {x.grid.levels:,} levels, and no other range halves its harm."
        return Words("rounding", detail, _MORE_BITS)
    if remedy.kind == "widen":
        detail = (
            f"Its values run from {values}, but its range from {own}. {tally.clipped / tally.count:.2%} are clipped."
        )
        if x.operator == INPUT:
            return Words("range-too-narrow", detail, f"Preprocess as for calibration, or set its range to {values}.")
        advice = f"Set its range to {values}. Calibrate on more varied inputs, or by minimum and maximum."
        return Words("range-too-narrow", detail, advice)
    if remedy.kind == "narrow":
        return _too_wide(x, activations, tallies, f"Set its range to {values}. ")
    if remedy.kind == "free-averages":
        average = averages_of(x, activations)[0].name
        detail = f"The average {average!r} must share its range, {own}, but runs only from "
        detail += f"{range_words(remedy.extremes.overall)}."
        advice = "Give the average a scale of its own: in TFLite, pool with MEAN rather than AVERAGE_POOL_2D."
        return Words("shared-scale", detail, advice)
    if remedy.kind == "by-part":
        least = int(remedy.extremes.spans.argmin())
        part = range_words((remedy.extremes.low[least], remedy.extremes.high[least]))
        levels = levels_words(_levels(remedy.extremes.spans[least], step))
        detail = f"It concatenates parts on one scale, for {values}. One runs only from {part}, and gets {levels}."
        return Words("shared-scale", detail, _SEPARATE)
    if remedy.kind == "by-channel":
        detail = _uneven(unevenness(remedy.extremes.spans), tally.channels.span, step)
        advice = "Equalize the channels by moving their sizes into the next layer's weights, or give it 16 bits."
        return Words("uneven-channels", detail, advice)
    bulk = range_words(remedy.extremes.overall)
    detail = f"A few outliers stretch its values to {values}, while nearly all run from {bulk}."
    return Words("range-too-wide", detail, f"Set its range to {bulk}, as calibrating by percentile would.")


def of_codes(
    x: Activation, is_clipped: bool, activations: Mapping[str, Activation], tallies: Mapping[str, Tally]
) -> Words:
    """Where the values before quantization are not known."""
    if not is_clipped:
        return _too_wide(x, activations, tallies)
    tally = tallies[x.name]
    detail = f"{tally.clipped / tally.count:.2%} of its values are clipped to its range, {range_words(x.grid.range)}."
    return Words("range-too-narrow", detail, _MORE_INPUTS)


def of_scales(x: Activation, misfit: Misfit) -> Words:
    if misfit.is_clipped:
        return Words("range-too-narrow", misfit_words(misfit, x), _MORE_INPUTS)
    if misfit.concatenation:
        return Words("shared-scale", misfit_words(misfit, x), _SEPARATE)
    return Words("range-too-wide", misfit_words(misfit, x), _RECALIBRATE)


def of_weights(weights: Weights, fit: Fit, is_remedied: bool) -> Words:
    """The remedy is a range of its own for each channel."""
    if not is_remedied or not weights.in_steps:
        return Words(
            "rounding", f"They have {weights.levels:,} levels, and no other range halves their harm.", _MORE_BITS
        )
    advice, spans = (
        "Quantize them with a scale for each channel, from its largest weight.",
        np.abs(weights.values).max(1),
    )
    if (clipped := clipped_share(weights, fit)) and spans.max() >= weights.levels / 4:
        return Words("range-too-narrow", f"{clipped:.2%} of the weights are clipped.", advice)
    if spans.max() <= weights.levels / 6:
        used = len(np.unique(weights.values))
        return Words("range-too-wide", f"They use {used:,} of {weights.levels:,} levels.", advice)
    ratio = spans.max() / max(np.quantile(spans, 0.25, method="lower"), 0.5)
    if ratio < 2:
        least = levels_words(2 * int(spans.min()) + 1)
        return Words("uneven-channels", f"Its channels share one scale, on which the smallest gets {least}.", advice)
    return Words("uneven-channels", _uneven(ratio, 2 * spans.max(), 1), advice)


def _too_wide(
    x: Activation, activations: Mapping[str, Activation], tallies: Mapping[str, Tally], fix: str = ""
) -> Words:
    tally, own = tallies[x.name], range_words(x.grid.range)
    values, used = range_words(tally.channels.overall), f"{tally.used.bit_count():,} of {x.grid.levels:,} levels"
    if (shared := sharing_concatenation(x, activations)) and width(x.grid.range) < 4 * tallies[shared].channels.span:
        detail = (
            f"Its values run from {values}, but the concatenation {shared!r} gives it the range {own}. It uses {used}."
        )
        return Words("shared-scale", detail, _SEPARATE)
    return Words(
        "range-too-wide", f"Its values run from {values}, but its range from {own}. It uses {used}.", fix + _RECALIBRATE
    )


def _uneven(ratio: float, span: float, step: float) -> str:
    levels = levels_words(_levels(span / ratio, step))
    smaller = f"A quarter of them are at least {ratio:.0f} times smaller than the largest"
    return f"Its channels share one scale. {smaller}, and get {levels} at most."


def _step(x: Activation, tally: Tally) -> float:
    return x.grid.covering(*tally.channels.overall).step if x.is_dynamic else x.grid.step


def _levels(span: float, step: float) -> int:
    return round(span / step) + 1
