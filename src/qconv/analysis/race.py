"""Timing on a noisy machine: contenders take turns, so that each meets the same conditions."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

BURST_SECONDS = 0.03
FEWEST_CALLS = 3
_NOISE = 0.1  # how far a ratio moves between runs
_SETTLE_SECONDS = 0.12


@dataclass(frozen=True)
class Race:
    bursts: dict[str, list[list[float]]]
    """For each contender and each round, the seconds of each call."""

    @property
    def seconds(self) -> dict[str, float]:
        """The median, over the rounds, of each contender's best call."""
        return {name: statistics.median(map(min, bursts)) for name, bursts in self.bursts.items()}

    def calls(self, name: str) -> list[float]:
        return [seconds for burst in self.bursts[name] for seconds in burst]

    def times_as_fast(self, name: str, *rivals: str) -> float:
        """Against the fastest rival. Each round gives a ratio, since the machine's speed changes between rounds."""
        return min(
            statistics.median(
                min(theirs) / min(ours) for ours, theirs in zip(self.bursts[name], self.bursts[rival], strict=True)
            )
            for rival in rivals
        )


def is_level(ratio: float) -> bool:
    """A ratio that noise could turn around is neither a win nor a loss."""
    return abs(ratio - 1) < _NOISE


def race(contenders: Mapping[str, Callable[[], object]], rounds: int | Sequence[int], settle: bool = False) -> Race:
    """`rounds` is a number of short bursts, or else the number of calls in each.

    With `settle`, a pause before each burst lets the last contender's threads stop spinning.
    """
    bursts: dict[str, list[list[float]]] = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    for calls in [0] * rounds if isinstance(rounds, int) else rounds:
        for name, call in contenders.items():
            time.sleep(_SETTLE_SECONDS * settle)
            bursts[name].append(list(_burst(call, calls or FEWEST_CALLS, 0 if calls else BURST_SECONDS)))
    return Race(bursts)


def _burst(call: Callable[[], object], fewest_calls: int, seconds: float) -> Iterator[float]:
    calls, end = 0, time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or calls < fewest_calls:
        call()
        yield time.perf_counter() - start
        calls += 1
