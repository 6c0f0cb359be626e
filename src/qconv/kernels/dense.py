"""Dense and grouped convolution of any geometry. A task is one band of rows by some blocks of output channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I8, I64, U8, Element, Index, Pointer, Value, concat, minimum
from qconv.kernels.band import Band, Image, NamedImages, resized_images
from qconv.kernels.base import Constants, Emitter, Resize, ceil_div, cover, resized_axes
from qconv.kernels.convolution import Convolution
from qconv.kernels.epilogue import Epilogue, Locate, Stripe
from qconv.kernels.family import KernelFamily, Resources, Step
from qconv.kernels.tile import DotKind, Tile, dot_of
from qconv.kernels.tiling import CACHE_BYTES, Tiling, Workload, best_tiling

_DEEPEST_CLIPPING_DOT = 4  # a gathered reduction reads this many places at a time, past the last one too


@dataclass(frozen=True)
class Dense(KernelFamily):
    band: Band
    images: NamedImages
    """The output, and then the epilogue's operands."""
    groups: int
    passes: tuple[DotKind, ...]
    """The reduction runs once for each, with weights of its own."""
    runs: tuple[int, ...]
    """Where each stretch of the reduction starts in the band, relative to the window."""
    run_length: int
    """0 if the reduction is gathered one input at a time, `runs` giving each one's place."""
    tile: Tile
    crosses_rows: bool
    """Whether a tile may run on into the next row. Tables then say where its pixels are."""
    block_channels: int
    blocks_per_task: int
    epilogue: Epilogue
    panel_blocks: int = field(default=1, kw_only=True)
    """How many blocks share what `prepared` makes of a tile's inputs."""

    @classmethod
    def offers(cls, request: Convolution, resources: Resources) -> Iterator[Step]:
        op, output, isa = request.op, request.image("output"), resources.isa
        if op.order or request.is_depthwise:
            return
        groups = op.groups // _groups_to_merge(request, isa)
        for passes in _pass_choices(request, isa):
            dot = dot_of(isa, passes[0])
            flips_sign, stored = (
                dot.input.bits == 8 and dot.input != request.image("input").element,
                _stored_type(request, dot),
            )
            row = request.band(1, dot.input, flips_sign)
            steps = len(passes) * _steps(*reduction_runs(request, row, groups), dot)
            workload = replace(
                workload_of(request, isa, row, dot, groups, steps), weight_bytes=op.weights.size * stored.bytes
            )
            if tiling := best_tiling(workload, resources):
                break
        else:
            return
        band = request.band(tiling.rows, dot.input, flips_sign)
        runs, run_length = reduction_runs(request, band, groups)
        kernel = cls(
            band=band,
            images=request.outer_images,
            groups=groups,
            passes=passes,
            runs=runs,
            run_length=run_length,
            tile=tile_for(tiling, stored, tiling.rows * output.size[2], dot, isa, workload.weight_bytes),
            block_channels=tiling.vectors * isa.lanes,
            crosses_rows=tiling.crosses_rows,
            blocks_per_task=tiling.blocks_per_task,
            epilogue=request.epilogue,
        )
        yield Step(kernel, request, request.samples * kernel.tasks, tiling.work, band.nbytes)

    def pack(self, request: Convolution, isa: Isa) -> Constants:
        op, width, dot = request.op, self.block_channels, dot_of(isa, self.passes[0])
        per_group, packed = op.output_channels // self.groups, []
        lanes = block_lanes(per_group, self.groups, width)
        for weights in _pass_weights(request, self.passes):
            rows = _merged(weights, op.groups, op.groups // self.groups)
            rows = rows.swapaxes(1, 2) if op.clipped_pairs == "tap-fastest" else rows
            rows = rows.reshape(op.output_channels, len(self.runs) if self.run_length else 1, -1)
            rows = rows if per_group % width == 0 else rows[lanes]
            packed.append(self.tile.pack(isa, dot, rows.reshape(-1, width, *rows.shape[1:]).swapaxes(1, 2)))
        weights = packed[0] if len(packed) == 1 else np.stack(packed, axis=1)
        return request.constants(isa, self.band, lanes) | {"weights": weights}

    def resized(self, resize: Resize) -> Self:
        return replace(
            self,
            band=self.band.resized(resize),
            images=resized_images(self.images, resize),
            runs=resized_axes(self.runs, resize),
            tile=self.tile.resized(resize),
            blocks_per_task=resize(self.blocks_per_task),
        )

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return self.tile.pixels, self.tile.vectors, self.crosses_rows

    @property
    def output(self) -> Image:
        return self.images[0][1]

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
        starts = {name: x.at(k.buffer(name, x.element), sample, plane, first_row) for name, x in self.images}
        panels, per_task = (ceil_div(count, self.panel_blocks) for count in (self._blocks, self.blocks_per_task))
        for panel in f.range(chunk * per_task, minimum(chunk * per_task + per_task, panels)):
            first_block, whole = panel * self.panel_blocks, self.panel_blocks
            upcoming = [self._weights(k, first_block + whole).view(U8)] if self.tile.prefetch_bytes else [staged]
            blocks = minimum(self._blocks - first_block, whole) if self._blocks % whole else whole
            for locate in self._tiles(k, starts | {"input": staged}, rows, upcoming):
                inputs = self.prepared(k, [locate("input", pixel) for pixel in range(self.tile.pixels)], panel)
                for block in f.range(0, blocks, 1, upcoming):
                    self._block(k, inputs, locate, first_block + block, upcoming)

    def prepared(self, k: Emitter, inputs: list[Pointer], panel: Index) -> list[Pointer]:
        """Where each pixel's inputs are, as the blocks of this panel want them."""
        return inputs

    def _block(self, k: Emitter, inputs: list[Pointer], locate: Locate, block: Index, upcoming: list[Pointer]) -> None:
        group = block // self.blocks_per_group if self.groups > 1 else 0
        within, images = block - group * self.blocks_per_group, dict(self.images)
        channel = group * (self.output.channels // self.groups) + within * self.block_channels
        inputs = [pixel + group * (self.band.source.channels // self.groups) for pixel in inputs]

        def locate_block(name: str, pixel: Index) -> Pointer:
            return locate(name, pixel) + channel * images[name].channel_stride

        def tile(channels: int) -> None:
            stripe = Stripe(block * self.block_channels, channels, ceil_div(channels, k.isa.lanes))
            self.epilogue.store(k, stripe, locate_block, self.sums(k, inputs, block, stripe.vectors, upcoming))

        whole_blocks, leftover = divmod(self.output.channels // self.groups, self.block_channels)
        if not (whole_blocks and leftover):
            tile(leftover or self.block_channels)
            return
        is_whole = k.f.scalar(within) < whole_blocks
        for condition, channels in ((is_whole, self.block_channels), (is_whole ^ 1, leftover)):
            with k.f.when(condition, upcoming):
                tile(channels)

    def sums(
        self, k: Emitter, inputs: list[Pointer], block: Index, vectors: int, upcoming: list[Pointer]
    ) -> list[Value]:
        """One tile. `upcoming` holds the pointer to prefetch from, and gets the next one."""
        sums = self.epilogue.bias(k, block * self.block_channels, vectors) * self.tile.pixels
        for index, dot in enumerate(dot_of(k.isa, kind) for kind in self.passes):
            state: list[Any] = [*dot.rearranged(sums, vectors), *upcoming]
            self.reduce(k, dot, state, inputs, self._weights(k, block, index), block)
            sums, upcoming[:] = dot.rearranged(state[:-1], vectors), state[-1:]
        return sums

    def _weights(self, k: Emitter, block: Index, pass_index: int = 0) -> Pointer:
        dot = dot_of(k.isa, self.passes[0])
        size = _steps(self.runs, self.run_length, dot) * self.tile.step_size(k.isa, dot)
        return k.constant("weights") + block * (len(self.passes) * size) + pass_index * size

    def reduce(
        self, k: Emitter, dot: Dot, state: list[Any], inputs: list[Pointer], weights: Pointer, block: Index
    ) -> None:
        """Add all of a block's products to the tile in `state`."""
        size, runs = self.tile.step_size(k.isa, dot), k.buffer("runs", I64)
        if not self.run_length:
            for step in k.f.range(0, _steps(self.runs, self.run_length, dot), 1, state):
                places = [(runs + step * dot.depth + at).load() for at in range(dot.depth)]
                gathered = (concat([(pixel + place).load(1) for place in places]) for pixel in inputs)
                self.tile.step(
                    k, dot, state, (x.widened(dot.depth * k.isa.lanes) for x in gathered), weights + step * size
                )
            return
        steps = ceil_div(self.run_length, dot.depth)
        unrolled = len(self.runs) == 1 or _steps(self.runs, self.run_length, dot) <= 4 * dot.unroll
        for run in range(len(self.runs)) if unrolled else k.f.range(0, len(self.runs), 1, state):
            start = self.run_start(k, run)
            self.tile.run(k, dot, state, [pixel + start for pixel in inputs], weights + run * (steps * size), steps)

    def run_start(self, k: Emitter, run: Index) -> Index:
        return self.runs[run] if isinstance(run, int) else (k.buffer("runs", I64) + run).load()

    def _tiles(self, k: Emitter, starts: dict[str, Pointer], rows: Index, carry: list[Any]) -> Iterator[Locate]:
        """A loop over the tiles of a band, which gives the way to find each one's pixels."""
        width, steps = self.output.size[2], self._pixel_steps

        def locate(row: Index, first: Index, name: str, pixel: Index) -> Pointer:
            if (step := self._even_step(name)) is None:
                return starts[name] + (k.buffer(f"{name}_pixels", I64) + first + pixel).load()
            return starts[name] + (row * steps[name][0] + first * step) + pixel * step

        for row in [0] if self.crosses_rows else k.f.range(0, rows, 1, carry):
            for first in cover(k.f, rows * width if self.crosses_rows else width, self.tile.pixels, carry):
                yield partial(locate, row, first)

    @property
    def _blocks(self) -> int:
        return self.groups * self.blocks_per_group

    @property
    def _pixel_steps(self) -> dict[str, tuple[int, ...]]:
        return {"input": self.band.output_steps} | {name: image.strides[2:] for name, image in self.images}

    def _even_step(self, name: str) -> int | None:
        """The distance between a tile's pixels, if it is always the same."""
        (row, column), width = self._pixel_steps[name], self.output.size[2]
        if not self.crosses_rows:
            return column
        return row if width == 1 else column if row == width * column else None

    def tables(self, request: Convolution) -> Constants:
        uneven = {name: steps for name, steps in self._pixel_steps.items() if self._even_step(name) is None}
        grid = np.indices((self.band.rows, self.output.size[2]) if uneven else (0, 0)).reshape(2, -1)
        runs = np.pad(np.array(self.runs, np.int64), (0, _DEEPEST_CLIPPING_DOT))
        return {"runs": runs} | {f"{name}_pixels": np.dot(steps, grid) for name, steps in uneven.items()}

    def describe(self) -> str:
        family = "dense" if self.groups == 1 else "grouped"
        return f"{family} {self.passes[0]} {self.tile.pixels}x{self.block_channels}"


def _steps(runs: tuple[int, ...], run_length: int, dot: Dot) -> int:
    return len(runs) * ceil_div(run_length, dot.depth) if run_length else ceil_div(len(runs), dot.depth)


def block_lanes(per_group: int, groups: int, width: int) -> Array:
    """The output channel in each lane of each block. A group's last block is filled up with its last channel."""
    within = np.minimum(np.arange(ceil_div(per_group, width) * width), per_group - 1)
    return (within + np.arange(groups)[:, None] * per_group).ravel()


def tile_for(tiling: Tiling, stored: Element, pixels: int, dot: Dot, isa: Isa, weight_bytes: int) -> Tile:
    """Weights that come from afar are prefetched, a block ahead, spread over the tiles of a band."""
    round_bytes = dot.unroll * tiling.vectors * isa.lanes * dot.depth * stored.bytes
    share = ceil_div(round_bytes, ceil_div(pixels, tiling.pixels))
    return Tile(tiling.pixels, tiling.vectors, stored, share if weight_bytes > CACHE_BYTES // 8 else 0)


def _pass_choices(conv: Convolution, isa: Isa) -> list[tuple[DotKind, ...]]:
    """From the fastest. The last can be tiled whatever the layer."""
    op, element = conv.op, conv.image("input").element
    if op.wide:
        return [("long",)]
    if op.clipped_pairs:
        # Raw weights clip, so their zero points take a pass of their own.
        if op.weight_zero_points.any():
            return [("clipped-words", "pairs")]
        return [
            ("clipped-bytes",)
            if isa.clipping_dot and element == U8 and op.weights.dtype == np.int8
            else ("clipped-words",)
        ]
    if isa.byte_dot and element.bits == 8 and conv.weights_fit_bytes:
        return [("matrix",), ("bytes",)]
    return [("words",)]


def _pass_weights(conv: Convolution, passes: tuple[DotKind, ...]) -> list[Array]:
    if len(passes) == 1:
        return [conv.centered_weights()]
    raw = conv.op.weights.astype(np.int16)
    return [raw, conv.centered_weights() - raw]


def _stored_type(conv: Convolution, dot: Dot) -> Element:
    """Widening in the loop costs a little, and halves the memory that a large layer or a single row must stream."""
    large = conv.op.weights.size * 2 > CACHE_BYTES or math.prod(conv.image("output").size) == 1
    return I8 if large and conv.weights_fit_bytes and not conv.op.clipped_pairs else dot.weight


def _groups_to_merge(conv: Convolution, isa: Isa) -> int:
    """Narrow groups share a vector, with zeros for the weights between them."""
    op = conv.op
    outputs, inputs = op.output_channels // op.groups, op.weights.shape[-1]
    if op.clipped_pairs and (inputs % 2 or op.clipped_pairs == "tap-fastest"):
        return 1  # the zeros would change which products pair up
    depth = (isa.byte_dot or isa.word_dot).depth

    def cost(count: int) -> float:
        return ceil_div(count * outputs, isa.lanes) * (op.window.taps * ceil_div(count * inputs, depth) + 4) / count

    return min((count for count in range(1, isa.lanes + 1) if op.groups % count == 0), key=cost)


def _merged(weights: Array, groups: int, count: int) -> Array:
    """[output channel, tap, input channel within the merged group]."""
    channels, depth = len(weights), weights.shape[-1]
    rows = weights.reshape(channels, -1, depth)
    if count == 1:
        return rows
    spread = np.zeros((*rows.shape[:2], count, depth), rows.dtype)
    spread[np.arange(channels), :, np.arange(channels) * groups // channels % count] = rows
    return spread.reshape(channels, -1, count * depth)


def reduction_runs(conv: Convolution, band: Band, groups: int) -> tuple[tuple[int, ...], int]:
    """The longest equal stretches in which the reduction's inputs lie together, as `Dense` wants them."""
    return _runs_in(band, conv.op.input_channels // groups, conv.op.clipped_pairs)


@lru_cache(maxsize=64)  # each family asks, for each of a model's repeated blocks
def _runs_in(band: Band, depth: int, clipped_pairs: str | None) -> tuple[tuple[int, ...], int]:
    places = band.tap_offsets().reshape(-1, 1) + np.arange(depth)
    places = (places.T if clipped_pairs == "tap-fastest" else places).ravel()
    for length in (depth * math.prod(band.window.kernel[axis:]) for axis in range(4)):
        splits_pairs = clipped_pairs and length % 2 and length < places.size
        if (np.diff(places.reshape(-1, length)) == 1).all() and not splits_pairs:
            return tuple(places[::length].tolist()), length
    return tuple(places.tolist()), 0


def workload_of(conv: Convolution, isa: Isa, row: Band, dot: Dot, groups: int, steps: int) -> Workload:
    op, output = conv.op, conv.image("output")
    staged_row = row.row_stride * row.element.bytes * row.window.kernel[0]
    staged_row_cost = 3 * staged_row / isa.vector_bytes + 10
    return Workload(
        images=conv.samples * output.size[0],
        rows=output.size[1],
        row_pixels=output.size[2],
        groups=groups,
        group_vectors=ceil_div(output.channels // groups, isa.lanes),
        steps=steps,
        row_bytes=staged_row * row.window.strides[1]
        + output.size[2]
        * sum(
            view.shape[4] * view.dtype.itemsize
            for name, view in conv.images.items()
            if name != "input" and any(view.strides[1:4])
        ),
        row_cost=staged_row_cost * row.window.strides[1],
        halo_cost=staged_row_cost * max(row.window.spans[1] - row.window.strides[1], 0),
        weight_bytes=op.weights.size,
        finish_cost=max(conv.recipe.program.cost * (not conv.recipe.program.is_light), 8),
        dot_cost=dot.cost,
        registers=isa.registers - 1 - dot.spare_registers,
        vector_bytes=steps * dot.depth * dot.weight.bytes * isa.lanes,
        crossing_cost=None if output.size[2] == 1 else 2 + 2 * math.prod(row.window.kernel[: 2 + (groups > 1)]),
        pixel_multiple=dot.pixels_at_once,
    )
