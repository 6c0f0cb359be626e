"""What is counted of one tensor. The tallies of several inputs add up to one of the same size."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from qconv.analysis.accuracy.result import Range
from qconv.arithmetic.types import Array

_BULK_SAMPLE, _OUTLIERS = 2**14, 0.002


def squares(x: Array) -> float:
    flat = x.ravel().astype(np.float64)
    return float(total if math.isfinite(total := np.einsum("i,i", flat, flat)) else squares(flat[np.abs(flat) < 1e100]))


def relative(error: float, signal: float) -> float:
    """Of two sums of squares. Any error is the whole of a signal that is 0."""
    return math.sqrt(error / signal) if signal else float(error > 0)


class Extremes(NamedTuple):
    """Of a whole tensor, or of each of its channels or parts."""

    low: Array
    high: Array

    @classmethod
    def along(cls, x: Array, axis: int) -> Self:
        others = tuple(each for each in range(x.ndim) if each != axis % max(x.ndim, 1))
        return cls(x.min(others, keepdims=True), x.max(others, keepdims=True))

    @classmethod
    def of_parts(cls, x: Array, parts: Array) -> Self:
        pieces = [x[parts == part] for part in range(parts.max() + 1)]
        return cls(np.array([piece.min() for piece in pieces]), np.array([piece.max() for piece in pieces]))

    @classmethod
    def of_bulk(cls, x: Array) -> Self:
        """Without the rarest values. The odd stride keeps the sample from landing on the same channels."""
        return cls(*np.quantile(x.ravel()[:: x.size // _BULK_SAMPLE | 1], (_OUTLIERS, 1 - _OUTLIERS)))

    def merged(self, other: "Extremes") -> "Extremes":
        if self.low.shape != other.low.shape:  # the axis has an open size
            return Extremes(*map(np.array, self.overall)).merged(Extremes(*map(np.array, other.overall)))
        return Extremes(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    @property
    def overall(self) -> Range:
        return float(self.low.min()), float(self.high.max())

    @property
    def spans(self) -> Array:
        """The widths of the ranges that would hold them, which must include 0."""
        return np.ravel(np.maximum(self.high, 0) - np.minimum(self.low, 0))

    @property
    def span(self) -> float:
        low, high = self.overall
        return max(high, 0) - min(low, 0)


class Errors(NamedTuple):
    """Sums of squares."""

    signal: float
    total: float
    own: float
    inherited: float
    unexplained: float
    """What is left of `own` when the float layer gets the rounded weights, and its result is rounded too."""


@dataclass(frozen=True)
class Tally:
    count: int
    used: int
    """A bit for each level."""
    clipped: int
    channels: Extremes
    """Like the two below, of the values before quantization if those are known."""
    bulk: Extremes
    parts: Extremes | None
    errors: Errors | None

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.count + other.count,
            self.used | other.used,
            self.clipped + other.clipped,
            self.channels.merged(other.channels),
            self.bulk.merged(other.bulk),
            self.parts and other.parts and self.parts.merged(other.parts),
            self.errors and other.errors and Errors._make(np.add(self.errors, other.errors).tolist()),
        )


def levels_in(codes: Array, lowest: int) -> int:
    is_used = np.bincount(codes.ravel().astype(np.intp) - lowest) > 0
    return int.from_bytes(np.packbits(is_used, bitorder="little").tobytes(), "little")
