"""Timing on a noisy machine: contenders take turns, so that each meets the same conditions."""

import math
import statistics
import time

NOISE = 0.1
"""How far a ratio moves between runs."""
_BURST_SECONDS = 0.03
_SETTLE_SECONDS = 0.12


def race(contenders, rounds, settle=False):
    """Seconds per call for each name: the median over the rounds of the best call in a short burst.

    With `settle`, a pause before each burst lets the last contender's threads stop spinning.
    """
    best = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(_SETTLE_SECONDS * settle)
            best[name].append(min(_burst(call)))
    return {name: statistics.median(times) for name, times in best.items()}


def _burst(call):
    calls, end = 0, time.perf_counter() + _BURST_SECONDS
    while (start := time.perf_counter()) < end or calls < 3:
        call()
        yield time.perf_counter() - start
        calls += 1


def geometric_mean(values):
    return math.exp(statistics.fmean(map(math.log, values)))
