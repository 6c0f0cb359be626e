"""One layer with weights whose input and output are known: which rules take its exact sums to that output."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from qconv.analysis.inspection_hazards import sum_bounds
from qconv.analysis.learning.space import Registers, formats, manners_and_widths, needed_bits, steps
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import Rescale
from qconv.arithmetic.types import INT64, Array, DType
from qconv.forking import cached_property
from qconv.graph.ops.conv import Conv

_MOST_ERROR = 2.01  # of two roundings, in steps of the output
_MOST_LEVELS = 256
_ROUGH_POSITIONS = 1024


class _Multipliers(NamedTuple):
    """As [format, channel], or with one column for all channels."""

    real: Array
    held: Array
    shifts: Array


@dataclass(eq=False)
class Observation:
    tensor: str
    rule_name: str
    """The field of a profile that holds this layer's rescale."""
    op: Conv
    input_dtype: DType
    real_multipliers: Mapping[str, Array]
    """By precision."""
    products: Array
    """The exact sums without the bias, as [position, channel]."""
    output: Array
    _results: dict[Registers, tuple[Array, Array]] = field(default_factory=dict, init=False)

    @property
    def requantizer(self) -> Requantizer:
        assert self.op.requantizer
        return self.op.requantizer

    @cached_property
    def informative(self) -> int:
        """How many outputs lie inside the clamp."""
        return int(np.count_nonzero((self.output > self.requantizer.low) & (self.output < self.requantizer.high)))

    @cached_property
    def _extremes(self) -> Array:
        return np.stack([self.products.min(axis=0), self.products.max(axis=0)])

    def sum_bits(self, registers: Registers) -> int:
        return needed_bits(self._extremes + self._bias(registers))

    def reachable_bits(self) -> int:
        return needed_bits(np.stack(sum_bounds(self.op, self.input_dtype)))

    def _bias(self, registers: Registers) -> Array:
        return registers.bias.held(self.op.bias) if registers.bias else self.op.bias

    def _multipliers(self, columns: Array) -> _Multipliers:
        """Under these formats, many at once, since there are thousands."""
        real = np.stack([self.real_multipliers[formats()[column].precision] for column in columns])
        held, shifts = np.empty(real.shape, np.int32), np.empty(real.shape, np.int32)
        manners, widths = (part[columns] for part in manners_and_widths())
        for manner in np.unique(manners):
            rows = manners == manner
            held[rows], shifts[rows] = formats()[manner].split(real[rows], widths[rows, None])
        return _Multipliers(real, held, shifts)

    def fitting(self, registers: Registers, wanted: Array) -> Array:
        """Of the `wanted` rules, as a mask of steps by formats, those that give every output."""
        bias = registers.bias if registers.bias and registers.bias.bits < needed_bits(self.op.bias) else None
        sums = registers.sums if registers.sums and registers.sums.bits < self.sum_bits(registers) else None
        tried, fits = self._results.setdefault(
            key := Registers(sums, bias), (np.zeros_like(wanted), np.zeros_like(wanted))
        )
        if (new := wanted & ~tried).any():
            fits |= self._tested(key, new)
            tried |= new
        return wanted & fits

    def _tested(self, registers: Registers, wanted: Array) -> Array:
        sums = self.products + self._bias(registers)
        sums = registers.sums.held(sums) if registers.sums else sums
        result, (least, most) = np.zeros_like(wanted), self._multiplier_bounds(sums)
        if (least > most).any():
            return result
        multipliers = self._multipliers(columns := np.flatnonzero(wanted.any(axis=0)))
        held = np.ldexp(multipliers.held, multipliers.shifts - 31, dtype=np.float64)
        if not (alive := wanted[:, columns] & ((least <= held) & (held <= most)).all(axis=1)).any():
            return result
        sums, outputs = _turning_points(sums, self.output)
        by_channel = [np.broadcast_to(part, (len(columns), len(sums))) for part in multipliers]
        for step in np.flatnonzero(alive.any(axis=1)):
            for channels in _growing(len(sums)):
                if not (left := np.flatnonzero(alive[step])).size:
                    break
                tried = _Multipliers(*(part[left, channels] for part in by_channel))
                alive[step, left] = self._give(steps()[step], tried, sums[channels], outputs[channels])
        result[:, columns] = alive
        return result

    def _multiplier_bounds(self, sums: Array) -> tuple[Array, Array]:
        """Whatever the roundings, each output bounds its channel's multiplier from both sides."""
        stride, own = max(len(sums) // _ROUGH_POSITIONS, 1), self.requantizer
        sums, output = sums[::stride], self.output[::stride].astype(np.float64)
        below = np.where(output > own.low, output - (own.zero_point + _MOST_ERROR), -np.inf)
        above = np.where(output < own.high, output - (own.zero_point - _MOST_ERROR), np.inf)
        ends = below / (divisors := np.where(sums == 0, 0.5**40, sums)), above / divisors
        return np.minimum(*ends).max(axis=0), np.maximum(*ends).min(axis=0)

    def _give(self, rule: Rescale, multipliers: _Multipliers, sums: Array, outputs: Array) -> Array:
        """For each format. Many give a channel the same multiplier, which is then tried only once."""
        count, channels = multipliers.real.shape
        fixed = (multipliers.shifts.astype(INT64) & 0xFF) << 32 | multipliers.held.view(np.uint32)
        identity = (fixed if rule.is_fixed_point else np.arange(count)[:, None]) | np.arange(channels) << 40
        _, first, inverse = np.unique(identity, return_index=True, return_inverse=True)
        real, held, shifts = (part.reshape(-1, 1)[first] for part in multipliers)
        tried = replace(self.requantizer, rule=rule, real_multipliers=real, multipliers=held, shifts=shifts)
        right = (tried.apply(sums[first % channels]) == outputs[first % channels]).all(axis=1)
        return right[inverse].reshape(count, channels).all(axis=1)

    def in_full(self, rule: Rescale) -> Self:
        """What `rule` gives on both sides of each step of the output, over the sums that any input can reach."""
        old, real = self.requantizer, self.real_multipliers[rule.precision]
        own = Requantizer.of(rule, real, old.zero_point, old.dtype, (old.low, old.high))
        levels = np.unique(np.linspace(own.low + 1, own.high, _MOST_LEVELS).round()).astype(INT64)
        lowest, highest = sum_bounds(self.op, self.input_dtype)
        edges = own.least_sums(np.repeat(levels[:, None], len(lowest), axis=1), 2**47 if self.op.wide else 2**31 - 1)
        sums = np.clip(np.concatenate([edges - 1, edges]), lowest, highest)
        return replace(self, products=sums - self.op.bias, output=own.apply(sums))


def _turning_points(sums: Array, outputs: Array) -> tuple[Array, Array]:
    """Every rule is monotone, so only the least and the largest sum of each output count. Both are [channel, point]."""
    order = np.lexsort((sums.T, outputs.T))
    sums, outputs = (np.take_along_axis(part.T, order, axis=1) for part in (sums, outputs))
    changes = np.pad(outputs[:, 1:] != outputs[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    is_end = changes[:, 1:] | changes[:, :-1]
    ends_first = np.argsort(~is_end, axis=1, kind="stable")[:, : is_end.sum(axis=1).max()]
    return np.take_along_axis(sums, ends_first, axis=1), np.take_along_axis(outputs, ends_first, axis=1)


def _growing(count: int) -> Iterator[slice]:
    """Most rules fail on the first few channels."""
    start = 0
    while start < count:
        yield slice(start, start := start + min(3 * start + 1, 64))
