"""Light operators on any type, which both model families share and the reference engine runs."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from qconv.arithmetic.types import INT32, INT64, DType
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, broadcast_shape, expect_axes, expect_dtype
from qconv.graph.ops.elementwise import Elementwise
from qconv.graph.tensor import Tensor

SumOrder: TypeAlias = Literal["numpy", "in-order", "four-lanes", "aligned-lanes"]


@dataclass(frozen=True)
class Ufunc(Elementwise):
    """NumPy's function of this name, on inputs of one type and with a result of that type."""

    function: str

    def result(self, *inputs: Tensor) -> Result:
        if len(inputs) != (count := getattr(np, self.function).nin):
            raise InvalidValueError(f"expected {count} input(s), got {len(inputs)}")
        for x in inputs:
            expect_dtype(x, (inputs[0].dtype,))
        return broadcast_shape(*inputs), inputs[0].dtype


@dataclass(frozen=True)
class Cast(Elementwise):
    dtype: DType

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        return x.shape, self.dtype


@dataclass(frozen=True)
class Gather(Op):
    axis: int

    def result(self, *inputs: Tensor) -> Result:
        x, indices = inputs
        expect_axes(x, self.axis)
        expect_dtype(indices, (INT32, INT64))
        return (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.axis > 0 and inputs[1].data is not None


@dataclass(frozen=True)
class ArgMax(Op):
    """The first index of the largest value along `axis`, which is dropped."""

    axis: int
    dtype: DType

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_axes(x, self.axis)
        if not x.shape[self.axis]:
            raise InvalidValueError(f"{x.name!r}: expected values along axis {self.axis}, got shape {x.shape}")
        return x.shape[: self.axis] + x.shape[self.axis + 1 :], self.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.axis > 0


@dataclass(frozen=True)
class Reduce(Op):
    """NumPy's reduction of this name. Only a sum has an `order`."""

    function: Literal["sum", "prod", "max", "min"]
    axes: tuple[int, ...]
    keep_axes: bool
    order: SumOrder = "numpy"

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_axes(x, *self.axes)
        if not all(x.shape[axis] for axis in self.axes):
            raise InvalidValueError(f"{x.name!r}: expected values along axes {self.axes}, got shape {x.shape}")
        kept = (axis for axis in range(len(x.shape)) if self.keep_axes or axis not in self.axes)
        return tuple(1 if axis in self.axes else x.shape[axis] for axis in kept), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return 0 not in self.axes and (self.order != "aligned-lanes" or math.prod(inputs[0].shape[1:]) % 4 == 0)
