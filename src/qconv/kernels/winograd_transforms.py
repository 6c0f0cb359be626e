"""Winograd's minimal filtering for three taps, exactly, in integers.

F(2 x 2) takes 2.25 times fewer multiplies and F(4 x 4) four times fewer. Their filter transforms have fractions, so
they are scaled up to integers, and the result is `gain` times the sum, modulo 2**32. The odd part of the gain has an
inverse modulo 2**32 and a shift removes the rest, so the sum is exact if it fits in the bits that remain.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Transform: TypeAlias = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Algorithm:
    """The three transforms along one axis."""

    filter: Transform
    scales: tuple[int, ...]
    """A factor for each point, which either the filters or the products take."""
    input: Transform
    output: Transform
    odd_gain: int
    gain_bits: int
    largest_weight: int
    """Beyond this, a transformed filter may not fit 16 bits."""

    def scaled(self, points: Sequence[Any]) -> list[Any]:
        return [point * scale for point, scale in zip(points, self.scales, strict=True)]

    @property
    def largest_sum(self) -> int:
        return 2 ** (31 - self.gain_bits) - 1


def _filter_4(g: Sequence[Any]) -> list[Any]:
    ends, weighted, twice = g[0] + g[2], g[0] + (g[2] << 2), g[1] + g[1]
    return [g[0], ends + g[1], ends - g[1], weighted + twice, weighted - twice, g[2]]


def _input_4(d: Sequence[Any]) -> list[Any]:
    even, odd = d[4] - (d[2] << 2), d[3] - (d[1] << 2)
    near_even, near_odd = d[4] - d[2], d[3] - d[1]
    twice = near_odd + near_odd
    first, last = ((d[0] - d[2]) << 2) + near_even, d[5] - d[3] - (near_odd << 2)
    return [first, even + odd, even - odd, near_even + twice, near_even - twice, last]


def _output_4(m: Sequence[Any]) -> list[Any]:
    sum_1, gap_1, sum_2, gap_2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    twice = gap_2 + gap_2
    return [m[0] + sum_1 + sum_2, gap_1 + twice, sum_1 + (sum_2 << 2), gap_1 + ((twice + m[5]) << 2)]


ALGORITHMS = {
    2: Algorithm(
        lambda g: [g[0], g[0] + g[2] + g[1], g[0] + g[2] - g[1], g[2]],
        (2, 1, 1, 2),
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
        odd_gain=1,
        gain_bits=2,
        largest_weight=32767 // 9,
    ),
    4: Algorithm(
        _filter_4, (6, -4, -4, 1, 1, 6), _input_4, _output_4, odd_gain=9, gain_bits=6, largest_weight=32767 // 144
    ),
}
"""By the side of the square of outputs that one patch of input gives."""


def transform_square(transform: Transform, square: Sequence[Sequence[Any]]) -> Iterator[Any]:
    """Transform rows, then columns. The result lists the transformed square column by column."""
    return (value for column in zip(*map(transform, square), strict=True) for value in transform(column))
