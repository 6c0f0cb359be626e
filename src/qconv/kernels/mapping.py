"""Kernels that apply a formula element by element, between views with any strides."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from qconv.codegen.isa import Isa
from qconv.codegen.isa.generic import SEGMENT_BYTES, interleave
from qconv.codegen.vector import Index, Pointer, Value, concat, minimum
from qconv.forking import cached_property
from qconv.kernels.base import Constants, Emitter, Resize, always_divides, ceil_div, cover
from qconv.kernels.evaluation import Evaluation
from qconv.kernels.family import KernelFamily, Request, Resources, Step
from qconv.kernels.operands import Access, Grid, Line, Operand, Walk, best_width, vectors_for, walking_cost
from qconv.kernels.program import Program, Recipe
from qconv.kernels.views import View

_UNIT_ELEMENTS = 2048
_LONGEST_SIDE = 128


@dataclass(frozen=True, eq=False)
class Mapping(Request):
    recipe: Recipe
    inputs: tuple[Operand, ...]
    """With the output's axes."""
    output: View

    @cached_property
    def walk(self) -> Walk:
        """In the order of the output's memory, with the output last."""
        order, operands = self.output.order, (*self.inputs, Operand.of(self.output))
        return Walk.of(self.output.transposed(order).shape, [operand.transposed(order) for operand in operands])

    @property
    def views(self) -> dict[str, View]:
        return self.walk.views

    @property
    def may_refuse(self) -> bool:
        return self.recipe.program.may_refuse


@dataclass(frozen=True)
class _Mapper(KernelFamily):
    grid: Grid
    inputs: tuple[Access, ...]
    output: Access
    program: Program
    width: int
    """How many elements the formula takes at once."""

    def pack(self, request: Mapping, isa: Isa) -> Constants:
        return request.recipe.pack(isa)

    def resized(self, resize: Resize) -> Self:
        *inputs, output = (access.resized(resize) for access in (*self.inputs, self.output))
        return replace(self, grid=self.grid.resized(resize), inputs=tuple(inputs), output=output)

    def _results(self, k: Emitter, lines: list[Line], at: Index) -> Value:
        inputs = [line.load(at, self.width) for line in lines]
        return Evaluation(k, self.program, inputs, vectors_for(k.isa, self.width)).result(range(self.width))


