"""Depthwise convolution. There are no channels to sum over, so the dot product runs over taps instead.

Interleaving the vectors under a few taps puts one channel's taps in each lane. Neighbouring outputs share these
columns, and the epilogue's packing undoes the order that interleaving leaves the channels in.
"""

from collections import defaultdict
from dataclasses import dataclass

from qconv.codegen.isa.dot import Dot
from qconv.codegen.isa.generic import interleave, packed_order
from qconv.codegen.vector import I16, Index, Pointer, Value, minimum
from qconv.kernels.band import Band, Image
from qconv.kernels.base import Emitter, Kernel, cover
from qconv.kernels.epilogue import Epilogue
from qconv.kernels.narrowing import GROUP
from qconv.kernels.tile import DotKind, dot_of


@dataclass(frozen=True)
class Depthwise(Kernel):
    band: Band
    output: Image
    """To fill the vectors, it may show several pixels of a row as one, with that many times the channels."""
    dot: DotKind
    tap_groups: tuple[tuple[int, ...], ...]
    """The taps that share a lane, as offsets into the band. A group is filled up with taps of zero weight."""
    tile_pixels: int
    tile_vectors: int
    epilogue: Epilogue

    def emit(self, k: Emitter) -> None:
        f, band = k.f, self.band
        sample, plane, band_index = k.task(self.output.size[0], band.count)
        first_row, rows = band.rows_of(band_index)
        staged = band.stage(k, sample, plane, first_row, rows)
        output = self.output.at(k.buffer("output", self.output.element), sample, plane, first_row)

        # A tile runs along a row, or down the column if there is only one.
        axis = 0 if band.output_size[2] == 1 else 1
        lines, length = (rows, self.output.size[2]) if axis else (1, rows)
        width, channels = self.tile_vectors * k.isa.lanes, self.output.channels
        input_step = band.output_steps[axis] * channels // band.source.channels
        output_step = self.output.strides[2 + axis]
        for line in f.range(0, lines):
            for first in cover(f, length, self.tile_pixels):
                inputs = staged + (line * band.output_steps[0] + first * input_step)
                outputs = output + (line * self.output.strides[2] + first * output_step)
                for position in f.range(0, channels, width):
                    channel = minimum(position, max(channels - width, 0)) if channels % width else position
                    self._tile(k, inputs + channel, input_step, outputs + channel, output_step, position)

    def _tile(
        self, k: Emitter, inputs: Pointer, input_step: int, outputs: Pointer, output_step: int, position: Index
    ) -> None:
        dot, vectors, width = dot_of(k.isa, self.dot), self.tile_vectors, self.tile_vectors * k.isa.lanes
        weights, size = k.constant("weights") + position * (len(self.tap_groups) * dot.depth), dot.depth * k.isa.lanes
        readers: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
        for pixel in range(self.tile_pixels):
            for group, taps in enumerate(self.tap_groups):
                readers[tuple(tap + pixel * input_step for tap in taps)].append((pixel, group))

        # Pixels are stored as soon as they are complete, so only those under the window take registers.
        sums: dict[int, list[Value]] = {}
        for first in range(0, self.tile_pixels, GROUP // vectors):
            pixels = range(first, min(first + GROUP // vectors, self.tile_pixels))
            for taps in [taps for taps, uses in readers.items() if uses[0][0] in pixels]:
                column = _column(dot, [(inputs + tap).load(width) for tap in taps], vectors)
                for pixel, group in readers[taps]:
                    totals = sums.get(pixel) or self.epilogue.bias(k, position, vectors)
                    row = ((weights + (group * vectors + at) * size).load(size, fresh=True) for at in range(vectors))
                    sums[pixel] = [
                        dot.multiply_add(k.f, *operands) for operands in zip(totals, column, row, strict=True)
                    ]
            done = [total for pixel in pixels for total in sums[pixel]]
            places, order = [outputs + pixel * output_step for pixel in pixels], packed_order(vectors, k.isa.lanes)
            self.epilogue.store(k, done, position, min(width, self.output.channels), places, order=order)

    def describe(self) -> str:
        return f"depthwise {self.dot} {self.tile_pixels}x{self.tile_vectors}{self.epilogue.describe()}"


def _column(dot: Dot, taps: list[Value], vectors: int) -> list[Value]:
    """From a vector for each tap to vectors with all the taps in each lane."""
    if dot.depth == 4:
        halves = zip(interleave(*taps[:2]), interleave(*taps[2:]), strict=True)
        return [both.view(dot.input) for a, b in halves for both in interleave(a.view(I16), b.view(I16))]
    if vectors == 4:  # unsigned bytes, widened by interleaving them with zeros
        return [words.view(dot.input) for pairs in interleave(*taps) for words in interleave(pairs, pairs.like(0))]
    words = [tap.to(dot.input) for tap in taps]
    return list(interleave(*words)) if dot.depth == 2 else words
