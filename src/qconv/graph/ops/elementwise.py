"""Quantized operators that work element by element. Two inputs broadcast."""

from dataclasses import dataclass

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT16, INT32, Array, DType
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, broadcast_shape, expect_axes, expect_dtype
from qconv.graph.tensor import Quantization, Tensor


class Elementwise(Op):
    def has_tail(self, *inputs: Tensor) -> bool:
        """Whether some elements fall in a vector tail, which makes their result depend on their position."""
        return False

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        rank = max(len(tensor.shape) for tensor in inputs)
        return not self.has_tail(*inputs) and all(
            len(tensor.shape) == rank if tensor.data is None else len(tensor.shape) < rank or tensor.shape[:1] == (1,)
            for tensor in inputs
        )


class _Binary(Elementwise):
    @property
    def output_dtype(self) -> DType:
        raise NotImplementedError

    def result(self, *inputs: Tensor) -> Result:
        a, b = inputs
        expect_dtype(a, (*BYTE_TYPES, INT16))
        expect_dtype(b, (a.dtype,))
        return broadcast_shape(a, b), self.output_dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class _Requantized(_Binary):
    zero_points: tuple[int, int]
    requantizer: Requantizer

    @property
    def output_dtype(self) -> DType:
        return self.requantizer.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class RescaledAdd(_Requantized):
    """requantize(sum over inputs of sign * rescale((x - zero point) << left_shift)). The rescales give int32."""

    left_shift: int
    rescales: tuple[Requantizer, Requantizer]
    subtracts: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedAdd(_Requantized):
    """requantize(sum over inputs of (x - zero point) * factor), in int32."""

    factors: tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Mul(_Requantized):
    """requantize((a - zero point) * (b - zero point))."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatAdd(_Binary):
    """fma(a, ratio a, fma(b, ratio b, offset)) on raw values in float32, half-even. Past int32 it gives the minimum."""

    ratios: tuple[float, float]
    offset: float
    dtype: DType

    @property
    def output_dtype(self) -> DType:
        return self.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Elementwise):
    """table[x - the type's minimum]. Past the last whole `vector_width` of the flat tensor, `tail_table`."""

    table: Array
    tail_table: Array | None = None
    vector_width: int = 1

    def has_tail(self, *inputs: Tensor) -> bool:
        return self.tail_table is not None and inputs[0].size % self.vector_width != 0

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (*BYTE_TYPES, INT16))
        if self.table.shape != (256**x.dtype.itemsize,):
            raise InvalidValueError(f"{x.name!r}: a table of shape {self.table.shape} does not cover {x.dtype}")
        return x.shape, self.table.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class _Conversion(Elementwise):
    quantization: Quantization
    vector_width: int = 1

    def has_tail(self, *inputs: Tensor) -> bool:
        return inputs[0].size % self.vector_width != 0

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return not self.has_tail(*inputs) and (self.quantization.per_tensor or self.quantization.axis > 0)

    def check_axis(self, x: Tensor) -> None:
        if self.quantization.per_tensor:
            return
        expect_axes(x, self.quantization.axis)
        count, found = x.shape[self.quantization.axis], (self.quantization.scales, self.quantization.zero_points)
        if any(vector.size not in (1, count) for vector in found):
            raise InvalidValueError(
                f"{x.name!r}: expected 1 or {count} scales and zero points, got {found[0].size} and {found[1].size}"
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantize(_Conversion):
    """saturate(round(x / scale) + zero point) in float32. A vector tail divides in float64 and rounds half away."""

    dtype: DType
    rounding: Rounding
    by_reciprocal: bool = False
    """Whether x * (1 / scale) replaces the division."""

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (FLOAT32,))
        self.check_axis(x)
        return x.shape, self.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class Dequantize(_Conversion):
    """(x - zero point) * scale in float32. With a `vector_width`, whole vectors take x * scale - zero point * scale."""

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (*BYTE_TYPES, INT16, INT32))
        self.check_axis(x)
        return x.shape, FLOAT32
