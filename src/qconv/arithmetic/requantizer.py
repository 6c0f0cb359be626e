"""A rescale rule with one layer's numbers filled in. `Requantizer.stages` is the definition of every rule."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic import expr
from qconv.arithmetic.expr import Expr, Term, cast, clip, fma, where
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.rounding import Rounding, round_float, shift_right, wrap_int32
from qconv.arithmetic.types import INT32, INT32_MAX, INT32_MIN, INT64, Array, DType, type_range
from qconv.errors import InvalidValueError


@dataclass(frozen=True, eq=False)
class Requantizer:
    """Takes sums whose last axis is the channel to `dtype`. Vectors hold one entry per channel, or one for all."""

    rule: Rescale
    real_multipliers: Array
    multipliers: Array
    shifts: Array
    zero_point: int
    low: int
    high: int
    dtype: DType
    real_bias: tuple[Array, Array] | None = None
    """Two float32 vectors, whose product joins the sum in one fused operation. Only a float32 product takes it."""

    @classmethod
    def of(
        cls, rule: Rescale, real: ArrayLike, zero_point: int, dtype: DType, bounds: tuple[int, int] | None = None
    ) -> Self:
        real = np.asarray(real, np.float64).reshape(-1)
        with np.errstate(over="ignore"):
            finite = np.isfinite(real.astype(np.float32))
        if not finite.all():
            channel = int(np.argmin(finite))
            raise InvalidValueError(
                f"expected a finite multiplier (input scale * weight scale / output scale), "
                f"got {real[channel]} for channel {channel}"
            )
        low, high = bounds or type_range(dtype)
        return cls(rule, real, *rule.split(real), int(zero_point), low, high, np.dtype(dtype))

    def fixed_point(self) -> tuple[Array, Array, Array]:
        """(left, factor, right) in int64: shift the sum left, multiply, and drop `right` bits by rounding."""
        multipliers, shifts = self.multipliers.astype(np.int64), self.shifts.astype(np.int64)
        if self.rule.rounds_twice:
            return np.clip(shifts, 0, 31), multipliers, np.maximum(-shifts, 0)
        if self.rule.product == "q15":
            return np.zeros_like(shifts), np.minimum((multipliers + 2**15) >> 16, 32767), np.maximum(15 - shifts, 0)
        return np.zeros_like(shifts), multipliers, np.maximum(31 - shifts, 0)

    @property
    def depends_on_channel(self) -> bool:
        return self.multipliers.size > 1 or self.rule.vector_width > 1 or self.real_bias is not None

    @property
    def held_multipliers(self) -> Array:
        """The real numbers that a q31 rule's integers stand for. Under another rule, the real multipliers."""
        if self.rule.product != "q31":
            return self.real_multipliers
        return np.ldexp(self.multipliers.astype(np.float64), self.shifts - 31)

    def reach(self, largest_sums: ArrayLike) -> Array:
        """A bound on the magnitude of the products, in steps of the output."""
        bias = np.abs(np.prod(self.real_bias or 0, axis=0, dtype=np.float64))
        return (bias + largest_sums) * np.abs(self.held_multipliers)

    def in_tail(self, channels: int) -> Array:
        """Which channels take the rule's `tail_rounding`."""
        return np.arange(channels) >= channels - channels % self.rule.vector_width

    def apply(self, sums: Term) -> Term:
        """In an expression it stays one primitive, for which the compiler has quick forms."""
        if isinstance(sums, Expr):
            return expr.apply("requantize", self.dtype, (sums,), self)
        return self.stages(sums)["output"]

    def stages(self, sums: Term) -> dict[str, Term]:
        """Every intermediate value by name, in order, ending with "unclamped" and "output"."""
        sums = sums if isinstance(sums, Expr) else np.asarray(sums)
        run = self._fixed_point_stages if self.rule.is_fixed_point else self._float_stages
        with np.errstate(all="ignore"):
            stages = run(sums, self.rule.rounding)
            if (1, *sums.shape)[-1] % self.rule.vector_width:
                in_tail, tail = self.in_tail((1, *sums.shape)[-1]), run(sums, self.rule.tail_rounding)
                stages = {name: where(in_tail, tail[name], body) for name, body in stages.items()}
        stages["output"] = cast(clip(stages["unclamped"], *self._bounds_in(stages["unclamped"].dtype)), self.dtype)
        return stages

    def least_sums(self, targets: Array, largest: int) -> Array:
        """The least sum whose unclamped result reaches each target, by bisection."""
        with np.errstate(divide="ignore"):
            # No further than the output needs: a product that overflows is no longer monotonic.
            reach = np.minimum(2**18 / np.abs(self.real_multipliers) + 1, largest).astype(np.int64)
        above = np.broadcast_to(reach, targets.shape)
        below = -above
        while (above - below > 1).any():
            middle = (below + above + 1) // 2
            reached = self.stages(middle)["unclamped"] >= targets
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        return above

    def _bounds_in(self, dtype: DType) -> tuple[int, int]:
        lowest, highest = type_range(dtype)
        return max(self.low, lowest), min(self.high, highest)

    def _fixed_point_stages(self, sums: Term, rounding: Rounding) -> dict[str, Term]:
        rule, (left, factor, right), stages = self.rule, self.fixed_point(), {}
        # With nothing to wrap, that step is left out, which is quicker on both engines.
        stays_narrow = sums.dtype == INT32 and self.shifts.max() < 0
        sums = cast(sums, INT64)
        if rule.shifts_first:
            shifted = shift_right(clip(sums, INT32_MIN, INT32_MAX) << left, right, rule.first_rounding)
            stages["shifted sum"] = clip(shifted, INT32_MIN, INT32_MAX)
            value = stages["product"] = stages["shifted sum"] * factor
            right = np.full_like(right, 31)
        else:
            value = stages["product"] = (
                wrap_int32(sums << left) if rule.rounds_twice and not stays_narrow else sums
            ) * factor
            if rule.rounds_twice:
                value = stages["first rounding"] = shift_right(value, 31, rule.first_rounding)
        stages["rounded"] = shift_right(value, right, rounding, self.zero_point if rule.zero_point_first else None)
        stages["unclamped"] = cast(stages["rounded"], INT32) + int(cast(self.zero_point, INT32))
        return stages

    def _float_stages(self, sums: Term, rounding: Rounding) -> dict[str, Term]:
        rule = self.rule
        real = np.float64 if rule.product == "float64" else np.float32
        early = self.zero_point if rule.zero_point_first else 0
        sums = fma(*self.real_bias, sums) if self.real_bias else sums
        if rule.product == "float32-fused":
            product = fma(sums, self.real_multipliers, early)
        else:
            product = cast(sums, real) * self.real_multipliers.astype(real) + real(early)
        # As in fixed point, the guards are left out where there is nothing to guard against.
        stays_narrow = sums.dtype == INT32 and self.reach(1).max() < 0.5 and abs(self.zero_point) < 2**28
        rounded = round_float(product, rounding)
        rounded = cast(rounded, INT32) if stays_narrow else cast(clip(rounded, -(2.0**40), 2.0**40), INT64)
        late = self.zero_point - early
        if rule.overflows and not stays_narrow:
            unclamped = wrap_int32(where((rounded < INT32_MIN) | (rounded > INT32_MAX), INT32_MIN, rounded) + late)
        else:
            unclamped = rounded + late
        return {"product": product, "rounded": rounded, "unclamped": unclamped}
