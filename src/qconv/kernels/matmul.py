"""The product of two computed matrices. A task packs one block of the right one's columns, and runs some rows by it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I16, I32, Index, Pointer, Value, concat, element_of, minimum
from qconv.graph.ops.matmul import MatMul
from qconv.graph.tensor import Shape
from qconv.kernels.base import Constants, Emitter, Resize, ceil_div, cover_starts, dot_product, resized_axes
from qconv.kernels.epilogue import Epilogue, Stripe
from qconv.kernels.family import KernelFamily, Request, Resources, Step
from qconv.kernels.operands import Access
from qconv.kernels.program import Recipe
from qconv.kernels.tile import DotKind, Tile, block_ends, dot_of, sum_in_blocks, zero_sums
from qconv.kernels.tiling import task_count
from qconv.kernels.views import View


@dataclass(frozen=True, eq=False)
class Multiplying(Request):
    op: MatMul
    matrices: dict[str, View]
    """"left", "right", "output" and the recipe's operands, with the same leading axes and contiguous rows."""
    recipe: Recipe

    @property
    def views(self) -> dict[str, View]:
        return self.matrices

    @property
    def depth(self) -> int:
        return self.matrices["left"].shape[-1]


@dataclass(frozen=True)
class MatrixProduct(KernelFamily):
    shape: Shape
    """Of the output."""
    depth: int
    matrices: tuple[Access, ...]
    """As in `Multiplying`."""
    dot: DotKind
    blocks: int
    """Of a float sum. 0 for integers."""
    tile: Tile
    rows_per_task: int
    epilogue: Epilogue

    @classmethod
    def offers(cls, request: Multiplying, resources: Resources) -> Iterator[Step]:
        op, isa, element = request.op, resources.isa, element_of(request.matrices["left"].dtype)
        *batch, rows, columns = shape = request.matrices["output"].shape
        kind: DotKind = "fused" if op.order and op.order.fused else "unfused"
        if element == I16:
            kind = "clipped-words" if op.clips_pairs else "words"
        dot, depth = dot_of(isa, kind, element), request.depth
        steps, blocks = ceil_div(depth, dot.depth), len(op.order.blocks(depth)) if op.order else 0
        matrices = tuple(Access(name, element_of(view.dtype), view.strides) for name, view in request.matrices.items())
        epilogue = Epilogue.of(request.recipe, dict(list(request.matrices.items())[3:]))
        for vectors in range(1, min(max(columns // isa.lanes, 1), 4) + 1):
            pixels = max(min((isa.registers - 1 - dot.spare_registers) // vectors - 1, 8, rows), 1)
            stripes = math.prod(batch) * ceil_div(columns, vectors * isa.lanes)
            tile = steps * (pixels * vectors * dot.cost + pixels + vectors) + pixels * vectors * (
                epilogue.program.cost + 2
            )
            work = stripes * (ceil_div(rows, pixels) * (tile + 20) + 4 * steps * vectors)
            per_task = ceil_div(ceil_div(rows, pixels), ceil_div(task_count(work, resources.threads), stripes)) * pixels
            kernel = cls(shape, depth, matrices, kind, blocks, Tile(pixels, vectors, element), per_task, epilogue)
            scratch = steps * kernel.tile.step_size(isa, dot) * element.bytes
            yield Step(kernel, request, stripes * ceil_div(rows, per_task), work, scratch)

    def pack(self, request: Multiplying, isa: Isa) -> Constants:
        columns, width = self.shape[-1], self.tile.vectors * isa.lanes
        lanes = np.minimum(cover_starts(columns, width)[:, None] + np.arange(width), columns - 1).ravel()
        bias = np.array([request.recipe.sum_offset], np.int32)
        return request.recipe.pack(isa, lanes, columns) | {"bias": bias}

    def tables(self, request: Multiplying) -> Constants:
        return block_ends(request.op.order.blocks(self.depth) if request.op.order else [])

    def resized(self, resize: Resize) -> Self:
        shape, (depth,) = resized_axes(self.shape, resize), resized_axes([self.depth], resize)
        matrices = tuple(access.resized(resize) for access in self.matrices)
        return replace(self, shape=shape, depth=depth, matrices=matrices, rows_per_task=resize(self.rows_per_task))

    def emit(self, k: Emitter) -> None:
        (*batch, rows, columns), (left, right, *_), width = self.shape, self.matrices, self.tile.vectors * k.isa.lanes
        _, *sample, block, chunk = k.task(*batch, ceil_div(columns, width), ceil_div(rows, self.rows_per_task))
        stripe = Stripe(block * width, int(min(width, columns)), self.tile.vectors)
        column, dot = minimum(block * width, columns - stripe.channels), dot_of(k.isa, self.dot, left.element)
        packed = self._pack_block(k, dot, _at(k, right, [*sample, 0, column]), stripe.channels)
        first = chunk * self.rows_per_task
        for row in k.f.range(first, minimum(first + self.rows_per_task, rows), self.tile.pixels):
            row = minimum(row, rows - self.tile.pixels)
            starts = {
                x.buffer: _at(k, x, [*sample, row, 0 if x is left else column]) for x in self.matrices if x is not right
            }
            locate = partial(self._locate, starts)
            inputs = [locate("left", pixel) for pixel in range(self.tile.pixels)]
            self.epilogue.store(k, stripe, locate, self._sums(k, dot, inputs, packed))

    def _locate(self, starts: dict[str, Pointer], name: str, pixel: Index) -> Pointer:
        return starts[name] + pixel * next(x.strides[-2] for x in self.matrices if x.buffer == name)

    def _pack_block(self, k: Emitter, dot: Dot, source: Pointer, columns: int) -> Pointer:
        packed, width, stride = (
            k.buffer("scratch", dot.weight),
            self.tile.vectors * k.isa.lanes,
            self.matrices[1].strides[-2],
        )

        def pack_step(first: Index, count: int) -> None:
            rows = [(source + (first + row) * stride).load(columns).widened(width) for row in range(count)]
            joined = concat(rows + [rows[0].like(0)] * (dot.depth - count))
            (packed + first * width).store(
                joined.shuffle(row * width + at for at in range(width) for row in range(dot.depth))
            )

        whole = self.depth - self.depth % dot.depth
        for first in k.f.range(0, whole, dot.depth):
            pack_step(first, dot.depth)
        if whole < self.depth:
            pack_step(whole, int(self.depth - whole))
        return packed

    def _sums(self, k: Emitter, dot: Dot, inputs: list[Pointer], packed: Pointer) -> list[Value]:
        size, count = self.tile.step_size(k.isa, dot), self.tile.pixels * self.tile.vectors

        def add_term(state: list[Any], term: Index) -> None:
            values = (dot.broadcast(row + term, k.isa.lanes) for row in inputs)
            self.tile.step(k, dot, state, values, packed + term * size)

        if self.blocks:
            return sum_in_blocks(k, zero_sums(k, count, dot.input), self.blocks, add_term)
        start = k.constant("bias").load().to(I32 if dot.input == I16 else dot.input).splat(k.isa.lanes)
        state, steps = [*[start] * count, packed], self.depth // dot.depth
        self.tile.run(k, dot, state, inputs, packed, steps)
        if self.depth % dot.depth:  # the packed weights have zeros beside the last row
            last = ((row + steps * dot.depth).load().splat(dot.depth * k.isa.lanes) for row in inputs)
            self.tile.step(k, dot, state, last, packed + steps * size)
        return state[:-1]  # type: ignore[return-value]

    def describe(self) -> str:
        return f"matrix product {self.dot} {self.tile.pixels}x{self.tile.vectors}"


def _at(k: Emitter, access: Access, corner: list[Index]) -> Pointer:
    return k.buffer(access.buffer, access.element) + dot_product(corner, access.strides)
