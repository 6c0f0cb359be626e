"""Quantized pools, means and softmaxes."""

from dataclasses import dataclass

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BYTE_TYPES, FLOAT32, INT16, Array, DType
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, expect_axes, expect_dtype, join_layout, split_layout
from qconv.graph.tensor import Quantization, Tensor
from qconv.graph.window import Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Op):
    window: Window
    channels_last: bool
    bounds: tuple[int, int] | None = None
    """The range of a fused activation."""

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (*BYTE_TYPES, INT16, FLOAT32) if isinstance(self, MaxPool) else (*BYTE_TYPES, INT16))
        if not 1 <= self.window.rank <= 3:
            raise InvalidValueError(f"kernel: expected one to three spatial axes, got {self.window.kernel}")
        batch, spatial, channels = split_layout(x.shape, self.window.rank, self.channels_last)
        return join_layout(batch, self.window.output_size(spatial), channels, self.channels_last), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Pool):
    """The largest raw value among the taps inside the image."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePool(Pool):
    """The mean of the raw values inside the image, rounded half away."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatAveragePool(Pool):
    """Dequantized values added in row-major order in float32, then half-even(sum / count / scale + zero point)."""

    input: Quantization
    output: Quantization
    counts_padding: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Sum(Op):
    """requantize(sum(x - input zero point)) over `axes`. A mean has its count in the multiplier."""

    axes: tuple[int, ...]
    keep_axes: bool
    input_zero_point: int
    requantizer: Requantizer

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, (*BYTE_TYPES, INT16))
        expect_axes(x, *self.axes)
        sizes = [(1 if axis in self.axes else size, axis) for axis, size in enumerate(x.shape)]
        return tuple(size for size, axis in sizes if self.keep_axes or axis not in self.axes), self.requantizer.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return 0 not in self.axes and len(self.result(*inputs)[0]) > 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Op):
    """Over the last axis of an 8-bit tensor, with e = exponentials[row maximum - x]."""

    exponentials: Array
    zero_point: int
    dtype: DType

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, BYTE_TYPES)
        if not x.shape or not x.shape[-1] or self.exponentials.shape != (256,):
            raise InvalidValueError(f"{x.name!r}: expected a last axis to normalize, got shape {x.shape}")
        return x.shape, self.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return len(inputs[0].shape) > 1


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedPointSoftmax(Softmax):
    """e is Q0.31. It is summed in Q12.19 and multiplied by a Newton-Raphson reciprocal, to fill the output type."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ReciprocalSoftmax(Softmax):
    """half-away(e * (1 / (sum * scale))) + zero point in float32, summed in order."""

    scale: float


@dataclass(frozen=True, eq=False, kw_only=True)
class DividedSoftmax(Softmax):
    """half-even((e * steps) / sum) + zero point in float32, summed in order. Past int32 it gives the minimum."""

    steps: float
