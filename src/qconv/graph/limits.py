"""Size limits, checked before anything is allocated."""

import math
from dataclasses import dataclass

from qconv.arithmetic.rules import Rules
from qconv.errors import InvalidValueError, LimitError
from qconv.stored import public

_GROWTH_OF_WEIGHTS = 16


@public
@dataclass(frozen=True, kw_only=True)
class Limits(Rules):
    """The most that a model may ask for."""

    tensor_bytes: int = 2**31
    rank: int = 8
    nodes: int = 100_000
    arena_bytes: int = 2**32
    constant_bytes: int = 2**30

    def check(self, limit: str, found: int, what: str) -> None:
        if found > (allowed := getattr(self, limit)):
            raise LimitError(f"{what}: expected at most {allowed:,} (Limits.{limit}), found {found:,}")

    def check_tensor(self, name: str, shape: tuple[int, ...], itemsize: int) -> None:
        self.check("rank", len(shape), f"rank of tensor {name!r}")
        if any(size < 0 for size in shape):
            raise InvalidValueError(f"tensor {name!r}: expected no negative size, found shape {shape}")
        # An empty axis counts as one, or it would hide the absurd size of another.
        nbytes = math.prod(max(size, 1) for size in shape) * itemsize
        self.check("tensor_bytes", nbytes, f"bytes of tensor {name!r} with shape {shape}")


class ConstantBudget:
    """Counts the constants that loading computes. Weights are widened and rearranged, so the file's own add to it."""

    def __init__(self, limits: Limits, stored_bytes: int) -> None:
        self._limits, self._spent = limits, -_GROWTH_OF_WEIGHTS * stored_bytes

    def spend(self, nbytes: int) -> None:
        self._spent += nbytes
        self._limits.check("constant_bytes", self._spent, "bytes of the constants that the model computes")
