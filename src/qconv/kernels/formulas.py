"""The elementwise operators as formulas on vectors, for the map kernels and for a convolution's epilogue."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rounding import Rounding
from qconv.arithmetic.types import Array, DType, type_range
from qconv.codegen.vector import F32, I32, U8, Element, Value, clamp, element_of
from qconv.graph.ops.elementwise import Dequantize, FloatAdd, Lookup, Mul, Quantize, RescaledAdd, WeightedAdd
from qconv.kernels.base import Constants, Emitter, prefixed, uniform
from qconv.kernels.narrowing import Limit, Narrowing
from qconv.kernels.rescaling import Rescaling, round_float


class Formula(ABC):
    name = ""

    @abstractmethod
    def apply(self, k: Emitter, *inputs: Value) -> Value:
        """The results for vectors of `vector_bytes` elements."""


@dataclass(frozen=True)
class Copy(Formula):
    name = "copy"

    def apply(self, k: Emitter, *inputs: Value) -> Value:
        return inputs[0]


@dataclass(frozen=True)
class Table(Formula):
    name = "table"
    element: Element

    def apply(self, k: Emitter, *inputs: Value) -> Value:
        (x,) = inputs
        indices = x.view(U8) ^ (0x80 if x.element.kind == "i" else 0)
        return k.isa.lookup(k.f, k.constant("table"), indices).view(self.element)


@dataclass(frozen=True)
class ToFloat(Formula):
    name = "dequantize"
    distributes: bool

    def apply(self, k: Emitter, *inputs: Value) -> Value:
        x = inputs[0].to(I32).to(F32)
        scale, zero_point = (vector.widened(x.lanes) for vector in _uniforms(k, "floats", 2))
        return x * scale - zero_point * scale if self.distributes else (x - zero_point) * scale


@dataclass(frozen=True)
class Narrowed(Formula):
    """A formula that works on 32-bit lanes and then narrows."""

    narrowing: Narrowing

    @abstractmethod
    def in_lanes(self, k: Emitter, *inputs: Value) -> Value:
        """One vector of int32 results from int32 or float32 inputs."""

    def apply(self, k: Emitter, *inputs: Value) -> Value:
        wide = [[part if x.element == F32 else part.to(I32) for part in x.split(k.isa.lanes)] for x in inputs]
        return self.narrow(k, [self.in_lanes(k, *parts) for parts in zip(*wide, strict=True)])

    def narrow(self, k: Emitter, vectors: Sequence[Value], lanes: Sequence[int] = ()) -> Value:
        return self.narrowing.narrow(k, vectors, "formula.", lanes)


@dataclass(frozen=True)
class FromFloat(Narrowed):
    name = "quantize"
    rounding: Rounding
    by_reciprocal: bool

    def in_lanes(self, k: Emitter, *inputs: Value) -> Value:
        (x,), (factor,) = inputs, _uniforms(k, "floats", 1)
        steps = clamp(x * factor if self.by_reciprocal else x / factor, -(2.0**22), 2.0**22)
        return k.isa.round_to_int(k.f, steps) if self.rounding == "half-even" else round_float(steps, self.rounding)


@dataclass(frozen=True)
class AddInFloat(Narrowed):
    name = "add"

    def in_lanes(self, k: Emitter, *inputs: Value) -> Value:
        (a, b), (ratio_a, ratio_b, offset) = inputs, _uniforms(k, "floats", 3)
        return k.isa.round_to_int(k.f, k.isa.fma(a.to(F32), ratio_a, k.isa.fma(b.to(F32), ratio_b, offset)))


@dataclass(frozen=True)
class _Rescaled(Narrowed):
    rescaling: Rescaling

    @abstractmethod
    def combine(self, k: Emitter, a: Value, b: Value) -> Value:
        """The sum to rescale, with the rescaling's `sum_offset`."""

    def in_lanes(self, k: Emitter, *inputs: Value) -> Value:
        return self.rescaling.at(k, 0, "formula.")(self.combine(k, *inputs))


@dataclass(frozen=True)
class Multiply(_Rescaled):
    name = "mul"

    def combine(self, k: Emitter, a: Value, b: Value) -> Value:
        zero_a, zero_b = _uniforms(k, "integers", 2)
        return (a - zero_a) * (b - zero_b) + self.rescaling.sum_offset


@dataclass(frozen=True)
class AddWeighted(_Rescaled):
    name = "add"

    def combine(self, k: Emitter, a: Value, b: Value) -> Value:
        factor_a, factor_b, offset = _uniforms(k, "integers", 3)
        return a * factor_a + b * factor_b + offset


