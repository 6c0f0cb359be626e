"""Operators that move values without changing them."""

import math
from dataclasses import dataclass

from qconv.arithmetic.expr import expect
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, expect_axes
from qconv.graph.tensor import Shape, Tensor


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        if math.prod(self.shape) != x.size or min(self.shape, default=0) < 0:
            raise InvalidValueError(f"{x.name!r}: cannot reshape {x.shape} to {self.shape}")
        return self.shape, x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.shape[:1] == inputs[0].shape[:1]


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        if sorted(self.order) != list(range(len(x.shape))):
            raise InvalidValueError(f"{x.name!r}: expected a permutation of {len(x.shape)} axes, got {self.order}")
        return tuple(x.shape[axis] for axis in self.order), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.order[:1] == (0,)


@dataclass(frozen=True)
class Slice(Op):
    """The indices to keep on each axis."""

    ranges: tuple[range, ...]

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        if len(self.ranges) != len(x.shape) or any(
            kept and not (0 <= kept[0] < size and 0 <= kept[-1] < size)
            for kept, size in zip(self.ranges, x.shape, strict=True)
        ):
            raise InvalidValueError(f"{x.name!r}: expected a slice inside shape {x.shape}, got {self.ranges}")
        return tuple(map(len, self.ranges)), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return bool(self.ranges) and self.ranges[0] == range(inputs[0].shape[0])


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def result(self, *inputs: Tensor) -> Result:
        first, axis = inputs[0], self.axis
        for x in inputs:
            expect_axes(x, axis)
            expect(x, (first.dtype,))
        if len({(x.shape[:axis], x.shape[axis + 1 :]) for x in inputs}) > 1:
            raise InvalidValueError(f"expected equal shapes except on axis {axis}, got {[x.shape for x in inputs]}")
        return (*first.shape[:axis], sum(x.shape[axis] for x in inputs), *first.shape[axis + 1 :]), first.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.axis > 0 and all(x.data is None for x in inputs)


@dataclass(frozen=True)
class Pad(Op):
    before: Shape
    after: Shape
    value: int | float

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        if not len(self.before) == len(self.after) == len(x.shape) or min(self.before + self.after, default=0) < 0:
            raise InvalidValueError(
                f"{x.name!r}: expected {len(x.shape)} pads of 0 or more on each side, got {self.before}, {self.after}"
            )
        return tuple(map(sum, zip(self.before, x.shape, self.after, strict=True))), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.before[:1] == self.after[:1] == (0,)
