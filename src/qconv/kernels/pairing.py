"""Finds orders of inputs in which no two adjacent weights can saturate a 16-bit sum of products."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa.generic import SEGMENT_BYTES

_SAFE_SUM = 2**15 // 255
_PAIRS = SEGMENT_BYTES // 2
_SWEEPS = 3
_GOOD_ENOUGH = 0.002  # of the pairs; looking further would cost more start-up time than it saves


@dataclass(frozen=True)
class Pairing:
    orders: Array
    """[block, input]: which input of its segment comes at each place."""
    weights: Array
    """[block, input, channel], reordered, and without the second weights of the pairs that stayed unsafe."""
    extra_steps: Array
    """[block, step of four inputs]: whether any of its weights was left out."""
    left_out: Array
    """[extra step, input of the step, channel]: those weights."""


def pair_up(weights: Array) -> Pairing:
    """`weights` are int8 [block, input, channel], with whole segments of inputs and a multiple of 8 channels."""
    columns = weights.reshape(-1, weights.shape[-1]).astype(np.int16)

    def clips(a: Array, b: Array) -> Array:
        sums = columns.take(a, axis=0) + columns.take(b, axis=0)
        return _any(np.abs(sums, out=sums) > _SAFE_SUM)

    # Each pair meets each other pair of its segment in turn, and they trade partners unless that makes things worse.
    firsts, seconds = np.arange(0, len(columns), 2), np.arange(1, len(columns), 2)
    unsafe = clips(firsts, seconds)
    for distance in list(range(1, _PAIRS)) * _SWEEPS:
        if np.count_nonzero(unsafe) <= _GOOD_ENOUGH * unsafe.size:
            break
        for traded in (firsts, seconds):
            ours = np.flatnonzero(unsafe)
            ours = ours[~unsafe[ours ^ distance] | (ours < ours ^ distance)]
            theirs = ours ^ distance
            kept = (seconds if traded is firsts else firsts)[theirs]
            ours_clip, theirs_clip = clips(firsts[ours], traded[theirs]), clips(seconds[ours], kept)
            better = ours_clip.astype(np.int8) + theirs_clip <= 1 + unsafe[theirs]
            ours, theirs = ours[better], theirs[better]
            seconds[ours], traded[theirs] = traded[theirs], seconds[ours]
            unsafe[ours], unsafe[theirs] = ours_clip[better], theirs_clip[better]

    order = np.stack([firsts, seconds], axis=1).ravel()
    reordered = weights.reshape(columns.shape).take(order, axis=0)
    extra, places = unsafe[::2] | unsafe[1::2], 2 * np.flatnonzero(unsafe) + 1
    left_out = np.zeros((np.count_nonzero(extra), 4, weights.shape[-1]), np.int8)
    left_out[np.searchsorted(np.flatnonzero(extra), places // 4), places % 4] = reordered[places]
    reordered[places] = 0
    orders = (order.astype(np.uint8) % SEGMENT_BYTES).reshape(weights.shape[:2])
    return Pairing(orders, reordered.reshape(weights.shape), extra.reshape(len(weights), -1), left_out)


def expected_extra_steps(weights: Array, channels: int) -> float:
    """About what share of the steps `pair_up` leaves an extra one for, in blocks of `channels` of such weights."""
    flat = weights.ravel().astype(np.int16)
    unsafe = np.count_nonzero(np.abs(flat[:-1] + flat[1:]) > _SAFE_SUM) / flat.size
    return round((1 - (1 - unsafe) ** channels) ** 3.6, 2)  # the exponent is fitted to real layers


def _any(rows: Array) -> Array:
    """Whether each row of bytes has one that is not zero. NumPy's own `any` is slow on short rows."""
    words = rows.view(np.uint64)
    return reduce(np.bitwise_or, (words[..., at] for at in range(words.shape[-1]))) != 0
