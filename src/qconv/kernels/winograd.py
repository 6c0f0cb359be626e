"""3 x 3 convolution by Winograd's minimal filtering, exactly, in integers.

F(2 x 2) takes 2.25 times fewer multiplies and F(4 x 4) four times fewer. Their filter transforms have fractions, so
they are scaled up to integers, and the result is `gain` times the sum, modulo 2**32. The odd part of the gain has an
inverse modulo 2**32 and a shift removes the rest, so the sum is exact if it fits in the bits that remain.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I8, I16, I32, U8, Index, Pointer, minimum
from qconv.kernels.band import Band, Image
from qconv.kernels.base import Constants, Emitter, ceil_div, cover, cover_starts
from qconv.kernels.convolution import Convolution, along_row
from qconv.kernels.dense import tile_for
from qconv.kernels.epilogue import Epilogue, Stripe
from qconv.kernels.family import KernelFamily, Resources, Step
from qconv.kernels.tile import Tile, zero_sums
from qconv.kernels.tiling import CACHE_BYTES, Workload, best_tiling
from qconv.memory import aligned

_LARGEST_INPUT = 128  # inputs are staged as int8

Transform: TypeAlias = Callable[[Sequence[Any]], list[Any]]


@dataclass(frozen=True)
class Algorithm:
    """The three transforms along one axis."""

    filter: Transform
    input: Transform
    output: Transform
    odd_gain: int
    gain_bits: int
    largest_weight: int
    """Beyond this, a transformed filter may not fit 16 bits."""

    @property
    def largest_sum(self) -> int:
        return 2 ** (31 - self.gain_bits) - 1


def _filter_4(g: Sequence[Any]) -> list[Any]:
    ends, weighted = g[0] + g[2], g[0] + 4 * g[2]
    return [6 * g[0], -4 * (ends + g[1]), -4 * (ends - g[1]), weighted + 2 * g[1], weighted - 2 * g[1], 6 * g[2]]


def _input_4(d: Sequence[Any]) -> list[Any]:
    even, odd = d[4] - (d[2] << 2), d[3] - (d[1] << 2)
    near_even, near_odd = d[4] - d[2], d[3] - d[1]
    twice = near_odd + near_odd
    first, last = ((d[0] - d[2]) << 2) + near_even, d[5] - d[3] - (near_odd << 2)
    return [first, even + odd, even - odd, near_even + twice, near_even - twice, last]


def _output_4(m: Sequence[Any]) -> list[Any]:
    sum_1, gap_1, sum_2, gap_2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    twice = gap_2 + gap_2
    return [m[0] + sum_1 + sum_2, gap_1 + twice, sum_1 + (sum_2 << 2), gap_1 + ((twice + m[5]) << 2)]


ALGORITHMS = {
    2: Algorithm(
        lambda g: [2 * g[0], g[0] + g[1] + g[2], g[0] - g[1] + g[2], 2 * g[2]],
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
        odd_gain=1,
        gain_bits=2,
        largest_weight=32767 // 9,
    ),
    4: Algorithm(_filter_4, _input_4, _output_4, odd_gain=9, gain_bits=6, largest_weight=32767 // 144),
}
"""By the side of the square of outputs that one patch of input gives."""


def transform_square(transform: Transform, square: Sequence[Sequence[Any]]) -> list[Any]:
    """Transform rows, then columns. The result lists the transformed square column by column."""
    return [value for column in zip(*map(transform, square), strict=True) for value in transform(column)]


@dataclass(frozen=True)
class Winograd(KernelFamily):
    band: Band
    """Its rows are a multiple of `side`."""
    images: tuple[tuple[str, Image], ...]
    """The output, and then the epilogue's operands."""
    side: int
    tile: Tile
    block_channels: int
    blocks_per_task: int
    epilogue: Epilogue

    @classmethod
    def offers(cls, request: Convolution, resources: Resources) -> Iterator[Step]:
        op, source, output = request.op, request.image("input"), request.image("output")
        if op.window.kernel != (1, 3, 3) or set(op.window.strides + op.window.dilations) != {1} or op.groups > 1:
            return
        if op.order or op.wide or op.clipped_pairs or source.element.bits != 8 or output.size[0] > 1:
            return
        if (
            resources.isa.byte_dot and request.weights_fit_bytes
        ):  # twice the products to an instruction, and no transforms
            return
        for side, algorithm in ALGORITHMS.items():
            exact = max(map(abs, request.weight_range)) <= algorithm.largest_weight
            exact = exact and request.weight_magnitudes.max() * _LARGEST_INPUT <= algorithm.largest_sum
            step = cls._offer(request, side, resources) if exact and min(output.size[1:]) >= side else None
            if step and step.scratch_bytes <= resources.scratch_bytes:
                yield step

    @classmethod
    def _offer(cls, request: Convolution, side: int, resources: Resources) -> Step | None:
        isa, threads, scratch_budget = resources
        output, dot, inputs = request.image("output"), isa.word_dot, request.op.input_channels
        points, across, depth = (side + 2) ** 2, ceil_div(output.size[2], side), ceil_div(inputs, 16) * 16
        workload = Workload(
            images=request.samples,
            rows=ceil_div(output.size[1], side),
            row_pixels=across,
            groups=1,
            group_vectors=ceil_div(output.channels, isa.lanes),
            steps=points * (depth // dot.depth + 2),
            row_bytes=across * points * (2 * depth + 8 * isa.lanes),
            row_cost=across * points * depth * (4 + side) * 2 / isa.vector_bytes,
            halo_cost=0,
            weight_bytes=2 * points * depth * output.channels,
            finish_cost=points * (2 + side) + side**2 * 10,
            dot_cost=dot.cost,
            registers=isa.registers - 1 - dot.spare_registers,
            has_narrow_last_block=False,
            band_bytes=min(scratch_budget * 2 // 3, CACHE_BYTES),  # the rest holds the input itself
        )
        tiling = best_tiling(workload, threads)
        if not tiling or (width := tiling.vectors * isa.lanes) > output.channels:
            return None
        band = request.band(tiling.rows * side, I8, flips_sign=request.image("input").element == U8)
        tile = tile_for(tiling, I16, tiling.rows * across, dot, isa, workload.weight_bytes)
        kernel = cls(band, request.outer_images, side, tile, width, tiling.blocks_per_task, request.epilogue)
        added_bytes = workload.weight_bytes - request.op.weights.size
        tasks = request.samples * band.count * kernel.tasks_per_band
        return Step(kernel, request, tasks, tiling.work, kernel.scratch_bytes, added_bytes)

    def pack(self, request: Convolution, isa: Isa) -> Constants:
        centered, width = request.centered_weights(), self.block_channels
        channels = (cover_starts(self.output.channels, width)[:, None] + np.arange(width)).ravel()
        taps = np.zeros((3, 3, len(channels), self.depth), centered.dtype)
        taps[..., : centered.shape[-1]] = centered[channels, 0].transpose(1, 2, 0, 3)
        blocks = self.tile.pack(isa, isa.word_dot, taps.reshape(3, 3, -1, width, self.depth))
        weights = np.stack(transform_square(ALGORITHMS[self.side].filter, list(blocks)), axis=1)
        return request.constants(isa, self.band, channels) | {"weights": weights}

    @property
    def output(self) -> Image:
        return self.images[0][1]

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2

    @property
    def depth(self) -> int:
        """The input channels, rounded up to whole vectors of words on any instruction set."""
        return ceil_div(self.band.source.channels, 16) * 16

    @property
    def tasks_per_band(self) -> int:
        return ceil_div(ceil_div(self.output.channels, self.block_channels), self.blocks_per_task)

    @property
    def _across(self) -> int:
        return ceil_div(self.output.size[2], self.side)

    @property
    def _patches(self) -> int:
        return self.band.rows // self.side * self._across

    @property
    def _point_stride(self) -> int:
        """In the transformed inputs. An odd number of cache lines spreads the points over the cache's sets."""
        return (ceil_div(self._patches * self.depth, 32) | 1) * 32

    @property
    def _product_stride(self) -> int:
        return (self._patches | 1) * self.block_channels

    @property
    def scratch_bytes(self) -> int:
        return aligned(self.band.nbytes) + self.points * (2 * self._point_stride + 4 * self._product_stride)

    def emit(self, k: Emitter) -> None:
        k.f.hides_counters = True
        f, height, dot = k.f, self.output.size[1], k.isa.word_dot
        sample, band_index, chunk = k.task(self.band.count, self.tasks_per_band)
        first_row = minimum(band_index * self.band.rows, height - self.side)
        rows = minimum(height - first_row, self.band.rows)
        patches = (rows + (self.side - 1)) // self.side * self._across
        staged = self.band.stage(k, sample, 0, first_row, rows)
        transformed = (staged.view(U8) + aligned(self.band.nbytes)).view(I16)
        products = (transformed + self.points * self._point_stride).view(I32)

        for patch in f.range(0, patches):
            self._transform_input(k, staged, transformed + patch * self.depth, *self._corner(patch, rows))
        first_block, blocks = chunk * self.blocks_per_task, ceil_div(self.output.channels, self.block_channels)
        for block in f.range(first_block, minimum(first_block + self.blocks_per_task, blocks)):
            self._multiply(k, dot, transformed, products, patches, block)
            for patch in f.range(0, patches):
                row, column = self._corner(patch, rows)
                corner = (sample, 0, first_row + row, column)
                self._transform_output(k, products + patch * self.block_channels, corner, block)

    def _corner(self, patch: Index, rows: Index) -> tuple[Index, Index]:
        """A patch's first output within the band. At the far edges it overlaps its neighbour."""
        row, column = patch // self._across * self.side, patch % self._across * self.side
        return minimum(row, rows - self.side), minimum(column, self.output.size[2] - self.side)

    def _transform_input(self, k: Emitter, staged: Pointer, target: Pointer, row: Index, column: Index) -> None:
        (down, right), span = self.band.output_steps, range(self.side + 2)
        words = min(k.isa.vector_bytes // 2, 16)
        patch = staged + (row * down + column * right)
        for channel in k.f.range(0, self.depth, words):
            source, points = patch + channel, target + channel
            square = [[(source + (y * down + x * right)).load(words).to(I16) for x in span] for y in span]
            for point, value in enumerate(transform_square(ALGORITHMS[self.side].input, square)):
                (points + point * self._point_stride).store(value)

    def _multiply(
        self, k: Emitter, dot: Dot, transformed: Pointer, products: Pointer, patches: Index, block: Index
    ) -> None:
        tile, size = self.tile, self.depth * self.block_channels
        for point in k.f.range(0, self.points):
            weights = k.constant("weights") + (block * self.points + point) * size
            upcoming = [(weights + size).view(U8)]
            for first in cover(k.f, patches, tile.pixels, upcoming):
                inputs = transformed + (point * self._point_stride + first * self.depth)
                state: list[Any] = [*zero_sums(k, tile.pixels * tile.vectors), *upcoming]
                pixels = [inputs + pixel * self.depth for pixel in range(tile.pixels)]
                tile.run(k, dot, state, pixels, weights, self.depth // dot.depth)
                upcoming[:] = state[-1:]
                target = products + (point * self._product_stride + first * self.block_channels)
                for vector, sums in enumerate(state[:-1]):
                    (target + vector * k.isa.lanes).store(sums)

    def _transform_output(self, k: Emitter, products: Pointer, corner: tuple[Index, ...], block: Index) -> None:
        algorithm, span, lanes, stride = ALGORITHMS[self.side], self.side + 2, k.isa.lanes, self._product_stride
        for column in k.f.range(0, span):
            for vector in range(self.tile.vectors):
                points = products + column * (span * stride) + vector * lanes
                for at, value in enumerate(
                    algorithm.output([(points + at * stride).load(lanes) for at in range(span)])
                ):
                    (points + at * stride).store(value)

        position = block * self.block_channels
        channel = minimum(position, self.output.channels - self.block_channels)
        for y in k.f.range(0, self.side):
            points, by_vector = products + y * stride, []
            for vector, bias in enumerate(self.epilogue.bias(k, position, self.tile.vectors)):
                scaled = algorithm.output(
                    [(points + x * span * stride + vector * lanes).load(lanes) for x in range(span)]
                )
                by_vector.append(
                    [(v * pow(algorithm.odd_gain, -1, 2**32) >> algorithm.gain_bits) + bias for v in scaled]
                )
            locate = along_row(k, self.images, (*corner[:2], corner[2] + y, corner[3]), 3)(channel)
            sums = [value for pixel in zip(*by_vector, strict=True) for value in pixel]
            self.epilogue.store(k, Stripe(position, self.block_channels, self.tile.vectors), locate, sums)

    def describe(self) -> str:
        shape = f"{self.tile.pixels}x{self.block_channels}"
        return f"winograd F({self.side}x{self.side}) {shape}"
