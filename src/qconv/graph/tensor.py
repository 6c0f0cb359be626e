"""Tensors and their quantization."""

import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.types import Array, DType

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (value - zero point). The vectors hold one entry, or one for each index along `axis`."""

    scales: Array
    zero_points: Array
    axis: int = 0

    @classmethod
    def of(cls, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int = 0) -> Self:
        return cls(np.asarray(scales, np.float32).reshape(-1), np.asarray(zero_points, np.int64).reshape(-1), axis)

    @property
    def per_tensor(self) -> bool:
        return self.scales.size == 1 and self.zero_points.size == 1

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0])


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor of a lowered graph, in the file's own layout. Constants have `data`."""

    name: str
    shape: Shape
    dtype: DType
    quantization: Quantization | None = None
    data: Array | None = None
    internal: bool = False
    """Made up by lowering, so absent from the file and from traces."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize
