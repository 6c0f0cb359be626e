"""Other ways to quantize a tensor. Which of them takes the harm away tells why it arose."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from qconv.analysis.accuracy.activations import Activation
from qconv.analysis.accuracy.result import Range
from qconv.analysis.accuracy.tally import Extremes, Tally
from qconv.arithmetic.types import Array

# How many times too large a range must be before a remedy is worth a run.
_WIDE, _UNEVEN = 2.5, 4


class Remedy(NamedTuple):
    kind: Literal["widen", "narrow", "free-averages", "by-part", "by-channel", "cut-outliers"]
    extremes: Extremes


def remedies_for(x: Activation, tally: Tally, averages: Sequence[Tally]) -> Iterator[Remedy]:
    """The simplest first."""
    whole, span = Extremes(*map(np.array, tally.channels.overall)), tally.channels.span
    if not x.is_dynamic and tally.clipped:
        yield Remedy("widen", whole)
    elif not x.is_dynamic and width(x.grid.range) >= _WIDE * span:
        yield Remedy("narrow", whole)
    if averages and span >= _WIDE * (pooled := reduce(Extremes.merged, (each.channels for each in averages))).span:
        yield Remedy("free-averages", pooled)
    if tally.parts and span >= _UNEVEN * tally.parts.spans.min():
        yield Remedy("by-part", tally.parts)
    if unevenness(tally.channels.spans) >= _UNEVEN:
        yield Remedy("by-channel", tally.channels)
    if span >= _UNEVEN * tally.bulk.span > 0:
        yield Remedy("cut-outliers", tally.bulk)


def best_remedy(harm: float, harms_after: Sequence[float]) -> int | None:
    """The first that halves the harm and, counted in bits, gains at least half as much as any."""
    enough = min(harm / 2, math.sqrt(harm * max(min(harms_after, default=0), harm / 256)))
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