@dataclass(frozen=True)
class Straight(_Mapper):
    """Runs along the last axis, where the output's stride is smallest."""

    @classmethod
    def offers(cls, request: Mapping, resources: Resources) -> Iterator[Step]:
        (shape, accesses, _), program, isa = request.walk, request.recipe.program, resources.isa
        if len(shape) == 1:
            shape, accesses = (1, *shape), tuple(_with_axes(access, (None, 0)) for access in accesses)
        cost = program.cost + walking_cost(isa, accesses, -1)
        regular = all(access.is_regular(-1) for access in accesses)
        width = best_width(resources, shape[-1], program.cost) if regular else min(shape[-1], isa.lanes)
        run = min(shape[-1], _UNIT_ELEMENTS)
        work = math.prod(shape[:-1]) * (
            4 * len(accesses) + ceil_div(shape[-1], width) * (vectors_for(isa, width) * cost + 3)
        )
        grid = Grid.of(shape, (min(shape[-2], _UNIT_ELEMENTS // run), run), work, resources.threads)
        yield Step(cls(grid, accesses[:-1], accesses[-1], program, width), request, grid.tasks, work)

    def resized(self, resize: Resize) -> Self:
        kernel = super().resized(resize)
        if self.grid.shape[-1] > self.width:
            return kernel
        shape, piece = ((*numbers[:-1], self.width) for numbers in (kernel.grid.shape, kernel.grid.piece))
        return replace(kernel, grid=replace(kernel.grid, shape=shape, piece=piece))  # the width fixes the length anyway

    def emit(self, k: Emitter) -> None:
        length = self.grid.shape[-1]
        for corner in self.grid.corners(k):
            for row in k.f.range(corner[-2], self.grid.end(corner, -2)):
                *lines, output = (Line(k, access, [*corner[:-2], row, 0], -1) for access in (*self.inputs, self.output))
                for at in k.f.range(corner[-1], self.grid.end(corner, -1), self.width):
                    at = at if always_divides(self.width, length) else minimum(at, length - self.width)
                    output.store(at, self._results(k, lines, at))

    def describe(self) -> str:
        return "map"


@dataclass(frozen=True)
class Transposing(_Mapper):
    """The inputs are contiguous along the last axis but one, and the output along the last."""

    @classmethod
    def offers(cls, request: Mapping, resources: Resources) -> Iterator[Step]:
        (shape, accesses, _), program, isa = request.walk, request.recipe.program, resources.isa
        inputs, last = accesses[:-1], len(shape) - 1
        if accesses[-1].strides[-1] != 1 or all(access.is_regular(-1) for access in inputs) or not program.is_light:
            return
        if any(access.gathers_along(-1) for access in inputs):  # a block's rows must be evenly spaced
            return
        for across in range(last):
            if all(access.is_regular(across) for access in inputs) and any(access.strides[across] for access in inputs):
                order = (*range(across), *range(across + 1, last), across, last)
                sizes, moved = tuple(shape[axis] for axis in order), [_with_axes(access, order) for access in accesses]
                work = math.prod(shape) / isa.lanes * (program.cost + 8) + 20
                grid = Grid.of(sizes, tuple(map(_even_piece, sizes[-2:])), work, resources.threads)
                width = min(grid.piece[0], isa.vector_bytes if moved[-1].element.bytes < 4 else isa.lanes)
                yield Step(cls(grid, tuple(moved[:-1]), moved[-1], program, width), request, grid.tasks, work)
                return

    def emit(self, k: Emitter) -> None:
        element, (columns, height) = self.output.element, self.grid.piece
        rows = int(min(height, SEGMENT_BYTES // element.bytes if element.bytes < 4 else k.isa.lanes))
        step = self.output.strides[-2]
        for corner in self.grid.corners(k, overlapping=True):
            output = Line(k, self.output, corner, -1).start
            if len(self.inputs) == 1 and 4 >= self.width == self.inputs[0].strides[-1] == self.grid.shape[-2]:
                self._deal(k, Line(k, self.inputs[0], corner, -1).start, output)
                continue
            for column in cover(k.f, columns, self.width):
                for row in cover(k.f, height, rows):
                    block = self._block(k, [*corner[:-2], corner[-2] + column, corner[-1] + row], rows)
                    target = output + (column * step + row)
                    if 4 >= rows == step:  # a few planes become one run of pixels
                        target.store(
                            concat(block).shuffle(r * self.width + c for c in range(self.width) for r in range(rows))
                        )
                        continue
                    side = SEGMENT_BYTES // element.bytes
                    strips = [_transposed(block[first : first + side]) for first in range(0, rows, side)]
                    for index, pieces in enumerate(zip(*strips, strict=True)):
                        (target + index * step).store(concat(pieces))

    def _block(self, k: Emitter, corner: list[Index], rows: int) -> list[Value]:
        """The results for `width` columns of each row."""
        lines = [Line(k, access, corner, -2) for access in self.inputs]
        steps, vectors = [access.strides[-1] for access in self.inputs], vectors_for(k.isa, self.width)
        inputs = (
            [line.load(0, self.width, row * step) for line, step in zip(lines, steps, strict=True)]
            for row in range(rows)
        )
        return [Evaluation(k, self.program, values, vectors).result(range(self.width)) for values in inputs]

    def _deal(self, k: Emitter, source: Pointer, output: Pointer) -> None:
        """One run of pixels becomes a few planes."""
        planes, length = self.width, self.grid.piece[1]
        lanes = int(min(length, SEGMENT_BYTES))
        vectors = vectors_for(k.isa, lanes)
        for at in cover(k.f, length, lanes):
            pixels = (source + at * planes).load(lanes * planes)
            for plane in range(planes):
                values = pixels.shuffle(range(plane, pixels.lanes, planes)).widened(vectors * k.isa.lanes)
                result = Evaluation(k, self.program, [[values]], vectors).result(range(lanes))
                (output + at + plane * self.output.strides[-2]).store(result)

    def describe(self) -> str:
        return "transposing map"


def _with_axes(access: Access, order: tuple[int | None, ...]) -> Access:
    """With its axes in this order. None is a new one."""
    strides = tuple(0 if axis is None else access.strides[axis] for axis in order)
    return access._replace(strides=strides, indices=tuple((_with_axes(x, order), step) for x, step in access.indices))


def _even_piece(size: int) -> int:
    """A piece of whole cache lines that divides `size` with little overlap."""
    return size if size < 8 * _LONGEST_SIDE else ceil_div(size, ceil_div(size, _LONGEST_SIDE) * 64) * 64


def _transposed(block: list[Value]) -> list[Value]:
    """The columns of a block that is at most a segment high, by rounds of interleaving."""
    rows, columns, side = len(block), block[0].lanes, SEGMENT_BYTES // block[0].element.bytes
    vectors = [block[index % rows].widened(ceil_div(columns, side) * side) for index in range(side)]
    for _ in range(side.bit_length() - 1):
        vectors = [half for a, b in zip(vectors, vectors[side // 2 :], strict=False) for half in interleave(a, b)]
    return [vectors[column % side].part(column - column % side, rows) for column in range(columns)]
