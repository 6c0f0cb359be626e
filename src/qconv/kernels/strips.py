"""Dense and grouped convolution in matrix registers.

A tile's sums go through memory to the vector registers. Each turn of the main loop multiplies one tile and, between its
steps, finishes the tile before it. So the matrix unit and the vector unit work at the same time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from qconv.codegen.isa import Isa
from qconv.codegen.isa.amx import MatrixRegisters, matrix_registers
from qconv.codegen.vector import I32, I64, Index, Pointer, Value, minimum
from qconv.kernels.base import Constants, Emitter, ceil_div
from qconv.kernels.convolution import Convolution
from qconv.kernels.dense import Dense
from qconv.kernels.dense_choices import groups_to_merge, pass_choices, reduction_runs, workload_of
from qconv.kernels.family import Resources, Step
from qconv.kernels.narrowing import GROUP
from qconv.kernels.strip_tile import StripLayout, StripTile
from qconv.kernels.tile import dot_of
from qconv.kernels.tiling import Workload, band_heights, elapsed, streaming_cost, with_first_read
from qconv.memory import aligned

_BAND_BYTES = 1_200_000  # every core with matrix registers has 2 MB of second-level cache
_PANEL_BYTES = 32_000
_STEP_COST = 450  # half as much again as on an idle core: another thread on the core slows the loads greatly
_TILE_COST = 900  # mostly of storing its sums
_TASK_COST = 1_000  # of setting the registers' shapes


class _Division(NamedTuple):
    """Of a layer into tasks."""

    elapsed: float
    work: float
    rows: int
    blocks_per_task: int
    tiles: int
    """In a band."""


class _Waiting(NamedTuple):
    """A tile whose sums are in memory."""

    block: Value
    first_pixel: Value
    end_pixel: Value
    sums: Pointer


@dataclass(frozen=True)
class Strips(Dense):
    tile: StripTile
    reads_in_place: bool = field(default=False, kw_only=True)
    """Whether the band needs no copy."""

    @classmethod
    def offers(cls, request: Convolution, resources: Resources) -> Iterator[Step]:
        op, isa = request.op, resources.isa
        if not isa.has_matrix_registers or op.order or request.is_depthwise:
            return
        if ("matrix",) not in pass_choices(request, isa):
            return
        row = cls._for_rows(request, isa, 1)
        dot = dot_of(isa, "matrix")
        workload = workload_of(request, isa, row.band, dot, row.groups, row._steps, row.sums_windows)
        needs_copy = op.window.taps > 1 or row.band.is_padded or row.sums_windows or row.run_length % row.tile.depth
        for in_place in [False] if needs_copy else [False, True]:
            if resources.tile not in ((), (in_place,)):
                continue
            best = min(replace(row, reads_in_place=in_place)._divisions(workload, resources.threads))
            kernel = cls._for_rows(request, isa, best.rows)
            # The next panel's weights are prefetched, spread over the tiles of this one.
            share = ceil_div(kernel.tile.step_bytes, best.tiles) if workload.weight_bytes > _PANEL_BYTES else 0
            tile = replace(kernel.tile, prefetch_bytes=share)
            kernel = replace(kernel, tile=tile, blocks_per_task=best.blocks_per_task, reads_in_place=in_place)
            yield Step(kernel, request, request.samples * kernel.tasks, best.work, kernel.scratch_bytes)

    @classmethod
    def _for_rows(cls, request: Convolution, isa: Isa, rows: int) -> Self:
        groups, source = request.op.groups // groups_to_merge(request, isa), request.image("input").element
        element = source if request.weights_fit_bytes else dot_of(isa, "bytes").input
        band = request.band(rows, element, flips_sign=element != source)
        runs, run_length = reduction_runs(request, band, groups)
        tile = StripTile.of(ceil_div(request.op.output_channels // groups, isa.lanes), run_length)
        return cls(
            band=band,
            images=request.outer_images,
            groups=groups,
            passes=("matrix",),
            runs=runs,
            run_length=run_length,
            tile=tile,
            crosses_rows=True,
            block_channels=tile.vectors * isa.lanes,
            blocks_per_task=1,
            epilogue=request.epilogue,
            panel_blocks=max(_PANEL_BYTES // (len(runs) * tile.run_steps * tile.step_bytes), 1),
            sums_windows=not request.weights_fit_bytes,
        )

    def _divisions(self, p: Workload, threads: int) -> Iterator[_Division]:
        blocks, input_steps = self.block_count, self._input_steps
        for rows in band_heights(p.rows, p.row_bytes, threads, _BAND_BYTES):
            strips = StripLayout.of(rows, p.row_pixels, *input_steps).strips
            bands, tiles = p.images * ceil_div(p.rows, rows), ceil_div(strips, self.tile.strips)
            multiplying = tiles * blocks * (p.steps * _STEP_COST + _TILE_COST)
            finishing = rows * p.row_pixels * p.groups * p.group_vectors * p.finish_cost
            starting = _TASK_COST + (0 if self.reads_in_place else rows * p.row_cost + p.halo_cost)
            for per_task in {ceil_div(blocks, chunks) for chunks in (1, threads, 2 * threads)}:
                chunks = ceil_div(blocks, per_task)
                band = multiplying + finishing + chunks * starting + streaming_cost(p.weight_bytes)
                work = with_first_read(bands * band, p.weight_bytes)
                yield _Division(elapsed(work, bands * chunks, threads), work, rows, per_task, tiles)

    @property
    def _steps(self) -> int:
        return len(self.runs) * self.tile.run_steps

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return (self.reads_in_place,)

    @property
    def scratch_bytes(self) -> int:
        """The last step may reach past the end of a run."""
        return 0 if self.reads_in_place else super().scratch_bytes + aligned(-self.run_length % self.tile.depth)

    @property
    def _input_steps(self) -> tuple[int, int]:
        """To the next output row, and to the next pixel of a strip."""
        window, source = self.band.window, self.band.source
        row, column = self.band.output_steps
        if self.reads_in_place:
            row, column = window.strides[1] * source.strides[2], window.strides[2] * source.strides[3]
        return row, row if self.output.size[2] == 1 else column

    @property
    def _pixel_steps(self) -> dict[str, tuple[int, ...]]:
        """The input is found by strip, so its pixels need no table."""
        return {name: steps for name, steps in super()._pixel_steps.items() if name != "input"}

    def tables(self, request: Convolution) -> Constants:
        """Where each strip and each step starts in the input, and where each pixel's sums wait."""
        tile, layout = self.tile, StripLayout.of(self.band.rows, self.output.size[2], *self._input_steps)
        tiles, places = ceil_div(layout.strips, tile.strips), layout.places(self.band.rows, self.output.size[2])
        strips = np.minimum(np.arange(tiles * tile.strips), layout.strips - 1)
        return super().tables(request) | {
            "shapes": tile.shapes(layout.strip_pixels),
            "steps": np.add.outer(self.runs, np.arange(tile.run_steps) * tile.depth).ravel(),
            "tiles": np.array([tiles]),
            "strips": layout.starts(*self._input_steps)[strips],
            "first_pixels": np.searchsorted(places, np.arange(tiles + 1) * tile.pixels),
            "places": places % tile.pixels * self.block_channels,
        }

    def emit(self, k: Emitter) -> None:
        f, band, tile = k.f, self.band, self.tile
        sample, plane, band_index, chunk = k.task(self.output.size[0], band.count, self.tasks_per_band)
        # The last band overlaps the one before it, so that one set of tables serves all.
        corner = (sample, plane, minimum(band_index * band.rows, self.output.size[1] - band.rows))
        source = band.in_place(k, *corner) if self.reads_in_place else band.stage(k, *corner, band.rows)
        starts = self.starts(k, source, corner, band.rows)

        first_block, tiles = chunk * self.blocks_per_task, k.buffer("tiles", I64).load()
        blocks, steps = minimum(self.block_count - first_block, self.blocks_per_task), self._steps
        turns, size = tiles * blocks, tile.pixels * self.block_channels
        share = GROUP * ceil_div(tile.pixels, GROUP * (steps + 1))
        registers = matrix_registers(f, k.buffer("shapes", I64))
        two_tiles = f.stack_array(2 * size * I32.bytes // I64.bytes).view(I32)
        nothing = _Waiting(f.scalar(0), f.scalar(0), f.scalar(0), two_tiles)
        state: list[Any] = [*nothing, self._weights(k, first_block + self.panel_blocks)]
        # The first turn has nothing to finish, and an extra last one has nothing to multiply.
        for turn in f.range(0, turns + 1, 1, state):
            waiting, upcoming, multiplies = _Waiting(*state[:-1]), state[-1:], turns > turn
            index, block = self._in_panels(minimum(turns - 1, turn), tiles, blocks)
            block, sums = first_block + block, two_tiles + turn % 2 * size
            offsets, inputs = k.buffer("strips", I64) + index * tile.strips, source + self.group_offset(block)
            strips, weights = [inputs + (offsets + at).load() for at in range(tile.strips)], self._weights(k, block)
            tile.clear(registers)
            for step in map(f.scalar, f.range(0, steps + 1, 1, upcoming)):
                with f.when(multiplies & (step < steps), upcoming):
                    self._step(k, registers, strips, weights, step, upcoming)
                with f.when(multiplies & step.equals(steps)):
                    tile.store(registers, sums)
                first = waiting.first_pixel + step * share
                with f.when(first < waiting.end_pixel):
                    self._finish(k, starts, waiting, first, minimum(first + share, waiting.end_pixel))
            edges = k.buffer("first_pixels", I64) + index
            state[:] = [*_Waiting(block, edges.load(), (edges + 1).load(), sums), *upcoming]
        registers.restore()

    def _step(
        self,
        k: Emitter,
        registers: MatrixRegisters,
        strips: list[Pointer],
        weights: Pointer,
        step: Value,
        upcoming: list[Pointer],
    ) -> None:
        tile, offset = self.tile, (k.buffer("steps", I64) + step).load()
        tile.multiply(registers, [x + offset for x in strips], self._input_steps[1], weights + step * tile.step_bytes)
        for line in k.f.range(0, tile.prefetch_bytes, 64):
            (upcoming[0] + line).prefetch()
        upcoming[0] += tile.prefetch_bytes

    def _in_panels(self, turn: Value, tiles: Value, blocks: Index) -> tuple[Value, Value]:
        """A turn's tile and block. All tiles go through one panel of blocks while its weights are in the cache."""
        first = turn // (tiles * self.panel_blocks) * self.panel_blocks
        within, width = turn - first * tiles, minimum(blocks - first, self.panel_blocks)
        return within // width, first + within % width

    def _weights(self, k: Emitter, block: Index, pass_index: int = 0) -> Pointer:
        return k.constant("weights") + block * (self._steps * self.tile.step_bytes)

    def _finish(self, k: Emitter, starts: dict[str, Pointer], waiting: _Waiting, first: Value, end: Value) -> None:
        """The epilogue for some of a tile's pixels."""
        places, last, lanes = k.buffer("places", I64), end - 1, k.isa.lanes

        def locate(pixels: list[Index], name: str, at: Any) -> Pointer:
            return self.locate(k, starts, 0, 0, name, pixels[at])

        for stripe, channel in self.stripes(k, waiting.block):
            bias, together = self.epilogue.bias(k, stripe.position, stripe.vectors), GROUP // stripe.vectors
            for start in k.f.range(first, end, together):
                pixels = [start, *(minimum(last, start + at) for at in range(1, together))]
                rows = [waiting.sums + (places + pixel).load() for pixel in pixels]
                sums = [(row + at * lanes).load(lanes) + each for row in rows for at, each in enumerate(bias)]
                self.finish(k, stripe, channel, partial(locate, pixels), sums)

    def describe(self) -> str:
        family = "dense" if self.groups == 1 else "grouped"
        return f"{family} strips {self.tile.pixels}x{self.block_channels}"
