"""One thing that a device may do wrong."""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from qconv.analysis.causes import CauseKind
from qconv.analysis.solver.regions import Region
from qconv.analysis.solver.replica import Changes

# What it takes to single out a fault, in bits. Of two that fit, the one with fewer is the cause.
USUAL, PLAUSIBLE, RARE = 3.0, 6.0, 9.0
A_NUMBER = 6.0
"""For each number that is fitted to the dump."""


@dataclass(frozen=True, eq=False)
class Fault:
    kind: CauseKind
    detail: str
    bits: float
    changes: Changes
    region: Region | None = None
    """Set if it strikes only some of the outputs, as in a loop for what is left over."""

    @property
    def words(self) -> str:
        if self.region is None:
            return self.detail
        return f"{self.detail}, {'in' if self.kind == 'unwritten' else 'only in'} {self.region.words}"

    @property
    def family(self) -> Hashable:
        """The same for the same fault in another layer."""
        return self.kind, re.sub(r"-?[0-9][0-9,.]*", "", self.detail)


def times(factor: float) -> str:
    return {0.5: "half as large", 2: "twice as large", -1: "negated", 0: "0"}.get(
        factor, f"{factor:.4g} times as large"
    )


def number_word(count: int) -> str:
    return {1: "one", 2: "two", 3: "three"}.get(count, str(count))
