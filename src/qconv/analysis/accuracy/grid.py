"""The real values that a quantized tensor can hold."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from qconv.analysis.accuracy.result import Range
from qconv.arithmetic.types import FLOAT32, Array

_TINY = np.finfo(FLOAT32).tiny


@dataclass(frozen=True, eq=False)
class Grid:
    """scale * (code - zero point), for the codes from `lowest` to `highest`. Arrays broadcast against the tensor."""

    scale: Array
    zero_point: Array
    lowest: int
    highest: int

    @classmethod
    def of(cls, scale: ArrayLike, zero_point: ArrayLike, lowest: int, highest: int) -> Self:
        return cls(np.asarray(scale, FLOAT32), np.asarray(zero_point, FLOAT32), lowest, highest)

    @property
    def levels(self) -> int:
        return self.highest - self.lowest + 1

    @property
    def step(self) -> float:
        return float(self.scale.max())

    @property
    def range(self) -> Range:
        return float(self.real(np.array(self.lowest)).min()), float(self.real(np.array(self.highest)).max())

    def covering(self, low: ArrayLike, high: ArrayLike) -> Self:
        """As many levels, spread over these values and 0, as a quantizer would."""
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        scale = np.asarray(np.maximum((high - low) / (self.levels - 1), _TINY), FLOAT32)
        return replace(self, scale=scale, zero_point=np.asarray(self.lowest - np.rint(low / scale), FLOAT32))

    def codes(self, x: Array) -> Array:
        return np.clip(self._unclamped(x), self.lowest, self.highest)

    def real(self, codes: Array) -> Array:
        return np.asarray((codes - self.zero_point) * self.scale, FLOAT32)

    def rounded(self, x: Array) -> Array:
        return self.real(self.codes(x))

    def clips(self, x: Array) -> Array:
        steps = self._unclamped(x)
        return (steps < self.lowest) | (steps > self.highest)

    def _unclamped(self, x: Array) -> Array:
        return np.rint(x / self.scale) + self.zero_point
