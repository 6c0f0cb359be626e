"""What a replica's result and the device's say about each other, at some of the positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qconv.analysis.solver.positions import Positions
from qconv.analysis.solver.replica import Changes, Replica, Result
from qconv.arithmetic.types import INT64, Array
from qconv.forking import cached_property

FEWEST_FOR_A_CHANNEL = 12
"""A channel with fewer positions says too little about itself, so all the channels are then taken as one."""


class Seen(NamedTuple):
    """The device's values as [position, channel], and which of them count."""

    values: Array
    held: Array

    def at(self, positions: Positions) -> "Seen":
        return self if positions.is_all else Seen(self.values[positions.chosen], self.held[positions.chosen])


def falls(replica: Replica, totals: Array, seen: Seen) -> Array:
    """How far the device's value falls from each sum to the next larger. Without a fall, the sums are right."""
    by_channel = seen.held.sum(axis=0).max() >= FEWEST_FOR_A_CHANNEL
    keys = totals * np.sign(replica.scaling.actual.real_multipliers) if by_channel else replica.exact(totals)
    keys, values = np.where(seen.held, keys, np.inf), np.where(seen.held, seen.values, np.iinfo(np.int32).max)
    keys, values = (each.T if by_channel else each.reshape(1, -1) for each in (keys, values))
    order = np.argsort(keys, axis=1)
    steps = np.diff(np.take_along_axis(values, order, 1))
    is_tie = np.diff(np.nan_to_num(np.take_along_axis(keys, order, 1))) == 0
    return np.where(is_tie, np.abs(steps), np.maximum(-steps, 0))


@dataclass(frozen=True, eq=False)
class Clues:
    replica: Replica
    positions: Positions
    whole: Seen
    """At every position."""
    whole_result: Result

    @cached_property
    def seen(self) -> Seen:
        return self.whole.at(self.positions)

    @cached_property
    def result(self) -> Result:
        return self.replica.run(self.positions)

    @cached_property
    def exact(self) -> Array:
        return self.replica.exact(self.result.totals)

    @cached_property
    def errors(self) -> Array:
        """Of the values that are wrong, anywhere."""
        return (self.whole.values - self.whole_result.output)[self.wrong]

    @cached_property
    def wrong(self) -> Array:
        return self.whole.held & (self.whole.values != self.whole_result.output)

    @cached_property
    def range(self) -> tuple[int, int]:
        values = self.whole.values[self.whole.held]
        return int(values.min()), int(values.max())

    @cached_property
    def unclamped(self) -> Array:
        """Which of the device's values no clamp can have moved."""
        values, finish = self.seen.values, self.replica.finish
        free = self.seen.held & (values != finish.low) & (values != finish.high)
        for end in self.range:
            free &= (values != end) | (np.count_nonzero(values == end) < 2)
        return free

    @cached_property
    def is_monotone(self) -> bool:
        return not falls(self.replica, self.result.totals, self.seen).any()

    def effect(self, changes: Changes) -> Array:
        """What a change adds to the result, before rounding and clamp."""
        changed = self.replica.changed(changes)
        return changed.exact(changed.totals(self.positions)) - self.exact

    def in_steps(self, sums: Array) -> Array:
        """What a part of the sum adds to the result."""
        return sums * self.replica.scaling.actual.held_multipliers

    def fits(self, effects: Sequence[Array]) -> list[Array]:
        """How much of each effect the device shows: first if all else is right, then if the rescale is wrong too."""
        own, ones = self.exact - self.replica.finish.zero_point, np.ones(1)
        found = [self.regression(effects)]
        if (both := self.regression([*effects, own, ones])) is not None and abs(1 + both[-2]) > 0.01:
            found.append(both[:-2] / (1 + both[-2]))
        return [each for each in found if each is not None]

    def regression(self, effects: Sequence[Array], target: Array | None = None) -> Array | None:
        """Least squares for the device's values less `target`, with little heed to what another fault has spoilt."""
        free = self.unclamped
        if free.sum() <= len(effects):
            return None
        design = np.stack([np.broadcast_to(effect, free.shape)[free] for effect in effects], axis=1)
        left = (self.seen.values - (self.exact if target is None else target))[free]
        norms, heed = np.maximum(np.linalg.norm(design, axis=0), 1e-30), np.ones(len(left))
        design = design / norms
        self.positions.work.add(design.size + 4 * len(design))
        for _ in range(4):
            heeded = design.T * heed
            gram = heeded @ design
            amounts = np.linalg.solve(gram + 1e-10 * np.eye(len(gram)), heeded @ left)
            misses = np.abs(left - design @ amounts)
            if misses.max() < 1:
                break
            heed = 1 / (1 + (misses / max(2 * np.median(misses), 0.5)) ** 2)
        return amounts / norms if np.isfinite(amounts).all() else None

    @cached_property
    def _thresholds(self) -> tuple[Array, Seen]:
        """In each channel, only the sums on either side of a step of the device's output."""
        totals, (values, held) = self.whole_result.totals, self.whole
        order = np.argsort(np.where(held, totals, np.inf), axis=0)
        totals, values, held = (np.take_along_axis(each, order, 0) for each in (totals, values, held))
        steps = np.pad((np.diff(values, axis=0) != 0) | np.diff(held, axis=0), ((1, 1), (0, 0)), constant_values=True)
        kept = held & (steps[1:] | steps[:-1])
        order = np.argsort(~kept, axis=0, kind="stable")[: kept.sum(axis=0).max()]
        totals, values, kept = (np.take_along_axis(each, order, 0) for each in (totals, values, kept))
        return totals, Seen(values, kept)

    def settings_that_fit(
        self, output: Callable[[Array, Array], Array], bits: int, is_signed: bool = False
    ) -> tuple[Array, Array]:
        """For each channel, the least and the greatest integer with which `output(totals, integers)` is the device's.

        The output must rise with the integer, or, if `is_signed`, move away from that of a sum of 0.
        """
        totals, (values, held) = self._thresholds
        sides = np.sign(self.replica.scaling.before_rounding(totals) if is_signed else self.in_steps(np.ones(1)))

        def least(is_enough: Callable[[Array], Any]) -> Array:
            found = np.full(totals.shape[1], -(2**bits), INT64)
            for bit in range(bits, -1, -1):
                tried = found + 2**bit - 1
                self.positions.work.add(totals.size)
                found = np.where(is_enough((output(totals, tried) - values) * sides * held), found, tried + 1)
            return found

        return least(lambda over: (over >= 0).all(axis=0)), least(lambda over: (over > 0).any(axis=0)) - 1
