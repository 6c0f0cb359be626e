"""Rescale rules in vector code: four quick forms where they provably equal the rule."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT32_MAX, INT32_MIN, Array
from qconv.codegen.isa.generic import ROUNDING_MAGIC
from qconv.codegen.vector import F32, I32, U32, U64, Index, Value, clamp
from qconv.kernels.base import Constants, Emitter, uniform

Method = Literal["float", "magic", "high-half", "shift-first"]
_BY_ADDEND = {"half-up", "floor"}
"""The roundings that are a constant addend before a shift. Where the zero point is added cannot change them."""
_LARGEST_SHIFTED = 2**16 - 2


@dataclass(frozen=True)
class Rescaling:
    """Takes sums to int32 values that lack only their clamp and, if `leaves_zero_point`, their zero point.

    - float: the float32 product, converted by the CPU, which rounds half to even.
    - magic: one fused multiply-add onto a large constant rounds the exact product, half to even.
    - high-half: both roundings of a fixed-point rule are addends of one unsigned 64-bit product.
    - shift-first: the shifted sum times a multiplier of 15 bits stays within 32.
    """

    rule: Rescale
    method: Method
    may_overflow: bool = False
    corrects_negatives: bool = False
    has_real_bias: bool = False

    @classmethod
    def of(cls, requantizer: Requantizer, largest_sums: ArrayLike) -> Self | None:
        """`largest_sums` bounds the magnitude of the sums, for each channel or for all. None if no form fits."""
        rule = requantizer.rule
        largest = np.minimum(np.asarray(largest_sums, np.float64), 2.0**31)
        roundings = {rule.rounding, rule.tail_rounding} if rule.vector_width > 1 else {rule.rounding}
        if abs(requantizer.zero_point) > 2**14:
            return None
        if rule.product == "q31":
            if (
                not rule.rounds_twice
                and _rounds_as_to_even(requantizer, roundings)
                and _suits_magic(requantizer, largest)
            ):
                return cls(rule, "magic")
            if rule.first_rounding not in _BY_ADDEND:
                return None
            if rule.shifts_first:
                return cls._shifting_first(requantizer, largest) if roundings <= _BY_ADDEND else None
            allowed = _BY_ADDEND | {"half-away"} if rule.rounds_twice and not rule.zero_point_first else _BY_ADDEND
            high_halves = largest * requantizer.multipliers / 2.0**31 + 2.0 ** (-1 - requantizer.shifts)
            fits = (requantizer.multipliers >= 0) & (requantizer.shifts <= 0) & (high_halves < 2**31 - 2**15)
            if roundings <= allowed and fits.all():
                # After a ReLU, every negative result is clamped whichever way its tie went.
                negatives = "half-away" in roundings and requantizer.low < requantizer.zero_point
                return cls(rule, "high-half", corrects_negatives=negatives)
        elif roundings == {"half-even"} and requantizer.dtype.itemsize <= 2 and not rule.is_fixed_point:
            products, has_real_bias = requantizer.reach(largest).max(), requantizer.real_bias is not None
            if rule.product != "float64" and (products < 2**30 or not rule.overflows):
                return cls(rule, "float", may_overflow=bool(products >= 2**30), has_real_bias=has_real_bias)
            if rule.product == "float64" and _suits_magic(requantizer, largest):
                return cls(rule, "magic")
        return None

    @classmethod
    def _shifting_first(cls, requantizer: Requantizer, largest: Array) -> Self | None:
        """Where the shifted sum must be clamped, the multiplier is large enough for the output to saturate anyway."""
        rule, shifts = requantizer.rule, requantizer.shifts
        fits = (requantizer.multipliers >= 2**30) | (requantizer.multipliers == 0)
        fits = fits & (shifts <= 0) & (largest + 2.0 ** (-1 - shifts) < 2**31)
        if rule.multiplier_bits > 15 or rule.vector_width > 1 or requantizer.dtype.itemsize > 1 or not fits.all():
            return None
        return cls(rule, "shift-first", may_overflow=bool((largest * 2.0**shifts).max() >= _LARGEST_SHIFTED))

    @property
    def leaves_zero_point(self) -> bool:
        return self.method in ("high-half", "shift-first") or not self.rule.zero_point_first

    @property
    def sum_offset(self) -> int:
        """What to add to each sum beforehand, at no cost when there is a bias. It makes the sum unsigned."""
        return INT32_MIN if self.method == "high-half" else 0

    def pack(self, requantizer: Requantizer, channels: Array, channel_count: int) -> Constants:
        """`channels` says which channel each lane serves, vector after vector."""

        def per_lane(values: ArrayLike) -> Array:
            return np.broadcast_to(values, channel_count)[channels]

        rule, in_tail = self.rule, per_lane(requantizer.in_tail(channel_count))
        early = requantizer.zero_point if rule.zero_point_first else 0
        if self.method in ("float", "magic"):
            addend = early + ROUNDING_MAGIC if self.method == "magic" else early
            scales = per_lane(requantizer.held_multipliers).astype(np.float32)
            bias = dict(zip(("bias", "bias_factors"), map(per_lane, requantizer.real_bias or ()), strict=False))
            return {"scales": scales, "addend": uniform([addend], np.float32), **bias}
        multipliers, right = per_lane(requantizer.multipliers), -per_lane(requantizer.shifts)
        if self.method == "shift-first":
            halves = (1 << right.astype(np.int64) >> 1) * (rule.first_rounding == "half-up")
            return {"halves": halves.astype(np.int32), "right": right, "factors": multipliers >> 16}
        return _pack_high_half(self, multipliers, right, in_tail)

    def at(self, k: Emitter, position: Index, prefix: str = "") -> Callable[[Value], Value]:
        """The rescale for the vector of lanes that starts at `position` in what `pack` gave."""

        def vector(name: str) -> Value:
            return (k.constant(prefix + name) + position).load(k.isa.lanes, fresh=True)

        def pairs(name: str) -> tuple[Value, Value]:
            even, odd = (vector(f"{name}_{parity}").view(U64) for parity in ("even", "odd"))
            return even, odd

        def by_float(sums: Value) -> Value:
            real = sums.to(F32)
            real = k.isa.fma(vector("bias"), vector("bias_factors"), real) if self.has_real_bias else real
            if self.rule.product == "float32-fused":
                product = k.isa.fma(real, vector("scales"), k.uniform(prefix + "addend"))
            else:
                product = real * vector("scales")
                product = product + k.uniform(prefix + "addend") if self.rule.zero_point_first else product
            return k.isa.round_to_int(k.f, clamp(product, -(2.0**30), 2.0**30) if self.may_overflow else product)

        def by_magic(sums: Value) -> Value:
            rounded = k.isa.fma(sums.to(F32), vector("scales"), k.uniform(prefix + "addend"))
            return rounded.view(I32) - rounded.like(ROUNDING_MAGIC).view(I32)

        def by_high_half(sums: Value) -> Value:
            high = k.isa.multiply_high(sums.view(U32), pairs("factor"), pairs("addend"))
            if self.corrects_negatives:
                high -= (sums > vector("negative_above")).to(I32)
            return high >> vector("right")

        def by_shift_first(sums: Value) -> Value:
            shifted = (sums + vector("halves")) >> vector("right")
            shifted = clamp(shifted, -_LARGEST_SHIFTED, _LARGEST_SHIFTED) if self.may_overflow else shifted
            return (shifted * vector("factors") + 2**14 * (self.rule.rounding == "half-up")) >> 15

        forms = {"float": by_float, "magic": by_magic, "high-half": by_high_half, "shift-first": by_shift_first}
        return forms[self.method]


def _suits_magic(requantizer: Requantizer, largest: Array) -> bool:
    """float64 is exact if the product and the zero point span 53 bits, and float32 holds every unsaturated sum."""
    real = np.abs(requantizer.held_multipliers)
    exact = (real == real.astype(np.float32)) & (real >= 2**-19) & ((largest <= 2**24) | (real >= 2**-14))
    products = largest * real
    return bool((exact | (products < 0.25)).all() and products.max() < 2**21 and requantizer.dtype.itemsize == 1)


def _rounds_as_to_even(requantizer: Requantizer, roundings: Collection[str]) -> bool:
    """A tie is an odd multiple of half the multiplier's odd part, so if that is large, every tie is clamped."""
    multipliers = np.abs(requantizer.multipliers.astype(np.int64))
    odd_parts = multipliers // np.maximum(multipliers & -multipliers, 1)
    reach = max(abs(end - requantizer.zero_point) for end in (requantizer.low, requantizer.high))
    hides_ties = ((odd_parts > 2 * reach + 2) | (odd_parts == 0)).all()
    return all(each == "half-even" or (each.startswith("half") and hides_ties) for each in roundings)


def _pack_high_half(rescaling: Rescaling, multipliers: Array, right: Array, in_tail: Array) -> Constants:
    rule, factors = rescaling.rule, 2 * multipliers.astype(np.uint64)
    last = np.where(in_tail, rule.tail_rounding, rule.rounding)
    addends = (np.uint64(2**31) << right.astype(np.uint64)) * (last != "floor")
    if rule.rounds_twice:
        addends = addends * (right > 0) + np.uint64(2**31 * (rule.first_rounding == "half-up"))
    addends -= factors << np.uint64(31)  # takes `sum_offset` out again
    away = (last == "half-away") & (right > 0)
    # With the offset, a negative sum reads as 0 or more.
    constants = {"right": right.astype(np.int32), "negative_above": np.where(away, -1, INT32_MAX).astype(np.int32)}
    for name, values in (("factor", factors), ("addend", addends)):
        for parity, start in (("even", 0), ("odd", 1)):
            constants[f"{name}_{parity}"] = values[start::2].copy().view(np.uint32)
    return constants
