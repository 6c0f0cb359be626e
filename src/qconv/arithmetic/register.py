"""A register of any width, for the sums and biases of a chip."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from qconv.arithmetic.expr import Term, clip

Overflow: TypeAlias = Literal["wrap", "saturate"]


@dataclass(frozen=True)
class Register:
    bits: int
    """With the sign."""
    overflow: Overflow

    @property
    def largest(self) -> int:
        return 2 ** (self.bits - 1) - 1

    def held(self, values: Term) -> Term:
        """What it keeps of signed integers, in their own type."""
        if (spare := 8 * values.dtype.itemsize - self.bits) <= 0:
            return values
        return values << spare >> spare if self.overflow == "wrap" else clip(values, ~self.largest, self.largest)
