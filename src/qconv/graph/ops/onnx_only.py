"""Operators that only ONNX files have: the float arithmetic that quantizers leave, and dynamic quantization."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import BOOL, BYTE_TYPES, FLOAT_TYPES, INT32, INT64, Array, DType
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import Op, Result, broadcast_shape, expect_axes, expect_dtype
from qconv.graph.ops.elementwise import Elementwise
from qconv.graph.ops.general import Reduce
from qconv.graph.tensor import Quantization, Shape, Tensor
from qconv.graph.window import Window

CurveName: TypeAlias = Literal["erf", "logistic", "rational-logistic", "rational-tanh"]


@dataclass(frozen=True)
class Curve(Elementwise):
    """A function that NumPy lacks. The rational ones are ONNX Runtime's approximations."""

    function: CurveName

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, FLOAT_TYPES)
        return x.shape, x.dtype


@dataclass(frozen=True)
class Compare(Elementwise):
    """NumPy's comparison of this name."""

    function: str

    def result(self, *inputs: Tensor) -> Result:
        a, b = inputs
        expect_dtype(b, (a.dtype,))
        return broadcast_shape(a, b), BOOL


@dataclass(frozen=True)
class Where(Elementwise):
    def result(self, *inputs: Tensor) -> Result:
        condition, a, b = inputs
        expect_dtype(condition, (BOOL,))
        expect_dtype(b, (a.dtype,))
        return broadcast_shape(*inputs), a.dtype


@dataclass(frozen=True)
class Expand(Op):
    shape: Shape

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        return broadcast_shape(x, Tensor("", self.shape, x.dtype)), x.dtype


@dataclass(frozen=True)
class GatherElements(Op):
    """For each index, the value at its own position, except along `axis`."""

    axis: int

    def result(self, *inputs: Tensor) -> Result:
        x, indices = inputs
        expect_axes(x, self.axis)
        expect_dtype(indices, (INT32, INT64))
        others = (axis for axis in range(len(x.shape)) if axis != self.axis)
        if len(indices.shape) != len(x.shape) or any(indices.shape[axis] > x.shape[axis] for axis in others):
            raise InvalidValueError(f"indices: expected a shape within {x.shape}, got {indices.shape}")
        return indices.shape, x.dtype


@dataclass(frozen=True)
class TopIndices(Op):
    """Where the `count` largest or smallest values lie along `axis`, in order. Among equals the first wins."""

    axis: int
    count: int
    largest: bool

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_axes(x, self.axis)
        if not 0 <= self.count <= x.shape[self.axis]:
            raise InvalidValueError(f"k: expected 0 to {x.shape[self.axis]}, got {self.count}")
        return (*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]), INT64

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.axis > 0


@dataclass(frozen=True)
class LayerNorm(Op):
    """Standardizes over `axis` and all later ones, in float32. Inputs: x, then the scale and the bias."""

    axis: int
    epsilon: float

    def result(self, *inputs: Tensor) -> Result:
        x = inputs[0]
        expect_axes(x, self.axis)
        for operand in inputs:
            expect_dtype(operand, FLOAT_TYPES)
        if broadcast_shape(*inputs) != x.shape or 0 in x.shape[self.axis :]:
            raise InvalidValueError(f"expected values with a scale and bias that fit, got {[t.shape for t in inputs]}")
        return x.shape, x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.axis > 0 and all(x.data is not None and len(x.shape) < len(inputs[0].shape) for x in inputs[1:])


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatMean(Op):
    """Bytes dequantized, summed in float32 as `sum` says, divided by their count, and quantized half-even."""

    sum: Reduce
    input: Quantization
    output: Quantization
    dtype: DType

    def result(self, *inputs: Tensor) -> Result:
        expect_dtype(inputs[0], BYTE_TYPES)
        return self.sum.result(*inputs)[0], self.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return self.sum.keeps_samples_apart(*inputs)


@dataclass(frozen=True)
class WindowSum(Op):
    """The taps inside a channels-first image, added in row-major order."""

    window: Window

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, FLOAT_TYPES)
        return x.shape[:2] + self.window.output_size(x.shape[2:]), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatConv(Op):
    """A channels-first convolution summed in float64. Weights lie as in `Conv`."""

    weights: Array
    window: Window
    groups: int
    transposed: bool

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_dtype(x, FLOAT_TYPES)
        if x.shape[1:2] != (channels := self.weights.shape[-1] * self.groups,):
            raise InvalidValueError(f"{x.name!r}: expected {channels} channels on axis 1, got shape {x.shape}")
        size = self.window.transposed_size if self.transposed else self.window.output_size
        return (x.shape[0], len(self.weights), *size(x.shape[2:])), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return True


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Op):
    """NumPy's matmul, summed in float64."""

    def result(self, *inputs: Tensor) -> Result:
        a, b = inputs[:2]
        if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
            raise InvalidValueError(f"expected matrices that can be multiplied, got shapes {a.shape} and {b.shape}")
        batch = broadcast_shape(*(Tensor(x.name, x.shape[:-2], x.dtype) for x in (a, b)))
        return batch + a.shape[-2:-1] + b.shape[1:][-1:], a.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        a, b, *zero_points = inputs
        return len(a.shape) > 1 and len(b.shape) <= 2 and all(x.data is not None for x in (b, *zero_points))


@dataclass(frozen=True, eq=False, kw_only=True)
class IntegerMatMul(MatMul):
    """What `Conv` does for constant weights, for any two stacks of matrices. Inputs: a, b and their zero points."""

    requantizer: Requantizer | None
    clips_pairs: bool

    def result(self, *inputs: Tensor) -> Result:
        for x, zero_point in zip(inputs[:2], inputs[2:], strict=True):
            expect_dtype(x, BYTE_TYPES)
            expect_dtype(zero_point, (x.dtype,))
            if broadcast_shape(x, zero_point) != x.shape:
                raise InvalidValueError(f"{x.name!r}: zero points of shape {zero_point.shape} do not fit {x.shape}")
        shape, _ = super().result(*inputs)
        if self.requantizer and self.requantizer.multipliers.size not in (1, *inputs[1].shape[1:][-1:]):
            raise InvalidValueError(f"scales: expected 1 or one for each column of shape {inputs[1].shape}")
        return shape, self.requantizer.dtype if self.requantizer else INT32


@dataclass(frozen=True, eq=False, kw_only=True)
class Interpolate(Op):
    """A weighted sum of the corners around each output, the last axis fastest. An integer result is truncated."""

    axes: tuple[int, ...]
    indices: tuple[Array, ...]
    weights: tuple[Array, ...]
    """Like `indices`, [neighbour, output position] for each axis. Sums have the type of these."""

    def result(self, *inputs: Tensor) -> Result:
        (x,) = inputs
        expect_axes(x, *self.axes)
        sizes = {axis: indices.shape[1] for axis, indices in zip(self.axes, self.indices, strict=True)}
        return tuple(sizes.get(axis, size) for axis, size in enumerate(x.shape)), x.dtype

    def keeps_samples_apart(self, *inputs: Tensor) -> bool:
        return 0 not in self.axes
