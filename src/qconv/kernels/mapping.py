"""Kernels that apply a formula element by element, between views with any strides."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from qconv.codegen.isa.generic import SEGMENT_BYTES, interleave
from qconv.codegen.vector import Element, Index, Pointer, Value, concat, minimum
from qconv.kernels.base import Emitter, Kernel, ceil_div, cover, dot_product, unravel
from qconv.kernels.formulas import Formula


class Strided(NamedTuple):
    element: Element
    strides: tuple[int, ...]


@dataclass(frozen=True)
class _Mapping(Kernel):
    """Each task takes `per_task` of the `units` that the shape divides into."""

    shape: tuple[int, ...]
    inputs: tuple[Strided, ...]
    output: Strided
    formula: Formula
    piece: tuple[int, ...]
    """The extent of a unit along the last axes. At an edge it overlaps the one before."""
    per_task: int

    @property
    def grid(self) -> tuple[int, ...]:
        outer = len(self.shape) - len(self.piece)
        return (*self.shape[:outer], *map(ceil_div, self.shape[outer:], self.piece))

    def unit(self, k: Emitter, inputs: list[Pointer], output: Pointer) -> None:
        raise NotImplementedError

    def emit(self, k: Emitter) -> None:
        grid, first = self.grid, k.f.index * self.per_task
        outer = len(grid) - len(self.piece)
        for unit in k.f.range(first, minimum(first + self.per_task, math.prod(grid))):
            corner = unravel(unit, grid[1:])
            for axis, extent in enumerate(self.piece, outer):
                corner[axis] = minimum(corner[axis] * extent, self.shape[axis] - extent)

            def start(name: str, view: Strided, corner: list[Index] = corner) -> Pointer:
                return k.buffer(name, view.element) + dot_product(corner, view.strides)

            inputs = [start(f"input{index}", view) for index, view in enumerate(self.inputs)]
            self.unit(k, inputs, start("output", self.output))

    def apply(self, k: Emitter, *inputs: Value) -> Value:
        lanes = inputs[0].lanes
        return self.formula.apply(k, *(x.widened(k.isa.vector_bytes) for x in inputs)).part(0, lanes)


@dataclass(frozen=True)
class Map(_Mapping):
    """Runs along the last axis, where the output's stride is smallest."""

    def unit(self, k: Emitter, inputs: list[Pointer], output: Pointer) -> None:
        (length,), step = self.piece, self.output.strides[-1]
        strides = [view.strides[-1] for view in self.inputs]
        contiguous = step == 1 and set(strides) <= {0, 1}
        lanes = min(length, k.isa.vector_bytes if contiguous else 8)
        for at in cover(k.f, length, lanes):
            values = [
                _load(pointer + at * stride, stride, lanes) for pointer, stride in zip(inputs, strides, strict=True)
            ]
            result, target = self.apply(k, *values), output + at * step
            if step == 1:
                target.store(result)
            else:
                for lane in range(lanes):
                    (target + lane * step).store(result.lane(lane))

    def describe(self) -> str:
        return self.formula.name


def _load(pointer: Pointer, stride: int, lanes: int) -> Value:
    if stride == 0:
        return pointer.load().splat(lanes)
    return pointer.load(lanes) if stride == 1 else concat([(pointer + lane * stride).load(1) for lane in range(lanes)])


@dataclass(frozen=True)
class TransposingMap(_Mapping):
    """One input, contiguous along the last axis but one, while the output is contiguous along the last."""

    def unit(self, k: Emitter, inputs: list[Pointer], output: Pointer) -> None:
        (source,), input_step, output_step = inputs, self.inputs[0].strides[-1], self.output.strides[-2]
        columns, rows = (
            min(self.piece[0], k.isa.vector_bytes),
            min(self.piece[1], SEGMENT_BYTES // output.element.bytes),
        )
        if input_step == columns == self.shape[-2] <= 4:
            self._deal(k, source, output)
            return
        for column in cover(k.f, self.piece[0], columns):
            for row in cover(k.f, self.piece[1], rows):
                start, target = source + (row * input_step + column), output + (column * output_step + row)
                block = [self.apply(k, (start + index * input_step).load(columns)) for index in range(rows)]
                if output_step == rows <= 4:  # a few planes become one run of pixels
                    target.store(concat(block).shuffle(r * columns + c for c in range(columns) for r in range(rows)))
                    continue
                for index, vector in enumerate(_transposed(block)):
                    (target + index * output_step).store(vector)

    def _deal(self, k: Emitter, source: Pointer, output: Pointer) -> None:
        """One run of pixels becomes a few planes."""
        planes, lanes = self.piece[0], min(self.piece[1], SEGMENT_BYTES)
        for at in cover(k.f, self.piece[1], lanes):
            pixels = (source + at * planes).load(lanes * planes)
            for plane in range(planes):
                values = self.apply(k, pixels.shuffle(range(plane, pixels.lanes, planes)))
                (output + at + plane * self.output.strides[-2]).store(values)

    def describe(self) -> str:
        return f"transposing {self.formula.name}"


def _transposed(block: list[Value]) -> list[Value]:
    """The columns of a block that is at most a segment high, by rounds of interleaving."""
    rows, columns, side = len(block), block[0].lanes, SEGMENT_BYTES // block[0].element.bytes
    vectors = [block[index % rows].widened(ceil_div(columns, side) * side) for index in range(side)]
    for _ in range(side.bit_length() - 1):
        vectors = [half for a, b in zip(vectors, vectors[side // 2 :], strict=False) for half in interleave(a, b)]
    return [vectors[column % side].part(column - column % side, rows) for column in range(columns)]
