"""Rescale rules: how an integer sum becomes a quantized value."""

from dataclasses import dataclass, field, fields
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.rounding import Rounding, round_float
from qconv.arithmetic.rules import Flag, Rules
from qconv.arithmetic.types import INT32, INT64, Array
from qconv.errors import InvalidValueError
from qconv.stored import public

MULTIPLIER_FIELDS = ("multiplier_bits", "multiplier_rounding", "multiplier_format", "multiplier_saturates")
OF_Q31 = ("rounds_twice", *MULTIPLIER_FIELDS)
_OF_TWO_ROUNDINGS = ("first_rounding", "shifts_first")


@public
@dataclass(frozen=True, kw_only=True)
class Rescale(Rules):
    """One runtime's way of multiplying a sum by input scale * weight scale / output scale."""

    product: Literal["q31", "q15", "float32", "float32-fused", "float64"] = "q31"
    """How the sum meets the multiplier. "float32-fused" adds the zero point in the same operation."""
    precision: Literal["float64", "mixed", "float32", "float32-reciprocal"] = "float64"
    """How the multiplier comes from the scales. "mixed" multiplies in float32 and divides in float64."""
    rounding: Rounding = "half-up"
    """The last rounding."""
    rounds_twice: Flag = False
    """Whether a "q31" product is first rounded to its high 32 bits."""
    zero_point_first: Flag = False
    """Whether the zero point is added before the last rounding."""
    overflows: Flag = False
    """Whether a float result beyond int32 becomes the lowest int32, as an unguarded cast on x86 does."""
    vector_width: int = 1
    """Channels past the last whole multiple of this width take `tail_rounding`."""
    tail_rounding: Rounding = "half-away"
    first_rounding: Rounding = "half-up"
    shifts_first: Flag = False
    """Whether the first of two roundings is that of the shift, and the last that of the product."""
    multiplier_bits: int = field(default=31, metadata={"within": range(1, 32)})
    """Without the sign. A "q31" multiplier's other bits are 0."""
    multiplier_rounding: Rounding = "half-away"
    multiplier_format: Literal["normalized", "shared-shift", "fraction"] = "normalized"
    """Each channel has a shift of its own, or all take that of the largest multiplier, or there is no shift."""
    multiplier_saturates: Flag = False
    """Whether a multiplier that rounds up past its bits takes their largest value, rather than the next shift."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.stated():
            if name in OF_Q31 and self.product != "q31":
                raise InvalidValueError(f"{name}: expected product 'q31', got {self.product!r}")
            if name in _OF_TWO_ROUNDINGS and not self.rounds_twice:
                raise InvalidValueError(f"{name}: expected rounds_twice as well")
        if self.is_fixed_point and self.overflows:
            raise InvalidValueError(f"overflows: expected a float product, got {self.product!r}")

    def stated(self) -> dict[str, object]:
        """The fields that differ from their defaults."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}

    @property
    def is_fixed_point(self) -> bool:
        return self.product in ("q31", "q15")

    def real_multipliers(self, input_scale: ArrayLike, weight_scales: ArrayLike, output_scale: ArrayLike) -> Array:
        """input scale * weight scales / output scale as a float64 vector, computed at this rule's precision."""
        x, w, y = (np.asarray(scale, np.float32) for scale in (input_scale, weight_scales, output_scale))
        with np.errstate(all="ignore"):
            product = x.astype(np.float64) * w if self.precision == "float64" else x * w
            if self.precision == "float32-reciprocal":
                quotient = product * (1 / y)
            else:
                quotient = product / y if self.precision == "float32" else product.astype(np.float64) / y
        return np.asarray(quotient, np.float64).reshape(-1)

    def split(self, real: Array, widths: Array | None = None) -> tuple[Array, Array]:
        """Each real multiplier as (m, shift) in int32, where it is about m * 2**(shift - 31).

        If normalized, 2**30 <= |m| < 2**31. The last axis is a layer's channels. `widths` replace `multiplier_bits`.
        """
        shifts, bits = np.frexp(real)[1], np.full(real.shape, self.multiplier_bits if widths is None else widths, INT64)
        if self.multiplier_format == "shared-shift":
            shifts = np.frexp(np.full(real.shape, np.abs(real).max(axis=-1, keepdims=True)))[1]
        elif self.multiplier_format == "fraction":
            shifts = np.maximum(shifts, 0)
            bits = np.minimum(bits + shifts, 31)
        held = round_float(np.ldexp(real, bits - shifts), self.multiplier_rounding).astype(INT64)
        carried = np.abs(held) == 1 << bits
        if self.multiplier_saturates:
            multipliers = (held - np.sign(held) * carried) << (31 - bits)
        else:
            multipliers, shifts = (held << (31 - bits)) >> carried, shifts + carried
        flushed = shifts < -31
        return np.where(flushed, 0, multipliers).astype(INT32), np.where(flushed, 0, shifts).astype(INT32)

    def describe_multiplier(self) -> str:
        words = f"{self.precision} multiplier"
        if not self.stated().keys().isdisjoint(MULTIPLIER_FIELDS):
            manner = [self.multiplier_format, self.multiplier_rounding, *["saturating"] * self.multiplier_saturates]
            words += f" in {self.multiplier_bits} bits ({', '.join(manner)})"
        return words

    def describe(self) -> str:
        words = [self.describe_multiplier(), *["shift first"] * self.shifts_first, f"{self.product} product"]
        words.append(f"{self.first_rounding} then {self.rounding}" if self.rounds_twice else self.rounding)
        if self.vector_width > 1:
            words.append(f"{self.tail_rounding} after the last {self.vector_width} channels")
        if self.zero_point_first:
            words.append("zero point first")
        return ", ".join(words)


EXACT = Rescale()
"""For a multiplier of 1, which leaves nothing to round and so no rule to choose."""
