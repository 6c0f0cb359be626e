"""3 x 3 convolution by Winograd's method: transform patches of input, multiply point by point, transform back.

Transformed filters are eight times as large as the model's. Where they would not stay in the cache, the kernel makes
them as it goes: one column of points for one slab of input channels at a time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np

from qconv.codegen.isa import Isa
from qconv.codegen.vector import I8, I16, I32, U8, Element, Index, Pointer, Value, minimum
from qconv.kernels.band import Band, Image, NamedImages, resized_images
from qconv.kernels.base import Constants, Emitter, Resize, ceil_div
from qconv.kernels.convolution import Convolution, along_row
from qconv.kernels.dense_choices import tile_for
from qconv.kernels.epilogue import Epilogue, Stripe
from qconv.kernels.family import KernelFamily, Resources, Step
from qconv.kernels.tile import Tile, zero_sums
from qconv.kernels.tiling import CACHE_BYTES, Workload, best_tiling
from qconv.kernels.winograd_transforms import ALGORITHMS, transform_square
from qconv.memory import aligned

_LARGEST_INPUT = 128  # inputs are staged as int8
_MOST_FILTER_BYTES = 1_500_000  # beyond this, streaming transformed filters takes as long as making them
_SLAB_WORDS = 512  # of one point for one vector: two vectors' filters then stay in the first-level cache
_BAND_BYTES = CACHE_BYTES * 8 // 7  # a second band would stream or make all the filters again


@dataclass(frozen=True)
class Winograd(KernelFamily):
    band: Band
    """Its rows are a multiple of `side`."""
    images: NamedImages
    """The output, and then the epilogue's operands."""
    groups: int
    side: int
    tile: Tile
    """Its pixels are patches, and its stored type is that of the transformed filters."""
    taps: Element | None
    """The type of the packed filters, if the kernel transforms them."""
    slabs: int
    slab_channels: int
    """Of one group. A multiple of 8, for whole rounds of the tile's loop."""
    block_channels: int
    blocks_per_task: int
    epilogue: Epilogue

    @classmethod
    def offers(cls, request: Convolution, resources: Resources) -> Iterator[Step]:
        op, source, output = request.op, request.image("input"), request.image("output")
        if op.window.kernel != (1, 3, 3) or set(op.window.strides + op.window.dilations) != {1}:
            return
        if op.order or op.wide or op.clipped_pairs or source.element.bits != 8 or output.size[0] > 1:
            return
        for side, algorithm in ALGORITHMS.items():
            exact = max(map(abs, request.weight_range)) <= algorithm.largest_weight
            exact = exact and request.weight_magnitudes.max() * _LARGEST_INPUT <= algorithm.largest_sum
            step = cls._offer(request, side, resources) if exact and min(output.size[1:]) >= side else None
            if step and step.scratch_bytes <= resources.scratch_bytes:
                yield step

    @classmethod
    def _offer(cls, request: Convolution, side: int, resources: Resources) -> Step | None:
        op, isa, output = request.op, resources.isa, request.image("output")
        dot, words, inputs = isa.word_dot, isa.vector_bytes // 2, op.weights.shape[-1]
        points, across, outputs = (side + 2) ** 2, ceil_div(output.size[2], side), output.channels // op.groups
        filter_bytes = 2 * points * op.weights.size // 9
        taps = None if filter_bytes <= _MOST_FILTER_BYTES or op.groups > 1 else I8 if request.weights_fit_bytes else I16
        slabs = ceil_div(inputs, _SLAB_WORDS // isa.lanes) if taps else 1
        depth = slabs * (slab := ceil_div(inputs, 8 * slabs) * 8)
        workload = Workload(
            images=request.samples,
            rows=ceil_div(output.size[1], side),
            row_pixels=across,
            groups=op.groups,
            group_vectors=ceil_div(outputs, isa.lanes),
            steps=points * (depth // dot.depth + 2 * slabs),
            row_bytes=across * points * (2 * op.input_channels + 8 * isa.lanes),
            row_cost=across * points * ceil_div(op.input_channels, words) * (4 + side),
            halo_cost=0,
            band_cost=points * (1 + side) * depth * outputs / words if taps else 0,
            weight_bytes=op.weights.size * taps.bytes if taps else filter_bytes,
            vector_bytes=0 if taps else 2 * depth * isa.lanes,
            finish_cost=points * (2 + side) + side**2 * 10,
            dot_cost=dot.cost,
            registers=isa.registers - 1 - dot.spare_registers,
            most_vectors=min(2 if taps else 4, outputs // isa.lanes),
            pads_tiles=True,
            band_bytes=min(resources.scratch_bytes * 2 // 3, _BAND_BYTES),  # the rest holds the input itself
        )
        if not (tiling := best_tiling(workload, resources)):
            return None
        kernel = cls(
            band=request.band(tiling.rows * side, I8, flips_sign=request.image("input").element == U8),
            images=request.outer_images,
            groups=op.groups,
            side=side,
            tile=tile_for(tiling, I16, tiling.rows * across, dot, isa, 0 if taps else filter_bytes),
            taps=taps,
            slabs=slabs,
            slab_channels=slab,
            block_channels=tiling.vectors * isa.lanes,
            blocks_per_task=tiling.blocks_per_task,
            epilogue=request.epilogue,
        )
        tasks = request.samples * kernel.band.count * kernel.tasks_per_band
        return Step(kernel, request, tasks, tiling.work, kernel.scratch_bytes)

    def pack(self, request: Convolution, isa: Isa) -> Constants:
        centered, width, slabs, slab = request.centered_weights(), self.block_channels, self.slabs, self.slab_channels
        channels = np.add.outer([self._starts_of(block)[1] for block in range(self._blocks)], range(width)).ravel()
        taps = np.zeros((len(channels), 9, slabs * slab), centered.dtype)
        taps[..., : centered.shape[-1]] = centered[channels].reshape(len(channels), 9, -1)
        blocks = taps.reshape(-1, width, 9, slabs, slab).transpose(0, 3, 2, 1, 4)
        weights = replace(self.tile, stored=self.taps or I16).pack(isa, isa.word_dot, blocks)
        if not self.taps:
            algorithm, square = ALGORITHMS[self.side], [[weights[:, 0, 3 * y + x] for x in range(3)] for y in range(3)]
            weights = np.stack(list(transform_square(lambda g: algorithm.scaled(algorithm.filter(g)), square)), axis=1)
        return request.constants(isa, self.band, channels) | {"weights": weights}

    def resized(self, resize: Resize) -> Self:
        band, images, tile = self.band.resized(resize), resized_images(self.images, resize), self.tile.resized(resize)
        return replace(self, band=band, images=images, tile=tile, blocks_per_task=resize(self.blocks_per_task))

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return self.tile.pixels, self.tile.vectors, True

    @property
    def output(self) -> Image:
        return self.images[0][1]

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2

    @property
    def depth(self) -> int:
        """Of a patch's transformed inputs in one slab, rounded up to whole vectors of words."""
        return ceil_div(self.band.source.channels // self.groups * (self.groups - 1) + self.slab_channels, 16) * 16

    @property
    def tasks_per_band(self) -> int:
        return ceil_div(self._blocks, self.blocks_per_task)

    @property
    def _blocks(self) -> int:
        return self.groups * ceil_div(self.output.channels // self.groups, self.block_channels)

    def _starts_of(self, block: Any) -> tuple[Any, Any]:
        """A block's first input channel and first output channel. A group's last block overlaps the one before."""
        per_group, outputs = self._blocks // self.groups, self.output.channels // self.groups
        group = block // per_group if self.groups > 1 else 0
        within = minimum((block - group * per_group) * self.block_channels, outputs - self.block_channels)
        return group * (self.band.source.channels // self.groups), group * outputs + within

    @property
    def _across(self) -> int:
        return ceil_div(self.output.size[2], self.side)

    @property
    def _patches(self) -> int:
        """In a band, rounded up to whole tiles."""
        return ceil_div(self.band.rows // self.side * self._across, self.tile.pixels) * self.tile.pixels

    @property
    def _point_stride(self) -> int:
        """In the transformed inputs. An odd number of cache lines spreads the points over the cache's sets."""
        return (ceil_div(self._patches * self.depth, 32) | 1) * 32

    @property
    def _product_stride(self) -> int:
        """From one patch's products to the next one's."""
        return (self.points + 1) * self.block_channels

    @property
    def _filter_size(self) -> int:
        """Of one point, for one block and one slab."""
        return self.slab_channels * self.block_channels

    @property
    def _column_bytes(self) -> int:
        """Of the filters that the kernel makes at once."""
        return 2 * (self.side + 2) * self._filter_size if self.taps else 0

    @property
    def scratch_bytes(self) -> int:
        inputs, products = self.slabs * self.points * self._point_stride, self._patches * self._product_stride
        return aligned(self.band.nbytes) + self._column_bytes + 2 * inputs + 4 * products

    def emit(self, k: Emitter) -> None:
        k.f.hides_counters = True
        f, height, slabs, slab = k.f, self.output.size[1], self.slabs, self.slab_channels
        sample, band_index, chunk = k.task(self.band.count, self.tasks_per_band)
        first_row = minimum(band_index * self.band.rows, height - self.side)
        rows = minimum(height - first_row, self.band.rows)
        patches = (rows + (self.side - 1)) // self.side * self._across
        staged = self.band.stage(k, sample, 0, first_row, rows)
        filters = (staged.view(U8) + aligned(self.band.nbytes)).view(I16)
        transformed = filters + self._column_bytes // 2
        products = (transformed + slabs * self.points * self._point_stride).view(I32)

        for patch in f.range(0, patches):
            for index in f.range(0, slabs):
                target = transformed + (index * (self.points * self._point_stride) + patch * self.depth)
                self._transform_input(k, staged + index * slab, target, *self._corner(patch, rows))
        first_block = chunk * self.blocks_per_task
        for block in f.range(first_block, minimum(first_block + self.blocks_per_task, self._blocks)):
            first_input, channel = self._starts_of(block)
            for index, point, weights, upcoming in self._filters(k, filters, products, block):
                inputs = transformed + first_input + (index * self.points + point) * self._point_stride
                self._multiply(k, inputs, weights, products + point * self.block_channels, patches, upcoming)
            for patch in f.range(0, patches):
                row, column = self._corner(patch, rows)
                corner = (sample, 0, first_row + row, column)
                self._transform_output(k, products + patch * self._product_stride, corner, block, channel)

    def _corner(self, patch: Index, rows: Index) -> tuple[Index, Index]:
        """A patch's first output within the band. At the far edges it overlaps its neighbour."""
        row, column = patch // self._across * self.side, patch % self._across * self.side
        return minimum(row, rows - self.side), minimum(column, self.output.size[2] - self.side)

    def _transform_input(self, k: Emitter, staged: Pointer, target: Pointer, row: Index, column: Index) -> None:
        (down, right), span = self.band.output_steps, range(self.side + 2)
        words = math.gcd(k.isa.vector_bytes // 2, self.depth)
        patch = staged + (row * down + column * right)
        for channel in k.f.range(0, self.depth, words):
            source, points = patch + channel, target + channel
            square = [[(source + y * down + x * right).load(words).to(I16) for x in span] for y in span]
            for point, value in enumerate(transform_square(ALGORITHMS[self.side].input, square)):
                (points + point * self._point_stride).store(value)

    def _filters(
        self, k: Emitter, room: Pointer, products: Pointer, block: Index
    ) -> Iterator[tuple[Index, Index, Pointer, Pointer]]:
        """A loop over a block's points and slabs. It gives the slab, the point, their filters and the next."""
        f, size, span, slabs = k.f, self._filter_size, self.side + 2, self.slabs
        if not self.taps:
            for point in f.range(0, self.points):
                weights = k.constant("weights") + (block * self.points + point) * size
                yield 0, point, weights, weights + size
            return
        for at in f.range(0, self._patches * self._product_stride if slabs > 1 else 0, self.block_channels):
            (products + at).store(f.constant(I32, 0, self.block_channels))
        share = ceil_div(9 * size, self.points)
        for index in f.range(0, slabs):
            taps = k.constant("weights") + (block * slabs + index) * (9 * size)
            for column in f.range(0, span):
                for known in range(span):
                    with f.when(f.scalar(column).equals(known)):
                        self._transform_filters(k, taps, room, known)
                for row in f.range(0, span):
                    point = column * span + row
                    for at in range(0, share, 64 // self.taps.bytes):
                        (taps + point * share + (9 * size + at)).prefetch()
                    yield index, point, room + row * size, room

    def _transform_filters(self, k: Emitter, taps: Pointer, target: Pointer, column: int) -> None:
        size, words, transform = self._filter_size, k.isa.vector_bytes // 2, ALGORITHMS[self.side].filter
        for at in k.f.range(0, size, words):
            square = [[(taps + at + (3 * y + x) * size).load(words).to(I16) for x in range(3)] for y in range(3)]
            for row, value in enumerate(transform([transform(taps_in_row)[column] for taps_in_row in square])):
                (target + at + row * size).store(value)

    def _multiply(
        self, k: Emitter, inputs: Pointer, weights: Pointer, products: Pointer, patches: Index, upcoming: Pointer
    ) -> None:
        """One point's products for one slab."""
        tile, dot, slabs, slab, lanes = self.tile, k.isa.word_dot, self.slabs, self.slab_channels, k.isa.lanes
        ahead = [upcoming.view(U8)]
        for first in k.f.range(0, patches, tile.pixels, ahead):
            patch, target = inputs + first * self.depth, products + first * self._product_stride
            places = [
                target + at * self._product_stride + vector * lanes
                for at, vector in product(range(tile.pixels), range(tile.vectors))
            ]
            sums = [place.load(lanes) for place in places] if slabs > 1 else zero_sums(k, len(places))
            state: list[Any] = [*sums, *ahead]
            tile.run(k, dot, state, [patch + at * self.depth for at in range(tile.pixels)], weights, slab // dot.depth)
            *sums, ahead[0] = state
            for place, total in zip(places, sums, strict=True):
                place.store(total)

    def _transform_output(
        self, k: Emitter, products: Pointer, corner: tuple[Index, ...], block: Index, channel: Index
    ) -> None:
        algorithm, span, lanes, stride = ALGORITHMS[self.side], self.side + 2, k.isa.lanes, self.block_channels

        def transformed(points: Pointer, step: int) -> list[Value]:
            values = [(points + at * step).load(lanes) for at in range(span)]
            return algorithm.output(algorithm.scaled(values) if self.taps else values)

        for column in k.f.range(0, span):
            for vector in range(self.tile.vectors):
                points = products + column * (span * stride) + vector * lanes
                for at, value in enumerate(transformed(points, stride)):
                    (points + at * stride).store(value)

        position = block * self.block_channels
        for y in k.f.range(0, self.side):
            points, by_vector = products + y * stride, []
            for vector, bias in enumerate(self.epilogue.bias(k, position, self.tile.vectors)):
                scaled = transformed(points + vector * lanes, span * stride)
                by_vector.append(
                    [(v * pow(algorithm.odd_gain, -1, 2**32) >> algorithm.gain_bits) + bias for v in scaled]
                )
            locate = along_row(k, self.images, (*corner[:2], corner[2] + y, corner[3]), 3)(channel)
            sums = [value for pixel in zip(*by_vector, strict=True) for value in pixel]
            self.epilogue.store(k, Stripe(position, self.block_channels, self.tile.vectors), locate, sums)

    def describe(self) -> str:
        shape = f"{self.tile.pixels}x{self.block_channels}"
        return f"winograd F({self.side}x{self.side}) {shape}"
