"""Other ways to quantize a tensor. Which of them takes the harm away tells why it arose."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from qconv.analysis.accuracy.activations import Activation
from qconv.analysis.accuracy.operators import plain
from qconv.analysis.accuracy.ranking import GROSS
from qconv.analysis.accuracy.result import Range
from qconv.analysis.accuracy.tally import Extremes, Tally, squares
from qconv.analysis.accuracy.weights import Fit, Weights
from qconv.arithmetic.types import Array

# How many times too large a range must be before a remedy is worth a run.
_WIDE, _UNEVEN, _BEYOND_CHANCE = 2.5, 4, 32
_VALUES_OF_A_CHANNEL = 16
_FIXED_RANGES = ("SOFTMAX", "LOGISTIC", "TANH", "LOG_SOFTMAX", "L2_NORMALIZATION")
"""TFLite's specification sets them."""


class Remedy(NamedTuple):
    kind: Literal["widen", "narrow", "free-averages", "by-part", "by-channel", "cut-outliers"]
    extremes: Extremes


def remedies_for(x: Activation, tally: Tally, averages: Sequence[Tally]) -> Iterator[Remedy]:
    """The simplest first."""
    whole, span = Extremes(*map(np.array, tally.channels.overall)), tally.channels.span
    (low, high), is_free = x.grid.range, not x.is_dynamic and x.operator not in _FIXED_RANGES
    if is_free and max(low - whole.low, whole.high - high) >= _WIDE * x.grid.step:
        yield Remedy("widen", whole)
    elif is_free and high - low >= _WIDE * span:
        yield Remedy("narrow", whole)
    if averages and span >= _WIDE * (pooled := reduce(Extremes.merged, (each.channels for each in averages))).span:
        yield Remedy("free-averages", pooled)
    if tally.parts and span >= _UNEVEN * tally.parts.spans.min():
        yield Remedy("by-part", tally.parts)
    if plain(x.operator) == "softmax":  # most of its values are always small
        return
    is_well_seen = tally.count >= _VALUES_OF_A_CHANNEL * tally.channels.low.size
    if unevenness(tally.channels.spans) >= (_UNEVEN if is_well_seen else _BEYOND_CHANCE):
        yield Remedy("by-channel", tally.channels)
    if span >= _UNEVEN * tally.bulk.span > 0:
        yield Remedy("cut-outliers", tally.bulk)


def remedies_for_weights(weights: Weights, fit: Fit) -> Iterator[Remedy]:
    """Not if it only rounds them otherwise, which may halve the harm on a few inputs by chance."""
    if squares(fit.rounded - fit.exact) >= _WIDE * squares(rows_by_channel(fit.exact, weights.levels) - fit.exact):
        yield Remedy("by-channel", Extremes.along(fit.exact, 0))


def best_remedy(harm: float, harms_after: Sequence[float]) -> int | None:
    """The first that removes a gross harm, or that halves it and gains at least half as many bits as any."""
    enough = min(harm / 2, max(harm / GROSS, math.sqrt(harm * min(harms_after, default=0))))
    return next((index for index, after in enumerate(harms_after) if after <= enough), None)


def unevenness(spans: Array) -> float:
    """How many times as wide the widest channel is as the narrowest quarter of those that are not all 0."""
    return float(live.max() / np.quantile(live, 0.25, method="lower")) if (live := spans[spans > 0]).size else 1.0


def width(ends: Range) -> float:
    return ends[1] - ends[0]


def rows_by_channel(rows: Array, levels: int) -> Array:
    """Weights rounded on a symmetric range of each row's own."""
    steps = np.abs(rows).max(axis=1, keepdims=True) / (levels // 2 - 1 or 1)
    return np.rint(rows / np.where(steps, steps, 1)) * steps
