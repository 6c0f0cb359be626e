"""Dense and grouped convolution of any geometry. A task is one band of rows by some blocks of output channels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I64, U8, Index, Pointer, Value, concat, minimum
from qconv.kernels.band import Band, Image
from qconv.kernels.base import Constants, Emitter, Kernel, ceil_div, cover
from qconv.kernels.epilogue import Epilogue
from qconv.kernels.tile import UNROLL, DotKind, Tile, dot_of


@dataclass(frozen=True)
class Dense(Kernel):
    band: Band
    output: Image
    residual: Image | None
    groups: int
    passes: tuple[DotKind, ...]
    """The reduction runs once for each, with weights of its own."""
    runs: tuple[int, ...]
    """Where each stretch of the reduction starts in the band, relative to the window."""
    run_length: int
    """0 if the reduction is gathered one input at a time, `runs` giving each one's place."""
    tile: Tile
    block_channels: int
    blocks_per_task: int
    epilogue: Epilogue

    @property
    def blocks_per_group(self) -> int:
        return ceil_div(self.output.channels // self.groups, self.block_channels)

    @property
    def tasks_per_band(self) -> int:
        return ceil_div(self.groups * self.blocks_per_group, self.blocks_per_task)

    @property
    def tasks(self) -> int:
        """For each sample."""
        return self.output.size[0] * self.band.count * self.tasks_per_band

    def emit(self, k: Emitter) -> None:
        f, band = k.f, self.band
        sample, plane, band_index, chunk = k.task(self.output.size[0], band.count, self.tasks_per_band)
        first_row, rows = band.rows_of(band_index)
        staged = band.stage(k, sample, plane, first_row, rows)
        origin, pixels = (sample, plane, first_row), rows * self.output.size[2]
        whole_blocks, leftover = divmod(self.output.channels // self.groups, self.block_channels)
        first_block = chunk * self.blocks_per_task
        for block in f.range(first_block, minimum(first_block + self.blocks_per_task, self._blocks)):
            if whole_blocks and leftover:
                is_whole = f.scalar(block % self.blocks_per_group) < whole_blocks
                for condition, channels in ((is_whole, self.block_channels), (is_whole ^ 1, leftover)):
                    with f.when(condition):
                        self._block(k, staged, origin, pixels, block, channels)
            else:
                self._block(k, staged, origin, pixels, block, leftover or self.block_channels)

    def _block(
        self, k: Emitter, staged: Pointer, origin: tuple[Index, ...], pixels: Index, block: Index, channels: int
    ) -> None:
        group = block // self.blocks_per_group if self.groups > 1 else 0
        channel = group * (self.output.channels // self.groups)
        channel += (block - group * self.blocks_per_group) * self.block_channels
        staged += group * (self.band.source.channels // self.groups)
        output = self.output.at(k.buffer("output", self.output.element), *origin) + channel
        dots = [dot_of(k.isa, kind) for kind in self.passes]
        pass_size = self._steps(dots[0]) * self.tile.step_size(k.isa, dots[0])
        weights = k.constant("weights") + block * (len(dots) * pass_size)
        position, vectors = block * self.block_channels, ceil_div(channels, k.isa.lanes)

        upcoming = [(weights + len(dots) * pass_size).view(U8)]
        for first in cover(k.f, pixels, self.tile.pixels, upcoming):
            inputs = self._pixels(k, "input", staged, first)
            sums = self.epilogue.bias(k, position, vectors) * self.tile.pixels
            for index, dot in enumerate(dots):
                state: list[Any] = [*dot.rearranged(sums, vectors), *upcoming]
                self.reduce(k, dot, state, inputs, weights + index * pass_size, block)
                sums, upcoming[:] = dot.rearranged(state[:-1], vectors), state[-1:]
            residuals = []
            if self.residual:
                residual = self.residual.at(k.buffer("residual", self.residual.element), *origin) + channel
                residuals = self._pixels(k, "residual", residual, first)
            self.epilogue.store(k, sums, position, channels, self._pixels(k, "output", output, first), residuals)

    def reduce(
        self, k: Emitter, dot: Dot, state: list[Any], inputs: list[Pointer], weights: Pointer, block: Index
    ) -> None:
        """Add all of a block's products to the tile in `state`."""
        size, runs = self.tile.step_size(k.isa, dot), k.constant("runs")
        if not self.run_length:
            for step in k.f.range(0, self._steps(dot), 1, state):
                places = [(runs + step * dot.depth + at).load() for at in range(dot.depth)]
                gathered = (concat([(pixel + place).load(1) for place in places]) for pixel in inputs)
                self.tile.step(
                    k, dot, state, (x.widened(dot.depth * k.isa.lanes) for x in gathered), weights + step * size
                )
            return
        steps = ceil_div(self.run_length, dot.depth)
        unrolled = len(self.runs) == 1 or self._steps(dot) <= 4 * UNROLL
        for run in range(len(self.runs)) if unrolled else k.f.range(0, len(self.runs), 1, state):
            start = self.run_start(k, run)
            self.tile.run(k, dot, state, [pixel + start for pixel in inputs], weights + run * (steps * size), steps)

    def run_start(self, k: Emitter, run: Index) -> Index:
        return self.runs[run] if isinstance(run, int) else (k.constant("runs") + run).load()

    def _pixels(self, k: Emitter, name: str, base: Pointer, first: Index) -> list[Pointer]:
        """Pointers to the pixels of a tile, which may straddle rows."""
        if (step := self._even_step(name)) is not None:
            start = base + first * step
            return [start + pixel * step for pixel in range(self.tile.pixels)]
        offsets = k.constant(f"{name}_pixels") + first
        places: list[Value] = [(offsets + pixel).load().to(I64) for pixel in range(self.tile.pixels)]
        return [base + place for place in places]

    @property
    def _blocks(self) -> int:
        return self.groups * self.blocks_per_group

    @property
    def _pixel_steps(self) -> dict[str, tuple[int, ...]]:
        steps = {"input": self.band.output_steps, "output": self.output.strides[2:]}
        return steps | ({"residual": self.residual.strides[2:]} if self.residual else {})

    def _even_step(self, name: str) -> int | None:
        """The distance between a band's pixels, if it is the same from row to row as along a row."""
        (row, column), width = self._pixel_steps[name], self.output.size[2]
        return row if width == 1 else column if row == width * column or self.band.rows == 1 else None

    def _steps(self, dot: Dot) -> int:
        if not self.run_length:
            return ceil_div(len(self.runs), dot.depth)
        return len(self.runs) * ceil_div(self.run_length, dot.depth)

    def tables(self) -> Constants:
        grid = np.indices((self.band.rows, self.output.size[2])).reshape(2, -1)
        uneven = {name: steps for name, steps in self._pixel_steps.items() if self._even_step(name) is None}
        runs = np.pad(np.array(self.runs, np.int64), (0, UNROLL))
        return {"runs": runs} | {f"{name}_pixels": np.dot(steps, grid) for name, steps in uneven.items()}

    def describe(self) -> str:
        family = "dense" if self.groups == 1 else "grouped"
        return f"{family} {self.passes[0]} {self.tile.pixels}x{self.block_channels}{self.epilogue.describe()}"
