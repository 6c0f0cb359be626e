"""Rescale rules: how an integer sum becomes a quantized value."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.rounding import Rounding, round_float
from qconv.arithmetic.rules import Flag, Rules
from qconv.arithmetic.types import Array
from qconv.errors import InvalidValueError
from qconv.stored import public


@public
@dataclass(frozen=True, kw_only=True)
class Rescale(Rules):
    """One runtime's way of multiplying a sum by input scale * weight scale / output scale."""

    product: Literal["q31", "q15", "float32", "float32-fused", "float64"] = "q31"
    """How the sum meets the multiplier. "float32-fused" adds the zero point in the same operation."""
    precision: Literal["float64", "mixed", "float32"] = "float64"
    """How the multiplier comes from the scales. "mixed" multiplies in float32 and divides in float64."""
    rounding: Rounding = "half-up"
    """The last rounding."""
    rounds_twice: Flag = False
    """Whether a "q31" product is first rounded, half up, to its high 32 bits."""
    zero_point_first: Flag = False
    """Whether a float product takes the zero point before it is rounded."""
    overflows: Flag = False
    """Whether a float result beyond int32 becomes the lowest int32, as an unguarded cast on x86 does."""
    vector_width: int = 1
    """Channels past the last whole multiple of this width take `tail_rounding`."""
    tail_rounding: Rounding = "half-away"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rounds_twice and self.product != "q31":
            raise InvalidValueError(f"rounds_twice: expected product 'q31', got {self.product!r}")
        if self.is_fixed_point and (self.zero_point_first or self.overflows):
            raise InvalidValueError(f"zero_point_first and overflows: expected a float product, got {self.product!r}")

    @property
    def is_fixed_point(self) -> bool:
        return self.product in ("q31", "q15")

    def real_multipliers(self, input_scale: ArrayLike, weight_scales: ArrayLike, output_scale: ArrayLike) -> Array:
        """input scale * weight scales / output scale as a float64 vector, computed at this rule's precision."""
        x, w, y = (np.asarray(scale, np.float32) for scale in (input_scale, weight_scales, output_scale))
        with np.errstate(all="ignore"):
            product = x.astype(np.float64) * w if self.precision == "float64" else x * w
            quotient = product / y if self.precision == "float32" else product.astype(np.float64) / y
        return np.asarray(quotient, np.float64).reshape(-1)

    def describe(self) -> str:
        words = [f"{self.precision} multiplier", f"{self.product} product"]
        words.append(f"half-up then {self.rounding}" if self.rounds_twice else self.rounding)
        if self.vector_width > 1:
            words.append(f"{self.tail_rounding} after the last {self.vector_width} channels")
        if self.zero_point_first:
            words.append("zero point first")
        return ", ".join(words)


EXACT = Rescale()
"""For a multiplier of 1, which leaves nothing to round and so no rule to choose."""


def split_multipliers(real: ArrayLike) -> tuple[Array, Array]:
    """Each real multiplier as (m, shift) in int32, where it equals m * 2**(shift - 31) and 2**30 <= |m| < 2**31."""
    fraction, shifts = np.frexp(np.asarray(real, np.float64))
    multipliers = round_float(fraction * 2.0**31, "half-away").astype(np.int64)
    carried = np.abs(multipliers) == 2**31
    multipliers, shifts = np.where(carried, multipliers // 2, multipliers), shifts + carried
    flushed = shifts < -31
    return np.where(flushed, 0, multipliers).astype(np.int32), np.where(flushed, 0, shifts).astype(np.int32)
