"""A tile in matrix registers. Each takes a strip: up to 16 pixels whose inputs are evenly spaced."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.amx import LANES, MOST_ROWS, REGISTERS, ROW_BYTES, MatrixRegisters, configuration
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I8, I32, Index, Pointer
from qconv.kernels.base import ceil_div, cover_starts
from qconv.kernels.tile import Tile

_SUMS = 4
"""The first registers hold the sums. Those for the inputs follow, and then those for the weights."""


@dataclass(frozen=True)
class StripTile(Tile):
    depth: int = field(kw_only=True)
    """The inputs of each pixel that one step takes."""
    run_steps: int = field(kw_only=True)

    @classmethod
    def of(cls, group_vectors: int, run_length: int) -> Self:
        """Two strips by two vectors need the fewest loads. The steps of a run are of one depth."""
        vectors, steps = min(group_vectors, 2), ceil_div(run_length, ROW_BYTES)
        depth = ceil_div(run_length, steps * I32.bytes) * I32.bytes
        return cls(_SUMS // vectors * MOST_ROWS, vectors, I8, depth=depth, run_steps=steps)

    @property
    def strips(self) -> int:
        return self.pixels // MOST_ROWS

    @property
    def step_bytes(self) -> int:
        return self.depth * self.vectors * LANES

    def shapes(self, strip_pixels: int) -> Array:
        inputs, weights = (strip_pixels, self.depth), (self.depth // I32.bytes, ROW_BYTES)
        operands = [inputs] * (REGISTERS - _SUMS - self.vectors) + [weights] * self.vectors
        return configuration([(strip_pixels, ROW_BYTES)] * _SUMS + operands)

    def clear(self, registers: MatrixRegisters) -> None:
        for sums in range(_SUMS):
            registers.zero(sums)

    def multiply(self, registers: MatrixRegisters, strips: Sequence[Pointer], spacing: Index, weights: Pointer) -> None:
        """One step. The loads come first, which is quicker when another thread shares the core."""
        first_weights = REGISTERS - self.vectors
        for vector in range(self.vectors):
            registers.load(first_weights + vector, weights + vector * ROW_BYTES, self.vectors * ROW_BYTES)
        for first in range(0, self.strips, 2):
            pair = {strip: _SUMS + strip % (first_weights - _SUMS) for strip in (first, first + 1)}
            for strip, inputs in pair.items():
                registers.load(inputs, strips[strip], spacing)
            for strip, inputs in pair.items():
                for vector in range(self.vectors):
                    sums = strip * self.vectors + vector
                    registers.multiply_add(sums, inputs, first_weights + vector, strips[strip].element)

    def store(self, registers: MatrixRegisters, target: Pointer) -> None:
        """As each pixel's vectors in turn, with `MOST_ROWS` places for each strip."""
        for sums in range(_SUMS):
            strip, vector = divmod(sums, self.vectors)
            registers.store(
                sums, target + (strip * MOST_ROWS * self.vectors + vector) * LANES, self.vectors * ROW_BYTES
            )

    def pack(self, isa: Isa, dot: Dot, weights: Array) -> Array:
        gap = self.run_steps * self.depth - weights.shape[-1]
        return super().pack(isa, dot, np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, gap)]) if gap else weights)


class StripLayout(NamedTuple):
    """A band's pixels as lines of evenly spaced positions, which strips cover."""

    lines: int
    length: int
    row_positions: int
    """From one row of the band to the next. The positions between two rows give sums that nothing reads."""

    @classmethod
    def of(cls, rows: int, width: int, row_step: int, spacing: int) -> Self:
        """Each row is a line, or else the whole band is one, if that takes fewer strips."""
        by_rows = cls(rows, width, width)
        if not spacing or row_step % spacing or row_step // spacing < width:
            return by_rows
        as_one = cls(1, (rows - 1) * (row_step // spacing) + width, row_step // spacing)
        return min(by_rows, as_one, key=lambda layout: layout.strips)

    @property
    def strips(self) -> int:
        return self.lines * ceil_div(self.length, MOST_ROWS)

    @property
    def strip_pixels(self) -> int:
        return ceil_div(self.length, self.strips // self.lines)

    def starts(self, row_step: int, spacing: int) -> Array:
        """Where each strip's inputs start. The last of a line overlaps, so that none reads past its end."""
        return (np.arange(self.lines)[:, None] * row_step + self._first_positions * spacing).ravel()

    def places(self, rows: int, width: int) -> Array:
        """For each pixel of the band, its place among the strips, each of which has `MOST_ROWS`."""
        line, position = np.divmod(np.arange(rows)[:, None] * self.row_positions + np.arange(width), self.length)
        strip, firsts = position // self.strip_pixels, self._first_positions
        return ((line * len(firsts) + strip) * MOST_ROWS + position - firsts[strip]).ravel()

    @property
    def _first_positions(self) -> Array:
        return cover_starts(self.length, self.strip_pixels)
