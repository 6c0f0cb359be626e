"""The first stage of each kind of replica: from the operands to one number for each output, as [position, channel]."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from qconv.analysis.solver.parts import Operand
from qconv.analysis.solver.positions import Positions
from qconv.arithmetic.expr import fma
from qconv.arithmetic.register import Register
from qconv.arithmetic.types import FLOAT32, FLOAT64, INT16, INT32, INT64, Array, DType, type_range

if TYPE_CHECKING:
    from qconv.analysis.solver.replica import Replica

_MOST_GATHERED = 2**22


class Summing(ABC):
    combine: ClassVar[np.ufunc] = np.add

    @abstractmethod
    def sums(self, replica: "Replica", positions: Positions) -> Array: ...

    def terms(self, replica: "Replica") -> int:
        """How many values go into one sum."""
        return 1

    def in_parts(self, replica: "Replica", positions: Positions) -> Array:
        """`sums`, in bounded memory."""
        gathered = replica.reach.window.taps * replica.a.values.shape[-1] if replica.reach else 1
        if (count := min(len(positions.chosen) * gathered // _MOST_GATHERED, len(positions.chosen))) < 2:
            return self.sums(replica, positions)
        parts = np.array_split(positions.chosen, count)
        return np.concatenate([self.sums(replica, positions.other(part)) for part in parts])


@dataclass(frozen=True, eq=False)
class Products(Summing):
    """A convolution or a fully connected layer. The weights are the second operand."""

    groups: Array
    """For each output channel, the group of input channels that it reads."""
    counts: Array | None = None
    """How often each term is added, as [tap, input channel]."""
    tap_weights: Array | None = None
    channel_weights: Array | None = None
    """Matrices whose rows say which weights each tap, or each input channel of a block, is multiplied by."""
    weight_errors: Array | None = None
    product_register: Register | None = None
    running_register: tuple[Register, Array] | None = None
    """What holds the sum after each term, and the sum that it starts from."""
    paired_run: int | None = None
    """If set, each run of so many terms goes in pairs, which clip at 16 bits. The input is taken as unsigned."""

    def terms(self, replica: "Replica") -> int:
        return math.prod(replica.second.shape[1:])

    def inputs(self, replica: "Replica", positions: Positions) -> Array:
        """As [position, tap, group, input channel]."""

        def centred() -> Array:
            raw, inside = positions.under_window(replica.a, replica.window_reach)
            values = (replica.a.centred(raw) * inside).astype(FLOAT64)
            positions.work.add(values.size / 8)
            return values.reshape(*values.shape[:2], -1, replica.second.shape[-1])

        return positions.remembered(centred, "inputs", replica.a, replica.reach)

    def weights(self, replica: "Replica", positions: Positions) -> Array:
        """As [output channel, tap, input channel]."""

        def centred() -> Array:
            w, shape = replica.second, replica.second.shape
            values = w.centred(w.at(w.addressing.places(np.indices(shape, sparse=True)))).astype(FLOAT64)
            positions.work.add(values.size / 2)
            return values.reshape(shape[0], -1, shape[-1])

        weights = positions.remembered(centred, "weights", replica.b)
        if self.tap_weights is not None:
            weights = self.tap_weights @ weights
        if (block := self.channel_weights) is not None:
            whole = weights.shape[-1] // len(block) * len(block)
            mixed = weights[..., :whole].reshape(-1, len(block)) @ block.T
            weights = np.concatenate([mixed.reshape(*weights.shape[:2], -1), weights[..., whole:]], -1)
        weights = weights if self.weight_errors is None else weights + self.weight_errors
        return weights if self.counts is None else weights * self.counts

    def contracted(self, inputs: Array, weights: Array) -> Array:
        if inputs.shape[2] == 1:
            return inputs.reshape(len(inputs), -1) @ weights.reshape(len(weights), -1).T
        if weights.shape[-1] == 1:
            return np.einsum("ptc,ct->pc", inputs[:, :, self.groups, 0], weights[..., 0])
        sums = np.empty((len(inputs), len(weights)))
        for group in np.unique(self.groups):
            sums[:, self.groups == group] = self.contracted(inputs[:, :, group, None], weights[self.groups == group])
        return sums

    def sums(self, replica: "Replica", positions: Positions) -> Array:
        inputs, weights = self.inputs(replica, positions), self.weights(replica, positions)
        products = len(inputs) * weights.size
        if not self.product_register and not self.running_register:
            positions.work.add(products / (400 if inputs.shape[2] == 1 else 8) + weights.size / 8)
            sums = self.contracted(inputs, weights).astype(INT64)
            return sums + self._clipping(replica, positions, self.paired_run) if self.paired_run else sums
        register, start = self.running_register or (None, np.zeros(1, INT64))
        inputs, weights, total = inputs.astype(INT32), weights.astype(INT32), start
        for tap, channel in np.ndindex(weights.shape[1:]):
            positions.work.add(len(inputs) * len(weights) / 3 - 2500)
            term = inputs[:, tap, self.groups, channel] * weights[:, tap, channel]
            total = total + (self.product_register.held(term) if self.product_register else term)
            total = register.held(total) if register else total
        return total - start

    def _clipping(self, replica: "Replica", positions: Positions, run: int) -> Array:
        unsigned = self.inputs(replica, positions) + (replica.a.zero_point - type_range(replica.a.dtype)[0])
        weights, error = self.weights(replica, positions), np.zeros(1, INT64)
        inputs = unsigned.swapaxes(1, 2).reshape(len(unsigned), 1, unsigned.shape[2], -1)
        weights = weights.reshape(len(weights), 1, -1)
        for first in (at for at in range(weights.shape[-1] - 1) if at % run % 2 == 0 and (at + 1) % run):
            pair = self.contracted(inputs[..., first : first + 2], weights[..., first : first + 2])
            positions.work.add(pair.size / 3)
            error = error + (pair.clip(*type_range(INT16)) - pair).astype(INT64)
        return error


@dataclass(frozen=True, eq=False)
class Pooling(Summing):
    function: Literal["sum", "mean", "max", "min"]
    counts: Array | None = None
    """How often each tap is taken, as [tap, 1]."""
    divisor: int | None = None
    """In place of the number of taps that count."""
    miscount: int = 0
    divides: Callable[[Array, Array], Array] = np.divide
    """Given the totals and the divisors."""
    divides_each: bool = False
    """Whether each value is divided, toward zero, before it is added."""
    output_scale: float | None = None
    """Set if the mean is taken of dequantized values in float32."""
    zero_point: int = 0
    """Of the input, if the right kernel has no use for it."""

    @property
    def combine(self) -> np.ufunc:  # type: ignore[override]
        return {"max": np.maximum, "min": np.minimum}.get(self.function, np.add)

    def terms(self, replica: "Replica") -> int:
        return replica.window_reach.window.taps

    def sums(self, replica: "Replica", positions: Positions) -> Array:
        raw, inside = positions.under_window(replica.a, replica.window_reach)
        values, counts = replica.a.centred(raw), inside if self.counts is None else inside * self.counts.astype(INT32)
        if self.function in ("max", "min"):
            start = type_range(replica.a.dtype)[self.function == "min"]
            extremes = self.combine.reduce(np.where(counts > 0, values, start), axis=1)
            return extremes.astype(replica.a.values.dtype).astype(INT64)
        if self.output_scale:
            return reduce(np.add, ((values * counts).astype(FLOAT32) * np.float32(replica.a.scale)).swapaxes(0, 1))
        values = values - np.fmod(values, self._divisor(replica, positions)[:, None]) if self.divides_each else values
        return (values * counts).sum(axis=1, dtype=INT64)

    def _divisor(self, replica: "Replica", positions: Positions) -> Array:
        inside = replica.window_reach.taps(positions.indices[1:], replica.a.values.shape[1:-1])[1][..., None]
        inside = inside | isinstance(replica.window_reach.padding, int)
        counted = inside.sum(axis=1) if self.counts is None else (inside & (self.counts > 0)).sum(axis=1)
        return np.maximum(np.full_like(counted, self.divisor) if self.divisor else counted + self.miscount, 1)

    def divided(self, replica: "Replica", positions: Positions, totals: Array) -> Array:
        """A mean's division comes after the accumulator."""
        if self.function != "mean":
            return totals
        divisor = self._divisor(replica, positions)
        if self.output_scale:
            return totals.astype(FLOAT32) / divisor.astype(FLOAT32) / np.float32(self.output_scale)
        return self.divides(totals, divisor).astype(FLOAT64)


