"""Pools. A task is one row of outputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from qconv.arithmetic.types import DType
from qconv.codegen.isa import Isa
from qconv.codegen.vector import I32, Element, Index, Pointer, element_of, maximum, minimum
from qconv.graph.window import Window
from qconv.kernels.band import Image
from qconv.kernels.base import Constants, Emitter, Resize, cover
from qconv.kernels.evaluation import Evaluation
from qconv.kernels.family import KernelFamily, Request, Resources, Step
from qconv.kernels.images import image_of
from qconv.kernels.operands import best_width, vectors_for
from qconv.kernels.program import Program, Recipe
from qconv.kernels.views import View


@dataclass(frozen=True, eq=False)
class Pooling(Request):
    window: Window
    images: dict[str, View]
    """"input" and "output"."""
    start: float
    total: DType
    include: Recipe
    """From a total and a tap to the next total."""
    finish: Recipe
    """From the last total and the number of taps inside the image to the result."""

    @property
    def views(self) -> dict[str, View]:
        return self.images


@dataclass(frozen=True)
class Sliding(KernelFamily):
    source: Image
    window: Window
    output: Image
    start: float
    total: Element
    include: Program
    finish: Program
    width: int

    @classmethod
    def offers(cls, request: Pooling, resources: Resources) -> Iterator[Step]:
        source, output = (image_of(request.images[name]) for name in ("input", "output"))
        include, finish, total = request.include.program, request.finish.program, element_of(request.total)
        width = best_width(resources, output.channels, include.cost * total.bytes / 4)
        kernel = cls(source, request.window, output, request.start, total, include, finish, width)
        view, cost = request.images["output"], request.window.taps * (include.cost + 1) + finish.cost
        yield Step(kernel, request, math.prod(view.shape[:3]), view.size * cost / resources.isa.lanes)

    def pack(self, request: Pooling, isa: Isa) -> Constants:
        return request.include.pack(isa, prefix="include.") | request.finish.pack(isa)

    def resized(self, resize: Resize) -> Self:
        return replace(self, source=self.source.resized(resize), output=self.output.resized(resize))

    def emit(self, k: Emitter) -> None:
        f, source, output, vectors = k.f, self.source, self.output, vectors_for(k.isa, self.width)
        sample, plane, row = k.task(*output.size[:2])
        image = source.at(k.buffer("input", source.element), sample)
        outputs = output.at(k.buffer("output", output.element), sample, plane, row)
        outer, lanes = [self._inside(0, plane), self._inside(1, row)], vectors * k.isa.lanes
        for column in f.range(0, output.size[2]):
            ranges = [*outer, self._inside(2, column)]
            taps = f.scalar(1)
            for _, count in ranges:
                taps *= count
            for channel in cover(f, output.channels, self.width):
                totals = f.constant(self.total, self.start, lanes).split(
                    k.isa.lanes if self.total.bytes >= 4 else lanes
                )
                for pixel in self._walk(k, image + channel, ranges, totals):
                    inputs = [list(totals), [pixel.load(self.width).widened(lanes)]]
                    totals[:] = Evaluation(k, self.include, inputs, vectors, prefix="include.").vectors()
                result = Evaluation(k, self.finish, [totals, [maximum(taps, 1).to(I32)]], vectors)
                (outputs + (column * output.strides[3] + channel)).store(result.result(range(self.width)))

    def describe(self) -> str:
        return "pool"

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
