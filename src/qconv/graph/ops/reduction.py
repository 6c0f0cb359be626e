"""Operators that combine many values into one: along axes, or under a window."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from qconv.arithmetic.expr import expect
from qconv.arithmetic.summation import Sum, SumOrder, sums_by_row
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, FLOAT64, INT16, INT32
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, expect_axes, join_layout, split_layout
from qconv.graph.ops.map import Map
from qconv.graph.tensor import Shape, Tensor
from qconv.graph.window import Window

Reduction: TypeAlias = Literal["sum", "squares", "product", "max", "min"]
"""For "squares", each float32 term's square joins its sum by a fused multiply-add."""


def _mapped(op: Map | None, x: Tensor, *others: Tensor) -> Tensor:
    return Tensor(x.name, *op.result(x, *others)) if op else x


@dataclass(frozen=True, eq=False)
class Reduce(Op):
    """finish(reduction of terms(x) over `axes`). An extreme is NaN if any term is, and is never -0."""

    function: Reduction
    axes: tuple[int, ...]
    keep_axes: bool = True
    order: SumOrder = "in-order"
    """Of the terms, which are counted in row-major order. Only a sum of floats depends on it."""
    terms: Map | None = None
    finish: Map | None = None

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_axes(x, *self.axes)
        if self.function in ("max", "min") and not all(x.shape[axis] for axis in self.axes):
            raise InvalidValueError(f"{x.name!r}: expected values along axes {self.axes}, got shape {x.shape}")
        kept = (axis for axis in range(len(x.shape)) if self.keep_axes or axis not in self.axes)
        shape = tuple(1 if axis in self.axes else x.shape[axis] for axis in kept)
        y = _mapped(self.finish, Tensor(x.name, shape, _mapped(self.terms, x).dtype))
        return y.shape, y.dtype

    def sums(self, shape: Shape) -> tuple[Sum, ...]:
        """How the terms of an input of this shape are added. Successive outputs take these in turn."""
        last_kept = max((axis for axis, size in enumerate(shape) if size > 1 and axis not in self.axes), default=-1)
        return sums_by_row(self.order, math.prod(shape[axis] for axis in self.axes), math.prod(shape[last_kept + 1 :]))

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        aligned = self.order != "aligned-lanes" or math.prod(inputs[0].shape[1:]) % 4 == 0
        return 0 not in self.axes and aligned and len(self.result(*inputs)[0]) > 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Op):
    """finish(reduction of terms(x), count) over the `count` taps inside the image, in row-major order."""

    function: Literal["sum", "max"]
    window: Window
    channels_last: bool
    terms: Map | None = None
    finish: Map | None = None
    bounds: tuple[int, int] | None = None
    """The range of a fused activation."""

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect(x, (*BYTE_TYPES, INT16, FLOAT32, FLOAT64))
        if not 1 <= self.window.rank <= 3:
            raise InvalidValueError(f"kernel: expected one to three spatial axes, got {self.window.kernel}")
        batch, spatial, channels = split_layout(x.shape, self.window.rank, self.channels_last)
        y = _mapped(self.finish, Tensor(x.name, (), _mapped(self.terms, x).dtype), Tensor("count", (), INT32))
        return join_layout(batch, self.window.output_size(spatial), channels, self.channels_last), y.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return True