def _elements(operand: Operand, positions: Positions) -> Array:
    return positions.remembered(lambda: operand.centred(operand.at(positions.places(operand))), "elements", operand)


@dataclass(frozen=True, eq=False)
class Adding(Summing):
    """Each input has a scaling. Under a float formula, only its departure from the right one counts."""

    formula: Literal["integers", "fused", "real", "rounded apart"]
    output_scale: float
    signs: tuple[int, int] = (1, 1)
    left_shift: int = 0
    offset: float = 0.0
    """For "fused", what the runtime's own constant has beyond the exact one."""
    real: DType = FLOAT32
    by_reciprocal: bool = False

    def terms(self, replica: "Replica") -> int:
        return 2

    def sums(self, replica: "Replica", positions: Positions) -> Array:
        operands, scalings = (replica.a, replica.second), replica.input_scalings
        values = [_elements(operand, positions) for operand in operands]
        positions.work.add(2 * values[0].size)
        if self.formula == "integers":
            a, b = (
                sign * scaling.stages(x.astype(INT64) << self.left_shift)["unclamped"].astype(INT64)
                for sign, scaling, x in zip(self.signs, scalings, values, strict=True)
            )
            return a + b
        scales = [
            self.real.type(sign * operand.scale * scaling.gains * 2.0**scaling.doublings)
            for sign, operand, scaling in zip(self.signs, operands, scalings, strict=True)
        ]
        output_scale = self.real.type(self.output_scale)
        if self.formula == "fused":
            ratios, zero_point = [scale / output_scale for scale in scales], replica.finish.zero_point
            offset = zero_point - sum(float(r) * x.zero_point for r, x in zip(ratios, operands, strict=True))
            raw = [x + operand.zero_point for x, operand in zip(values, operands, strict=True)]
            total = fma(raw[0], ratios[0], fma(raw[1], ratios[1], np.float32(offset + self.offset)))
            return total.astype(FLOAT64) - zero_point
        reals: list[Array] = [np.asarray(x, self.real) * scale for x, scale in zip(values, scales, strict=True)]
        if self.formula == "rounded apart":
            return np.add(*(replica.scaling.stages(x / output_scale)["unclamped"] for x in reals))
        return np.add(*reals) * (1 / output_scale) if self.by_reciprocal else np.add(*reals) / output_scale


@dataclass(frozen=True, eq=False)
class Multiplying(Summing):
    """Of one operand, it is that operand: a requantization, or the result of any other operator."""

    operation: np.ufunc = np.multiply
    output_scale: float | None = None
    """Set if the product is taken of real values."""
    real: DType = FLOAT32
    by_reciprocal: bool = False

    def sums(self, replica: "Replica", positions: Positions) -> Array:
        operands = [replica.a, *filter(None, [replica.b])]
        if self.output_scale is None:
            return reduce(self.operation, (_elements(x, positions).astype(INT64) for x in operands))
        reals = (_elements(x, positions).astype(self.real) * self.real.type(x.scale) for x in operands)
        real, output_scale = reduce(np.multiply, reals), self.real.type(self.output_scale)
        return real * (1 / output_scale) if self.by_reciprocal else real / output_scale
