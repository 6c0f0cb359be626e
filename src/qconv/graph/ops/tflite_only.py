"""Operators that only TFLite and Circle files have."""

from dataclasses import dataclass
from typing import NamedTuple

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT16, INT32, INT64, Array
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, broadcast_shape, expect_dtype
from qconv.graph.ops.elementwise import Elementwise
from qconv.graph.tensor import Tensor
from qconv.graph.window import Window


@dataclass(frozen=True)
class FloatActivation(Op):
    """A function of floats. "clip" takes its two bounds, "leaky_relu" its slope and "softmax" its beta."""

    function: str
    parameters: tuple[float, ...] = ()

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (FLOAT32, INT32, INT64) if self.function == "clip" else (FLOAT32,))
        if self.function in ("softmax", "l2_normalization"):
            _expect_rows(x)
        return x.shape, x.dtype


@dataclass(frozen=True)
class Divide(Elementwise):
    """a / b, rounded down if `floors`. Otherwise integers round toward zero."""

    floors: bool

    def result(self, *inputs: Tensor) -> Result:
        a, b = inputs
        expect_dtype(b, (a.dtype,))
        return broadcast_shape(a, b), a.dtype


@dataclass(frozen=True, eq=False)
class Requantize(Elementwise):
    requantizer: Requantizer

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (INT32,))
        return x.shape, self.requantizer.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class Tailed(Op):
    """The flat output is cut into runs. `body` gives the whole vectors of each run, and `tail` the rest."""

    body: Op
    tail: Op
    run: int
    vector_width: int

    def result(self, *inputs: Tensor) -> Result:
        return self.body.result(*inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class PRelu(Elementwise):
    """With X = x - zero point: above(X) where X >= 0, and below(X * (slope - its zero point)) elsewhere."""

    zero_points: tuple[int, int]
    above: Requantizer
    below: Requantizer

    def result(self, *inputs: Tensor) -> Result:
        return broadcast_shape(*inputs), self.above.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchMatMul(Op):
    """requantize((a - zero point) @ (b - zero point)), whose leading axes broadcast."""

    zero_points: tuple[int, int]
    requantizer: Requantizer

    def result(self, *inputs: Tensor) -> Result:
        a, b = inputs
        if a.shape[-1] != b.shape[-2]:
            raise InvalidValueError(f"expected matrices that multiply, got shapes {a.shape} and {b.shape}")
        batch = broadcast_shape(*(Tensor(x.name, x.shape[:-2], x.dtype) for x in inputs))
        return (*batch, a.shape[-2], b.shape[-1]), self.requantizer.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class Int16Softmax(Op):
    """e = exponentials[row maximum - x], times the entry of `reciprocals` for the leading bits of the sum of e."""

    exponentials: Array
    reciprocals: Array

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (INT16,))
        _expect_rows(x)
        return x.shape, INT16


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSoftmax(Op):
    """Over the last axis of an 8-bit tensor, with e = exponentials[row maximum - x]."""

    exponentials: Array

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, BYTE_TYPES)
        _expect_rows(x)
        return x.shape, x.dtype


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedPointLogSoftmax(LogSoftmax):
    """exponents[row maximum - x] less the logarithm of the sum of e, in Q5. It counts sixteenths down from the top."""

    exponents: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatLogSoftmax(LogSoftmax):
    """x less the row's maximum and the logarithm of the sum of e, in float32, rounded half to even."""

    input_scale: float
    scale: float
    zero_point: int


@dataclass(frozen=True)
class L2Normalization(Op):
    """128 * X / sqrt(sum of X * X along the last axis) about the middle of the type, where X = x - zero point."""

    zero_point: int

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, BYTE_TYPES)
        _expect_rows(x)
        return x.shape, x.dtype


@dataclass(frozen=True)
class PlainAveragePool(Op):
    """The mean of the floats inside a channels-last image, added in row-major order."""

    window: Window

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (FLOAT32,))
        return (x.shape[0], *self.window.output_size(x.shape[1:-1]), x.shape[-1]), FLOAT32


class Neighbours(NamedTuple):
    """For each output index on one axis: the two input indices it lies between, and the weight of the second."""

    first: Array
    second: Array
    weight: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Bilinear(Op):
    """The weighted sum of four neighbours in a channels-last image."""

    rows: Neighbours
    columns: Neighbours

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        return (x.shape[0], len(self.rows.first), len(self.columns.first), x.shape[3]), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedPointBilinear(Bilinear):
    """Weights have `bits` fraction bits, and the sum is rounded once."""

    bits: int
    rounding: Rounding


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatBilinear(Bilinear):
    """In float32. An integer result is the sum plus a half, truncated."""

    weights_first: bool
    """Whether the two weights are multiplied first and the neighbours added by row, rather than by column."""


@dataclass(frozen=True)
class GatherNd(Op):
    """The last axis of the indices holds a position on the leading axes of the values."""

    def result(self, *inputs: Tensor) -> Result:
        x, indices = inputs
        expect_dtype(indices, (INT32, INT64))
        if not indices.shape or not 1 <= indices.shape[-1] <= len(x.shape):
            raise InvalidValueError(f"{indices.name!r}: expected positions in shape {x.shape}, got {indices.shape}")
        return (*indices.shape[:-1], *x.shape[indices.shape[-1] :]), x.dtype


def _expect_rows(x: Tensor) -> None:
    if not x.shape or not x.shape[-1]:
        raise InvalidValueError(f"{x.name!r}: expected a last axis to normalize, got shape {x.shape}")
