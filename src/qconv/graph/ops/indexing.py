"""Operators that go by position."""

from dataclasses import dataclass

from qconv.arithmetic.expr import Term, cast, clip, expect, require, where
from qconv.arithmetic.types import INT32, INT64
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, expect_axes
from qconv.graph.tensor import Tensor


def checked_index(indices: Term, *, size: int) -> Term:
    """Indices into `size` entries, with the negative ones counted from the end."""
    indices = cast(indices, INT64)
    message = f"gather: expected indices into {size} entries, got {{}}"
    indices = require(indices, (indices >= -size) & (indices < size), message)
    return clip(where(indices < 0, indices + size, indices), 0, size - 1)


@dataclass(frozen=True)
class Gather(Op):
    """The first input at the second one's indices along `axis`."""

    axis: int

    def result(self, *inputs: Tensor) -> Result:
        x, indices = inputs
        expect_axes(x, self.axis)
        expect(indices, (INT32, INT64))
        if indices.size and not x.shape[self.axis]:
            raise InvalidValueError(f"{x.name!r}: expected entries to gather on axis {self.axis}, got shape {x.shape}")
        return (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.axis > 0 and inputs[1].data is not None


@dataclass(frozen=True)
class TopK(Op):
    """Where the `count` smallest int64 keys lie along `axis`, in order. Among equals the first wins."""

    axis: int
    count: int

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect(x, (INT64,))
        expect_axes(x, self.axis)
        if not 0 <= self.count <= x.shape[self.axis]:
            raise InvalidValueError(f"k: expected 0 to {x.shape[self.axis]}, got {self.count}")
        return (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]), INT64

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.axis > 0
