"""What the device gave, and how much of it a set of faults leaves unexplained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from qconv.analysis.solver.addressing import Addressing
from qconv.analysis.solver.clues import Seen
from qconv.analysis.solver.faults.fault import Fault
from qconv.analysis.solver.positions import Positions, Work
from qconv.analysis.solver.regions import choosing_bits
from qconv.analysis.solver.replica import Replica, Result
from qconv.arithmetic.types import INT64, Array
from qconv.forking import cached_property

_ERROR_BITS = np.concatenate([[0], 3 + 1.5 * np.log2(np.arange(1, 256))])


def error_bits(errors: Array) -> Array:
    """To correct each value. Exactness counts for more than nearness."""
    return _ERROR_BITS.take(np.abs(errors), mode="clip")


class Evidence:
    """`observed` and `held` are flat, as they lie in memory."""

    def __init__(self, right: Replica, observed: Array, held: Array) -> None:
        self.right, self.observed, self.held = right, observed.astype(INT64), held
        self.work = Work()
        self.everywhere = Positions(right.shape, self.work)
        self._stored = self.everywhere.other()

    def places(self, store: Addressing) -> Array:
        return store.places(np.indices(self.right.shape, sparse=True)).reshape(-1, self.right.shape[-1])

    def through(self, store: Addressing) -> tuple[Seen, int]:
        """What became of each result if it was stored so, and how many places hold something that nothing wrote."""

        def pulled() -> tuple[Seen, int]:
            places, size = self.places(store), self.observed.size
            self.work.add(size)
            writers = np.full(size + 2, -1)
            writers[places.ravel().clip(-1, size) + 1] = np.arange(places.size)  # the last to write stays
            survives, writers = np.zeros(places.size + 1, bool), writers[1:-1]
            survives[writers[self.held]] = True
            unwritten = self.observed[self.held & (writers < 0)]
            strays = unwritten.size - np.unique(unwritten, return_counts=True)[1].max(initial=0)
            return Seen(self.observed.take(places, mode="clip"), survives[:-1].reshape(places.shape)), int(strays)

        return self._stored.remembered(pulled, store)


def _entropy(values: Array) -> float:
    counts = np.unique(values, return_counts=True)[1]
    return float(-(counts * np.log2(counts / values.size)).sum()) + 4 * (len(counts) - 1)


@dataclass(frozen=True, eq=False)
class Account:
    """Some faults, and the replica that has those of them that strike everywhere."""

    evidence: Evidence
    faults: tuple[Fault, ...]
    replica: Replica

    @classmethod
    def of(cls, evidence: Evidence, faults: Sequence[Fault] = ()) -> Self:
        account = cls(evidence, (), evidence.right)
        for fault in faults:
            account = account.plus(fault)
        return account

    def plus(self, fault: Fault) -> Self:
        replica = self.replica if fault.region else self.replica.changed(fault.changes)
        return type(self)(self.evidence, (*self.faults, fault), replica)

    def without(self, fault: Fault) -> Self:
        return self.of(self.evidence, [each for each in self.faults if each is not fault])

    @property
    def bits(self) -> float:
        return sum(fault.bits for fault in self.faults)

    def run(self, positions: Positions) -> Result:
        result = self.replica.run(positions)
        for fault in self.faults:
            if fault.region:
                inside = fault.region.mask[positions.chosen]
                other = self.replica.changed(fault.changes).run(positions)
                result = Result(*(np.where(inside, new, old) for new, old in zip(other, result, strict=True)))
        return result

    @cached_property
    def result(self) -> Result:
        return self.run(self.evidence.everywhere)

    @cached_property
    def seen(self) -> Seen:
        return self.evidence.through(self.replica.store)[0]

    @cached_property
    def wrong(self) -> Array:
        return self.seen.held & (self.seen.values != self.result.output)

    @cached_property
    def misses(self) -> int:
        return int(self.wrong.sum()) + self.evidence.through(self.replica.store)[1]

    @cached_property
    def unexplained_bits(self) -> float:
        """How much is left to explain. A guess of fewer bits than this is unlikely to fit by chance."""
        (values, held), strays = self.seen, self.evidence.through(self.replica.store)[1]
        errors = (values - self.result.output)[self.wrong]
        # Errors that are all alike, or values that are, could be stated in few bits.
        sizes = max(min(float((1 + np.log2(np.abs(errors))).sum()), _entropy(errors) + 8), errors.size)
        return min(choosing_bits(int(held.sum()), errors.size) + sizes, _entropy(values[held])) + 8 * strays

    def in_memory(self, values: Array, unwritten: Array) -> Array:
        """[position, channel] as the store leaves it. `unwritten` is flat, and gives what it does not reach."""
        flat = np.concatenate([unwritten[:1], unwritten, unwritten[:1]]).astype(values.dtype)
        flat[self.evidence.places(self.replica.store).ravel().clip(-1, unwritten.size) + 1] = values.ravel()
        return flat[1:-1]
