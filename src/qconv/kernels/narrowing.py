"""The last stage of every kernel that produces quantized values: zero point, clamp and packing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import DType, type_range
from qconv.codegen.isa.generic import packed_order
from qconv.codegen.vector import I16, I32, Element, Value, clamp, concat, element_of
from qconv.kernels.base import Constants, Emitter, uniform

GROUP = 4
"""The int32 vectors that pack into one vector of bytes."""


@dataclass(frozen=True)
class Limit:
    """A zero point that is still to be added, and the range to clamp to."""

    dtype: DType
    zero_point: int = 0
    bounds: tuple[int, int] | None = None

    @classmethod
    def after(cls, requantizer: Requantizer, zero_point_left: bool) -> Self:
        zero_point = requantizer.zero_point if zero_point_left else 0
        return cls(requantizer.dtype, zero_point, (requantizer.low, requantizer.high))

    def narrowing(self) -> "Narrowing":
        clamps = self.bounds not in (None, type_range(self.dtype))
        return Narrowing(element_of(self.dtype), self.zero_point != 0, clamps)

    def pack(self) -> Constants:
        bounds = self.bounds or type_range(self.dtype)
        return {
            "limits": uniform([self.zero_point, *bounds], np.int32),
            "word_zero_point": uniform([self.zero_point], np.int16),
            "bounds": uniform(bounds, self.dtype),
        }


@dataclass(frozen=True)
class Narrowing:
    element: Element
    adds_zero_point: bool
    clamps: bool

    def in_int32(self, k: Emitter, value: Value, prefix: str = "") -> Value:
        value = value + k.uniform(prefix + "limits") if self.adds_zero_point else value
        if self.element == I32 and not self.clamps:
            return value
        return clamp(value, k.uniform(prefix + "limits", 1), k.uniform(prefix + "limits", 2))

    def narrow(self, k: Emitter, vectors: Sequence[Value], prefix: str = "", lanes: Sequence[int] = ()) -> Value:
        """Up to `GROUP` int32 vectors as one of the output type. `lanes` picks from them, by default all in order."""
        lanes = lanes or range(len(vectors) * k.isa.lanes)
        if self.element.bytes > 1:
            return concat([self.in_int32(k, vector, prefix).to(self.element) for vector in vectors]).shuffle(lanes)
        pairs = [vectors[start : start + 2] for start in range(0, len(vectors), 2)]
        words = [k.isa.pack(k.f, pair[0], pair[-1], I16) for pair in pairs]
        if self.adds_zero_point:
            words = [vector.add_saturating(k.uniform(prefix + "word_zero_point")) for vector in words]
        packed, order = k.isa.pack(k.f, words[0], words[-1], self.element), packed_order(GROUP, k.isa.lanes)
        return self._clamped(k, packed, prefix).shuffle(order[lane] for lane in lanes)

    def _clamped(self, k: Emitter, value: Value, prefix: str) -> Value:
        return clamp(value, *(k.uniform(prefix + "bounds", end) for end in (0, 1))) if self.clamps else value
