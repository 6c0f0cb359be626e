"""Finds orders and signs of inputs with which no two adjacent weights can saturate a 16-bit sum of products.

Two weights are unsafe if their magnitudes sum to more than 128 and their signs agree. Inverting the second input,
from x to 255 - x, negates its weights, so each pair of inputs has two chances to be safe in every channel.
"""

import math
from dataclasses import dataclass

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa.generic import SEGMENT_BYTES

_SAFE_SUM = 2**15 // 255
_PAIRS = SEGMENT_BYTES // 2
_SWEEPS = 3
_GOOD_ENOUGH = 0.0002  # unsafe channels of all pairs; looking further would cost more start-up time than it saves


@dataclass(frozen=True)
class Pairing:
    orders: Array
    """[panel, input]: which input of its segment comes at each place."""
    inverted: Array
    """[panel, input], in the new order."""
    weights: Array
    """[panel, input, channel], in the new order and negated where the input is inverted."""
    unsafe: Array
    """[panel, pair, eight channels]: whether the pair can still clip in any of them."""


def pair_up(weights: Array, present: Array) -> Pairing:
    """`weights` are int8 [panel, input, channel], with whole segments of inputs and a multiple of 8 channels.

    `present` says which inputs exist, in whole pairs. The others only fill a segment up, and the result has none.
    """
    columns = weights.reshape(-1, weights.shape[-1])
    clashes = _Clashes(columns)
    # Each pair meets each other pair of its segment in turn, and they trade partners unless that makes things worse.
    firsts, seconds = np.arange(0, len(columns), 2), np.arange(1, len(columns), 2)
    counts, exists = clashes.fewest(firsts, seconds), np.tile(present[::2], len(weights))
    for distance in list(range(1, _PAIRS)) * _SWEEPS:
        if counts.sum() <= _GOOD_ENOUGH * columns.size / 2:
            break
        for traded in (firsts, seconds):
            ours = np.flatnonzero(counts)
            ours = ours[exists[ours ^ distance] & ((counts[ours ^ distance] == 0) | (ours < ours ^ distance))]
            theirs = ours ^ distance
            kept = (seconds if traded is firsts else firsts)[theirs]
            our_count, their_count = clashes.fewest(firsts[ours], traded[theirs]), clashes.fewest(seconds[ours], kept)
            better = our_count + their_count <= counts[ours] + counts[theirs]
            ours, theirs = ours[better], theirs[better]
            seconds[ours], traded[theirs] = traded[theirs], seconds[ours]
            counts[ours], counts[theirs] = our_count[better], their_count[better]

    firsts, seconds, shape = firsts[exists], seconds[exists], (len(weights), np.count_nonzero(present))
    plain, negated = clashes.of(firsts, seconds)
    inverts = (_count(negated) < _count(plain)) & (columns.min(initial=0) > -128 or (columns[seconds] > -128).all(1))
    order, inverted = (np.stack(pair, axis=1).ravel() for pair in ((firsts, seconds), (inverts & False, inverts)))
    reordered = columns.take(order, axis=0)
    reordered *= (1 - 2 * inverted.view(np.int8))[:, None]
    unsafe = np.where(inverts[:, None], negated, plain).view(np.uint8) != 0
    return Pairing(
        (order.astype(np.uint8) % SEGMENT_BYTES).reshape(shape),
        inverted.reshape(shape),
        reordered.reshape(*shape, -1),
        unsafe.reshape(len(weights), shape[1] // 2, -1),
    )


class _Clashes:
    """Which channels are unsafe for pairs of inputs, as a bit for each."""

    def __init__(self, columns: Array) -> None:
        self._word = np.dtype(f"u{math.gcd(columns.shape[1] // 8, 8)}")
        self._magnitudes, self._signs = np.abs(columns).view(np.uint8), self._bits(columns < 0)

    def of(self, firsts: Array, seconds: Array) -> tuple[Array, Array]:
        """With the second inputs as they are, and inverted."""
        large = self._bits(self._magnitudes.take(firsts, axis=0) > _SAFE_SUM - self._magnitudes.take(seconds, axis=0))
        opposite = large & (self._signs.take(firsts, axis=0) ^ self._signs.take(seconds, axis=0))
        return large ^ opposite, opposite

    def fewest(self, firsts: Array, seconds: Array) -> Array:
        return np.minimum(*map(_count, self.of(firsts, seconds)))

    def _bits(self, truths: Array) -> Array:
        return np.packbits(truths.ravel()).view(self._word).reshape(-1, truths.shape[1] // (8 * self._word.itemsize))


def _count(bits: Array) -> Array:
    """For each row. NumPy's own `sum` is slow on short rows."""
    counts = np.bitwise_count(bits)
    return sum((counts[:, at] for at in range(1, bits.shape[1])), start=counts[:, 0].astype(np.int16))


def unsafe_share(weights: Array) -> float:
    """Of the pairs of such weights, before any search. It is rounded, so that like layers get the same kernel."""
    magnitudes = np.abs(weights.ravel().astype(np.int16))
    share = np.count_nonzero(magnitudes[:-1] + magnitudes[1:] > _SAFE_SUM) / magnitudes.size / 2
    return share and 1.5 ** round(math.log(share, 1.5))


def expected_extra_steps(unsafe: float, block_channels: int, panel_channels: int) -> float:
    """About what share of a block's steps `pair_up` leaves unsafe. The last factor is fitted to real layers."""
    return (1 - math.exp(-unsafe * block_channels)) * (1 - math.exp(-unsafe * panel_channels)) ** 8
