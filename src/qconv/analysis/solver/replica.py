"""A layer as a kernel would compute it, from parts that can each be set wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from qconv.analysis.solver.addressing import Addressing
from qconv.analysis.solver.parts import Accumulator, Finish, Operand, Reach, Scaling
from qconv.analysis.solver.positions import Positions
from qconv.analysis.solver.summing import Pooling, Summing
from qconv.arithmetic.types import INT64, Array
from qconv.graph.tensor import Shape

Changes: TypeAlias = Mapping[str, Any]
"""New values by the name of a part, such as "store", or of its field, such as "finish.low"."""


class Result(NamedTuple):
    """As [position, channel]."""

    totals: Array
    """What the rescale is given."""
    unclamped: Array
    output: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Replica:
    shape: Shape
    """Of the output, with channels last."""
    a: Operand
    b: Operand | None = None
    reach: Reach | None = None
    a_scaling: Scaling | None = None
    b_scaling: Scaling | None = None
    summing: Summing
    accumulator: Accumulator
    scaling: Scaling
    finish: Finish
    store: Addressing
    is_opaque: bool = False
    """Whether the operand is the operator's right result, so that only what becomes of that can be wrong."""

    @property
    def second(self) -> Operand:
        assert self.b
        return self.b

    @property
    def window_reach(self) -> Reach:
        assert self.reach
        return self.reach

    @property
    def input_scalings(self) -> tuple[Scaling, Scaling]:
        assert self.a_scaling and self.b_scaling
        return self.a_scaling, self.b_scaling

    def changed(self, changes: Changes) -> Self:
        parts = {name: value for name, value in changes.items() if "." not in name}
        for path, value in changes.items():
            part, _, field = path.partition(".")
            if field:
                parts[part] = replace(parts.get(part) or getattr(self, part), **{field: value})
        return replace(self, **parts)

    def sums(self, positions: Positions) -> Array:
        parts = self.summing, self.a, self.b, self.reach, self.a_scaling, self.b_scaling
        late = (self.scaling, self.finish.zero_point) if self.a_scaling else ()
        return positions.remembered(lambda: self.summing.in_parts(self, positions), "sums", *parts, *late)

    def totals(self, positions: Positions) -> Array:
        bias, register, joins, carried, index = vars(self.accumulator).values()
        bias = bias if index is None else bias[index[positions.chosen]]
        first = bias if joins == "first" else 0
        if carried:
            terms = self.sums(positions.whole) + first
            positions.work.add(terms.size)
            totals = self._running(terms.reshape(self.shape), carried)[positions.chosen]
        else:
            totals = self.sums(positions) + first if bias.any() else self.sums(positions)
        totals = register.held(totals) if register and totals.dtype.kind == "i" else totals
        totals = totals + bias if joins == "last" else totals
        return self.summing.divided(self, positions, totals) if isinstance(self.summing, Pooling) else totals

    def _running(self, sums: Array, axes: Shape) -> Array:
        last = range(-len(axes), 0)
        moved = np.moveaxis(sums, axes, last)
        running = self.summing.combine.accumulate(moved.reshape(*moved.shape[: -len(axes)], -1), axis=-1)
        return np.moveaxis(running.reshape(moved.shape), last, axes).reshape(-1, self.shape[-1])

    def run(self, positions: Positions) -> Result:
        positions.work.add(len(positions.chosen) * self.shape[-1])
        local = self if self.scaling.index is None else replace(self, scaling=self.scaling.at(positions.chosen))
        return local.finished(self.totals(positions))

    def finished(self, totals: Array) -> Result:
        finish = self.finish
        if finish.nudges:
            real = np.nan_to_num(self.scaling.before_rounding(totals, finish.nudges.is_second)).clip(
                -(2.0**40), 2.0**40
            )
            unclamped = finish.nudges.rounded(real).astype(INT64) + finish.zero_point
        else:
            unclamped = self.scaling.stages(totals, finish.zero_point)["unclamped"].astype(INT64)
        if self.accumulator.bias_joins == "after the rescale":
            unclamped = unclamped + self.accumulator.bias
        output = finish.before_clamp(unclamped) if finish.before_clamp else unclamped
        output = np.minimum(np.maximum(output, finish.low), finish.high)
        if finish.flips_sign_bit:
            output = output ^ 1 << 8 * finish.dtype.itemsize - 1
        if finish.constant is not None:
            output = np.full_like(output, finish.constant)
        return Result(totals, unclamped, output.astype(finish.dtype))

    def exact(self, totals: Array) -> Array:
        """The output before any rounding or clamp."""
        late = self.accumulator.bias if self.accumulator.bias_joins == "after the rescale" else 0
        return np.nan_to_num(self.scaling.before_rounding(totals), posinf=2.0**40, neginf=-(2.0**40)) + (
            late + self.finish.zero_point
        )
