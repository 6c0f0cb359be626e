"""3 x 3 convolution by Winograd's minimal filtering, exactly, in integers.

F(2 x 2) takes 2.25 times fewer multiplies and F(4 x 4) four times fewer. Their filter transforms have fractions, so
they are scaled up to integers, and the result is `gain` times the sum, modulo 2**32. The odd part of the gain has an
inverse modulo 2**32 and a shift removes the rest, so the sum is exact if it fits in the bits that remain.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I16, I32, U8, Index, Pointer, minimum
from qconv.kernels.band import Band, Image
from qconv.kernels.base import Emitter, Kernel, aligned, ceil_div, cover
from qconv.kernels.epilogue import Epilogue
from qconv.kernels.tile import Tile, zero_sums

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
class Winograd(Kernel):
    band: Band
    """Its rows are a multiple of `side`."""
    output: Image
    residual: Image | None
    side: int
    tile: Tile
    block_channels: int
    blocks_per_task: int
    epilogue: Epilogue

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

            def pixels(name: str, image: Image | None, y: Index = y) -> list[Pointer]:
                if image is None:
                    return []
                start = image.at(k.buffer(name, image.element), *corner) + (y * image.strides[2] + channel)
                return [start + x * image.strides[3] for x in range(self.side)]

            sums = [value for pixel in zip(*by_vector, strict=True) for value in pixel]
            outputs, residuals = pixels("output", self.output), pixels("residual", self.residual)
            self.epilogue.store(k, sums, position, self.block_channels, outputs, residuals)

    def describe(self) -> str:
        shape = f"{self.tile.pixels}x{self.block_channels}"
        return f"winograd F({self.side}x{self.side}) {shape}{self.epilogue.describe()}"
