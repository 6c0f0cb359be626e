"""Depthwise convolution. There are no channels to sum over, so the dot product runs over taps instead.

Interleaving the vectors under a few taps puts one channel's taps in each lane. Neighbouring outputs share these
columns, and the epilogue's packing undoes the order that interleaving leaves the channels in.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.isa.generic import interleave, packed_order
from qconv.codegen.vector import I16, U8, Index, Pointer, Value, minimum
from qconv.kernels.band import Band, Image, NamedImages, Tap, resized_images
from qconv.kernels.base import Constants, Emitter, Resize, ceil_div, cover, cover_starts
from qconv.kernels.convolution import Convolution, along_row
from qconv.kernels.dense_choices import clipping_kind
from qconv.kernels.epilogue import Epilogue, Stripe
from qconv.kernels.family import KernelFamily, Resources, Step
from qconv.kernels.narrowing import GROUP
from qconv.kernels.tile import DotKind, dot_of
from qconv.kernels.tiling import pixels_along

_MOST_DOTS = 200
_NO_TAP = -1
_WHOLE_VECTOR_COST = 0.87  # interleaving bytes before widening them takes fewer shuffles
_FOLDED_COST = 1.3  # pixels seen as one share no columns


@dataclass(frozen=True)
class Depthwise(KernelFamily):
    band: Band
    images: NamedImages
    """The output, and then the epilogue's operands."""
    fold: int
    """To fill the vectors, so many neighbouring pixels of a row count as one."""
    dot: DotKind
    tap_groups: tuple[tuple[Tap, ...], ...]
    """The taps that share a lane. A group is filled up with taps of zero weight."""
    tile_pixels: int
    tile_vectors: int
    epilogue: Epilogue

    @classmethod
    def offers(cls, request: Convolution, resources: Resources) -> Iterator[Step]:
        op, source, output, window = request.op, request.image("input"), request.image("output"), request.op.window
        if op.order or not request.is_depthwise:
            return
        isa = resources.isa
        kind: DotKind = "bytes" if isa.byte_dot and source.element.bits == 8 and request.weights_fit_bytes else "words"
        kind = clipping_kind(request, isa) if op.clipped_pairs else kind
        dot, axis = dot_of(isa, kind), 1 if output.size[2] == 1 else 2
        groups, pixels_under_window = (
            _tap_groups(window.kernel, None if op.clipped_pairs else axis, dot.depth),
            ceil_div(window.spans[axis], window.strides[axis]),
        )

        widths = {dot.depth: 1.0}
        if (
            kind == "words"
            and dot.depth == 2
            and source.element.bits == 8
            and 4 * (pixels_under_window + 1) <= isa.registers
        ):
            widths[4] = _WHOLE_VECTOR_COST
        can_fold = window.strides[2] == 1 and all(
            image.strides[3] == image.channels * image.channel_stride for _, image in request.outer_images
        )
        width = output.size[2]
        folds = range(1, min(4 * isa.lanes, width) + 1) if can_fold else [1]
        folds = [count for count in folds if count in resources.tile[1:]] or folds

        def cost_of(vectors: int, fold: int) -> float:
            """For each pixel of a row, whose last fold may overlap."""
            computed = ceil_div(fold * output.channels, vectors * isa.lanes) * vectors
            return computed * widths[vectors] * ceil_div(width, fold) / width * (_FOLDED_COST if fold > 1 else 1)

        pixel_cost, vectors, fold = min((cost_of(v, fold), v, fold) for v in widths for fold in folds)
        work = (
            request.samples
            * math.prod(output.size)
            * pixel_cost
            * (len(groups) * (dot.cost + 2) + max(request.recipe.program.cost, 8))
        )

        # Bytes are widened on the way to a register, since that moves half as much.
        staged = dot.input if kind == "bytes" else U8 if vectors > dot.depth else source.element
        rows = request.depthwise_rows(staged, work, resources.threads)
        band = request.band(rows, staged, flips_sign=staged != source.element)
        length = width if axis == 2 else output.size[1] - (band.count - 1) * rows
        most = min(8, length // fold, max(_MOST_DOTS // (len(groups) * vectors), 1))
        if pixels_under_window * vectors > isa.registers - 4:
            most = min(most, (isa.registers - 2) // vectors)
        pixels = pixels_along(ceil_div(length, fold), most, resources)

        # Where a group is filled up with the next column's tap, the next pixel may need the same group.
        taps = band.taps()[np.where(groups == _NO_TAP, groups[:, :1], groups)]
        if dot.depth == 2 and window.dilations[axis] == 1 and axis == 2:
            taps[:, 1, 2] += (groups[:, 1] == _NO_TAP) * source.channels
        tap_groups = tuple(tuple(map(tuple, group)) for group in taps.tolist())
        kernel = cls(band, request.outer_images, fold, kind, tap_groups, pixels, vectors, request.epilogue)
        yield Step(kernel, request, request.samples * output.size[0] * band.count, work, band.nbytes)

    def pack(self, request: Convolution, isa: Isa) -> Constants:
        op, dot, vectors = request.op, dot_of(isa, self.dot), self.tile_vectors
        lanes = cover_starts(self.fold * self.output.channels, vectors * isa.lanes)[:, None] + np.array(
            packed_order(vectors, isa.lanes)
        )
        lanes %= op.output_channels
        taps = np.pad(request.centered_weights().reshape(op.output_channels, -1), ((0, 0), (0, 1)))
        axis = None if op.clipped_pairs else 1 if self.band.output_size[2] == 1 else 2
        groups = _tap_groups(op.window.kernel, axis, dot.depth)
        weights = taps[lanes][..., groups].swapaxes(1, 2).astype(dot.weight.dtype_name, order="C")
        return request.constants(isa, self.band, lanes.ravel()) | {"weights": weights}

    def resized(self, resize: Resize) -> Self:
        return replace(self, band=self.band.resized(resize), images=resized_images(self.images, resize))

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return self.tile_pixels, self.fold

    @property
    def output(self) -> Image:
        return self.images[0][1]

    def emit(self, k: Emitter) -> None:
        f, band = k.f, self.band
        sample, plane, band_index = k.task(self.output.size[0], band.count)
        first_row, rows = band.rows_of(band_index)
        staged = band.stage(k, sample, plane, first_row, rows)

        # A tile runs along a row, or down the column if there is only one.
        axis = 0 if band.output_size[2] == 1 else 1
        lines, length = (rows, self.output.size[2]) if axis else (1, rows)
        width, channels = self.tile_vectors * k.isa.lanes, self.fold * self.output.channels
        down, across = (0, band.window.strides[2] * channels) if axis else (band.window.strides[1], 0)
        for line in f.range(0, lines):
            for first in cover(f, length, self.tile_pixels * self.fold):
                inputs = staged + (line * band.output_steps[0] + first * band.output_steps[axis])
                corner = (sample, plane, first_row + line, first) if axis else (sample, plane, first_row + first, 0)
                locate = along_row(k, self.images, corner, 2 + axis, self.fold)
                for position in f.range(0, channels, width):
                    channel = minimum(position, max(channels - width, 0)) if channels % width else position
                    order = packed_order(self.tile_vectors, k.isa.lanes)
                    stripe = Stripe(position, min(width, channels), self.tile_vectors, order)
                    with self.epilogue.storing(k, stripe, locate(channel), self.tile_pixels) as put:
                        self._tile(k, inputs + channel, down, across, position, put)

    def _tile(
        self,
        k: Emitter,
        inputs: Pointer,
        down: int,
        across: int,
        position: Index,
        put: Callable[[int, list[Value]], None],
    ) -> None:
        """From one pixel to the next, the window moves `down` rows and `across` elements."""
        dot, vectors, width = dot_of(k.isa, self.dot), self.tile_vectors, self.tile_vectors * k.isa.lanes
        weights, size = k.constant("weights") + position * (len(self.tap_groups) * dot.depth), dot.depth * k.isa.lanes
        readers: dict[tuple[Tap, ...], list[tuple[int, int]]] = defaultdict(list)
        for pixel in range(self.tile_pixels):
            for group, taps in enumerate(self.tap_groups):
                readers[tuple((z, y + pixel * down, x + pixel * across) for z, y, x in taps)].append((pixel, group))
        lines = {line: self.band.at_tap(inputs, (*line, 0)) for line in sorted({t[:2] for ts in readers for t in ts})}

        # Pixels are stored as soon as they are complete, so only those under the window take registers.
        sums: dict[int, list[Value]] = {}
        for first in range(0, self.tile_pixels, GROUP // vectors):
            pixels = range(first, min(first + GROUP // vectors, self.tile_pixels))
            for taps in [taps for taps, uses in readers.items() if uses[0][0] in pixels]:
                column = _column(dot, [(lines[z, y] + x).load(width) for z, y, x in taps], vectors)
                for pixel, group in readers[taps]:
                    totals = sums.get(pixel) or self.epilogue.bias(k, position, vectors)
                    row = ((weights + (group * vectors + at) * size).load(size, fresh=True) for at in range(vectors))
                    sums[pixel] = [
                        dot.multiply_add(k.f, *operands) for operands in zip(totals, column, row, strict=True)
                    ]
            put(first, [total for pixel in pixels for total in sums[pixel]])

    def describe(self) -> str:
        return f"depthwise {self.dot} {self.tile_pixels}x{self.tile_vectors}"


def _column(dot: Dot, taps: list[Value], vectors: int) -> list[Value]:
    """From a vector for each tap to vectors with all the taps in each lane."""
    if dot.depth == 4:
        halves = zip(interleave(*taps[:2]), interleave(*taps[2:]), strict=True)
        return [both.view(dot.input) for a, b in halves for both in interleave(a.view(I16), b.view(I16))]
    if vectors == 4:  # unsigned bytes, widened by interleaving them with zeros
        return [words.view(dot.input) for pairs in interleave(*taps) for words in interleave(pairs, pairs.like(0))]
    words = [tap.to(dot.input) for tap in taps]
    return list(interleave(*words)) if dot.depth == 2 else words


def _tap_groups(kernel: tuple[int, ...], axis: int | None, depth: int) -> Array:
    """Tap numbers, `depth` to a row. Groups lie across the tile's `axis` where they can, to serve several pixels.

    Without an axis the taps stay in order, as they must where pairs of them clip.
    """
    taps = np.arange(np.prod(kernel)).reshape(kernel)
    columns = (taps.reshape(1, -1) if axis is None else np.moveaxis(taps, axis, 0).reshape(kernel[axis], -1)).tolist()
    whole = len(columns[0]) // depth * depth
    groups = [column[start : start + depth] for column in columns for start in range(0, whole, depth)]
    if leftover := len(columns[0]) - whole:
        rest, size = [tap for column in columns for tap in column[whole:]], depth // leftover * leftover
        groups += [rest[start : start + size] for start in range(0, len(rest), size)]
    return np.array([group + [_NO_TAP] * (depth - len(group)) for group in groups])
