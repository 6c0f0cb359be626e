"""Softmax over contiguous rows, one value at a time: the float forms must sum in order, and rows are short."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from qconv.arithmetic.types import INT32_MAX
from qconv.codegen.vector import F32, I64, Element, Index, Value, clamp, maximum, minimum, select
from qconv.kernels.base import Emitter, Kernel
from qconv.kernels.rescaling import round_float, shift_right


@dataclass(frozen=True)
class _Softmax(Kernel):
    """A task is one row."""

    length: int
    input: Element
    output: Element

    @abstractmethod
    def summand(self, exponential: Value) -> Value: ...

    @abstractmethod
    def normalizer(self, k: Emitter, total: Value) -> Callable[[Value], Value]:
        """From an exponential to the int64 output, less its zero point."""

    def emit(self, k: Emitter) -> None:
        f, start = k.f, k.f.index * self.length
        row, outputs = k.buffer("input", self.input) + start, k.buffer("output", self.output) + start
        largest = [row.load()]
        for at in f.range(1, self.length, 1, largest):
            largest[0] = maximum(largest[0], (row + at).load())

        def exponential(at: Index) -> Value:
            return (k.constant("exponentials") + (largest[0].to(I64) - (row + at).load().to(I64))).load()

        total = [self.summand(exponential(0))]
        for at in f.range(1, self.length, 1, total):
            total[0] += self.summand(exponential(at))
        normalize, zero_point = self.normalizer(k, total[0]), k.constant("zero_point").load()
        for at in f.range(0, self.length):
            (outputs + at).store(clamp(normalize(exponential(at)) + zero_point, *self.output.range).to(self.output))

    def describe(self) -> str:
        return "softmax"


@dataclass(frozen=True)
class FloatSoftmax(_Softmax):
    divides: bool

    def summand(self, exponential: Value) -> Value:
        return exponential

    def normalizer(self, k: Emitter, total: Value) -> Callable[[Value], Value]:
        factor, bound = k.constant("factor").load(), 2.0**22
        reciprocal = k.f.constant(F32, 1) / (total * factor)

        def normalize(exponential: Value) -> Value:
            if not self.divides:
                return round_float(clamp(exponential * reciprocal, -bound, bound), "half-away").to(I64)
            steps = exponential * factor / total
            return round_float(clamp(select(steps < 2.0**31, steps, -bound), -bound, bound), "half-even").to(I64)

        return normalize


@dataclass(frozen=True)
class IntegerSoftmax(_Softmax):
    def summand(self, exponential: Value) -> Value:
        return (exponential.to(I64) + 2**11) >> 12

    def normalizer(self, k: Emitter, total: Value) -> Callable[[Value], Value]:
        total = clamp(total, 1, INT32_MAX)
        bits = 64 - total.leading_zeros()
        half = (total << (32 - bits)) >> 1
        estimate = _high_product(half, round(-32 / 17 * 2**29)) + round(48 / 17 * 2**29)
        for _ in range(3):
            estimate += _high_product(estimate, 2**29 - _high_product(half, estimate)) * 4
        reciprocal, shift = minimum(estimate * 2, INT32_MAX), bits + (11 - self.output.bits)
        return lambda exponential: shift_right(_high_product(reciprocal, exponential.to(I64)), shift, "half-away")


def _high_product(a: Value, b: Value | int) -> Value:
    return (a * b + 2**30) >> 31