@dataclass(frozen=True)
class AddRescaled(_Rescaled):
    name = "add"
    left_shift: int
    input_rescalings: tuple[Rescaling, ...]
    subtracts: bool

    def combine(self, k: Emitter, a: Value, b: Value) -> Value:
        terms = zip((a, b), _uniforms(k, "integers", 2), self.input_rescalings, "ab", strict=True)
        a, b = (
            rescaling.at(k, 0, f"formula.{name}.")((x << self.left_shift) + offset)
            for x, offset, rescaling, name in terms
        )
        return (a - b if self.subtracts else a + b) + self.rescaling.sum_offset


def _uniforms(k: Emitter, name: str, count: int) -> list[Value]:
    return [k.uniform(f"formula.{name}", index) for index in range(count)]


def formula_for(op: object, dtype: DType, lanes: int) -> tuple[Formula, Constants] | None:
    """The formula of an operator on inputs of `dtype` with no vector tail, and its constants, if it has one."""
    if isinstance(op, Lookup):
        if dtype.itemsize != 1 or op.table.dtype.itemsize != 1:
            return None
        return Table(element_of(op.table.dtype)), {"table": op.table.view(np.uint8)}
    found = _conversion(op, dtype) if isinstance(op, Quantize | Dequantize) else _binary(op, dtype, lanes)
    return (found[0], prefixed("formula.", found[1])) if found else None


def _conversion(op: Quantize | Dequantize, dtype: DType) -> tuple[Formula, Constants] | None:
    quantized = op.dtype if isinstance(op, Quantize) else dtype
    low, high = type_range(quantized)
    if not op.quantization.per_tensor or quantized.itemsize > 2 or not low <= op.quantization.zero_point <= high:
        return None
    scale, zero_point = np.float32(op.quantization.scale), op.quantization.zero_point
    if isinstance(op, Dequantize):
        return ToFloat(op.vector_width > 1), {"floats": uniform([float(scale), zero_point], np.float32)}
    limit = Limit(op.dtype, zero_point)
    with np.errstate(all="ignore"):
        factor = uniform([float(np.float32(1) / scale if op.by_reciprocal else scale)], np.float32)
    return FromFloat(limit.narrowing(), op.rounding, op.by_reciprocal), limit.pack() | {"floats": factor}


def _binary(op: object, dtype: DType, lanes: int) -> tuple[Formula, Constants] | None:
    low, high = type_range(dtype) if dtype.kind in "iu" else (0, 0)
    if isinstance(op, FloatAdd):
        if not (abs(op.ratios[0]) + abs(op.ratios[1])) * (high - low) + abs(op.offset) < 2**30:
            return None
        limit = Limit(op.dtype)
        return AddInFloat(limit.narrowing()), limit.pack() | {"floats": uniform([*op.ratios, op.offset], np.float32)}
    if not isinstance(op, Mul | WeightedAdd | RescaledAdd) or op.requantizer.rule.vector_width > 1:
        return None

    def rescaled(requantizer: Requantizer, largest: float) -> tuple[Rescaling, Constants]:
        rescaling = Rescaling.of(requantizer, largest)
        return rescaling, rescaling.pack(requantizer, np.zeros(lanes, np.intp), 1)

    zero_a, zero_b = op.zero_points
    span_a, span_b = (max(high - zero_point, zero_point - low) for zero_point in op.zero_points)
    if isinstance(op, Mul):
        largest = float(span_a * span_b)
    elif isinstance(op, WeightedAdd):
        largest = span_a * abs(op.factors[0]) + span_b * abs(op.factors[1])
    else:
        largest = (span_a + span_b) * 2.0 ** (op.left_shift + max(int(r.shifts[0]) for r in op.rescales)) + 2
    rescaling, constants = rescaled(op.requantizer, largest)
    limit = Limit.after(op.requantizer, rescaling.leaves_zero_point)
    constants |= limit.pack()
    if isinstance(op, Mul):
        return Multiply(limit.narrowing(), rescaling), constants | _integers(zero_a, zero_b)
    if isinstance(op, WeightedAdd):
        offset = rescaling.sum_offset - zero_a * op.factors[0] - zero_b * op.factors[1]
        return AddWeighted(limit.narrowing(), rescaling), constants | _integers(*op.factors, offset)
    if any(r.zero_point or (r.low, r.high) != I32.range or r.rule.vector_width > 1 for r in op.rescales):
        return None
    (first, packed_a), (second, packed_b) = (rescaled(r, max(span_a, span_b) << op.left_shift) for r in op.rescales)
    constants |= prefixed("a.", packed_a) | prefixed("b.", packed_b)
    constants |= _integers(first.sum_offset - (zero_a << op.left_shift), second.sum_offset - (zero_b << op.left_shift))
    return AddRescaled(limit.narrowing(), rescaling, op.left_shift, (first, second), op.subtracts), constants


def _integers(*values: int) -> dict[str, Array]:
    return {"integers": uniform(values, np.int32)}
