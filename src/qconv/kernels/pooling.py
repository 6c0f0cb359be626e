"""Pools and means. A task is one row of outputs."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from qconv.codegen.vector import F32, F64, I32, Index, Pointer, Value, clamp, maximum, minimum, select
from qconv.graph.window import Window
from qconv.kernels.band import Image
from qconv.kernels.base import Emitter, Kernel, cover
from qconv.kernels.narrowing import Narrowing
from qconv.kernels.rescaling import Rescaling


@dataclass(frozen=True)
class _Pooling(Kernel):
    source: Image
    window: Window
    output: Image
    narrowing: Narrowing

    def start(self, k: Emitter) -> list[Value]:
        return [k.f.constant(I32, 0, k.isa.lanes)] * 4

    def include(self, k: Emitter, totals: list[Value], x: Value) -> list[Value]:
        return [total + part.to(I32) for total, part in zip(totals, x.split(k.isa.lanes), strict=True)]

    @abstractmethod
    def finish(self, k: Emitter, totals: list[Value], taps: Value, channel: Index) -> Value:
        """A vector of outputs, given how many taps lay inside the image."""

    def emit(self, k: Emitter) -> None:
        f, source, output = k.f, self.source, self.output
        sample, plane, row = k.task(*output.size[:2])
        image = source.at(k.buffer("input", source.element), sample)
        outputs = output.at(k.buffer("output", output.element), sample, plane, row)
        outer, lanes = [self._inside(0, plane), self._inside(1, row)], min(output.channels, k.isa.vector_bytes)
        for column in f.range(0, output.size[2]):
            ranges = [*outer, self._inside(2, column)]
            taps = f.scalar(1)
            for _, count in ranges:
                taps *= count
            for channel in cover(f, output.channels, lanes):
                totals = self.start(k)
                for pixel in self._walk(k, image + channel, ranges, totals):
                    totals[:] = self.include(k, totals, pixel.load(lanes).widened(k.isa.vector_bytes))
                result = self.finish(k, totals, maximum(taps, 1).to(I32), channel)
                (outputs + (column * output.strides[3] + channel)).store(result.part(0, lanes))

    def _inside(self, axis: int, position: Index) -> tuple[Index, Index]:
        """The first input under the window along an axis, and how many taps lie inside the image."""
        window, size = self.window, self.source.size[axis]
        dilation, start = window.dilations[axis], position * window.strides[axis] - window.before[axis]
        if not window.before[axis] and not window.after[axis]:
            return start, window.kernel[axis]
        skipped = (maximum(-start, 0) + (dilation - 1)) // dilation
        reached = minimum((maximum(size - start, 0) + (dilation - 1)) // dilation, window.kernel[axis])
        return start + skipped * dilation, maximum(reached - skipped, 0)

    def _walk(
        self, k: Emitter, start: Pointer, ranges: list[tuple[Index, Index]], carry: list[Any]
    ) -> Iterator[Pointer]:
        if not ranges:
            yield start
            return
        (first, count), axis = ranges[0], 3 - len(ranges)
        for tap in k.f.range(0, count, 1, carry):
            moved = start + (first + tap * self.window.dilations[axis]) * self.source.strides[1 + axis]
            yield from self._walk(k, moved, ranges[1:], carry)


@dataclass(frozen=True)
class Maximum(_Pooling):
    def start(self, k: Emitter) -> list[Value]:
        return [k.f.constant(self.source.element, self.source.element.range[0], k.isa.vector_bytes)]

    def include(self, k: Emitter, totals: list[Value], x: Value) -> list[Value]:
        return [maximum(totals[0], x)]

    def finish(self, k: Emitter, totals: list[Value], taps: Value, channel: Index) -> Value:
        return self.narrowing.clamped(k, totals[0])

    def describe(self) -> str:
        return "max pool"


@dataclass(frozen=True)
class Average(_Pooling):
    def finish(self, k: Emitter, totals: list[Value], taps: Value, channel: Index) -> Value:
        # float64 divides int32 values exactly enough to truncate, and has a vector instruction.
        nudged = [select(total < 0, total - (taps >> 1), total + (taps >> 1)) for total in totals]
        return self.narrowing.narrow(k, [(total.to(F64) / taps.to(F64)).to(I32) for total in nudged])

    def describe(self) -> str:
        return "average pool"


@dataclass(frozen=True)
class FloatAverage(_Pooling):
    counts_padding: bool

    def start(self, k: Emitter) -> list[Value]:
        return [k.f.constant(F32, 0, k.isa.lanes)] * 4

    def include(self, k: Emitter, totals: list[Value], x: Value) -> list[Value]:
        scale, zero_point = k.constant("input").load(), (k.constant("input") + 1).load()
        parts = zip(totals, x.split(k.isa.lanes), strict=True)
        return [total + (part.to(I32).to(F32) - zero_point) * scale for total, part in parts]

    def finish(self, k: Emitter, totals: list[Value], taps: Value, channel: Index) -> Value:
        scale, zero_point = k.constant("output").load(), (k.constant("output") + 1).load()
        count = float(self.window.taps) if self.counts_padding else taps.to(F32)
        steps = [clamp(total / count / scale + zero_point, -(2.0**22), 2.0**22) for total in totals]
        return self.narrowing.narrow(k, [k.isa.round_to_int(k.f, value) for value in steps])

    def describe(self) -> str:
        return "average pool in float"


@dataclass(frozen=True)
class RescaledSum(_Pooling):
    rescaling: Rescaling

    def start(self, k: Emitter) -> list[Value]:
        return [k.constant("bias").load().splat(k.isa.lanes)] * 4

    def finish(self, k: Emitter, totals: list[Value], taps: Value, channel: Index) -> Value:
        position = channel if self.rescaling.rule.vector_width > 1 else 0
        rescaled = [self.rescaling.at(k, position + at * k.isa.lanes)(total) for at, total in enumerate(totals)]
        return self.narrowing.narrow(k, rescaled)

    def describe(self) -> str:
        return "mean"
