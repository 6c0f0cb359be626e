"""Integers that stand for real values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.types import BYTE_TYPES, Array, DType
from qconv.graph.ops.map import Map
from qconv.graph.quantized import dequantize, quantize
from qconv.graph.tensor import Quantization, Tensor
from qconv.reference import run_op


class _Scaled:
    """The scale is a float32, so that arithmetic on it rounds as the runtime's does."""

    quantization: Quantization

    @property
    def scale(self) -> np.float32:
        return self.quantization.scales[0]

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_point


@dataclass(frozen=True, eq=False)
class Quantized(_Scaled):
    """Real values, as integer codes and their quantization."""

    codes: Tensor
    quantization: Quantization
    fused: bool = False
    """Whether `codes` are already what the one QuantizeLinear that follows must give."""

    @property
    def is_activation(self) -> bool:
        """Whether the integer operators take it: bytes with one scale."""
        return self.codes.dtype in BYTE_TYPES and self.quantization.per_tensor

    @property
    def dequantize(self) -> Map:
        return Map(dequantize, quantization=self.quantization)


@dataclass(frozen=True, eq=False)
class Encoding(_Scaled):
    """The quantization and the integer type of codes."""

    quantization: Quantization
    dtype: DType

    @property
    def is_activation(self) -> bool:
        """Whether the integer operators give it: bytes with one positive scale."""
        return self.dtype in BYTE_TYPES and self.quantization.per_tensor and 0 < self.quantization.scale < np.inf

    @property
    def quantize(self) -> Map:
        return Map(quantize, quantization=self.quantization, dtype=self.dtype, rounding="half-even")

    def codes(self, real: ArrayLike) -> Array:
        return run_op(self.quantize, np.asarray(real, np.float32))
