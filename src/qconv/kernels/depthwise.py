"""Depthwise convolution. There are no channels to sum over, so the dot product runs over taps instead.

Interleaving the vectors under a few taps puts one channel's taps in each lane. Neighbouring outputs share these
columns, and the epilogue's packing undoes the order that interleaving leaves the channels in.
"""

from collections import defaultdict
from dataclasses import dataclass

from qconv.isa.dot import Dot
from qconv.isa.generic import interleave, packed_order
from qconv.kernels.band import Band, Image
from qconv.kernels.base import Context, Kernel, cover
from qconv.kernels.epilogue import Epilogue
from qconv.kernels.tile import DotKind, dot_of
from qconv.vector import I16, Index, Pointer, Value, minimum


@dataclass(frozen=True)
class Depthwise(Kernel):
    band: Band
    output: Image
    dot: DotKind
    tap_groups: tuple[tuple[int, ...], ...]
    """The taps that share a lane, as offsets into the band. A group is filled up with taps of zero weight."""
    tile_pixels: int
    epilogue: Epilogue

    def emit(self, k: Context) -> None:
        f, band, dot = k.f, self.band, dot_of(k.isa, self.dot)
        sample, plane, band_index = k.task(self.output.size[0], band.count)
        first_row, rows = band.rows_of(band_index)
        staged = band.stage(k, sample, plane, first_row, rows)
        output = self.output.at(k.buffer("output", self.output.element), sample, plane, first_row)

        # A tile runs along a row, or down the column if there is only one.
        axis = 0 if self.output.size[2] == 1 else 1
        lines, length = (rows, self.output.size[2]) if axis else (1, rows)
        input_step, output_step = band.output_steps[axis], self.output.strides[2 + axis]
        width, channels = dot.depth * k.isa.lanes, self.output.channels
        for line in f.range(0, lines):
            for first in cover(f, length, self.tile_pixels):
                inputs = staged + (line * band.output_steps[0] + first * input_step)
                outputs = output + (line * self.output.strides[2] + first * output_step)
                for position in f.range(0, channels, width):
                    channel = minimum(position, max(channels - width, 0)) if channels % width else position
                    sums = self._tile(k, dot, inputs + channel, input_step, position)
                    start = outputs + channel
                    pixels = [start + pixel * output_step for pixel in range(self.tile_pixels)]
                    order = packed_order(dot.depth, k.isa.lanes)
                    self.epilogue.store(k, sums, position, min(width, channels), pixels, order=order)

    def _tile(self, k: Context, dot: Dot, inputs: Pointer, input_step: int, position: Index) -> list[Value]:
        width = dot.depth * k.isa.lanes
        weights = k.constant("weights") + position * (len(self.tap_groups) * dot.depth)
        readers: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
        for pixel in range(self.tile_pixels):
            for group, taps in enumerate(self.tap_groups):
                readers[tuple(tap + pixel * input_step for tap in taps)].append((pixel, group))

        sums = self.epilogue.bias(k, position, dot.depth) * self.tile_pixels
        for taps, uses in readers.items():
            column = _interleaved([(inputs + tap).load(width).to(dot.input) for tap in taps])
            for pixel, group in uses:
                for vector, x in enumerate(column):
                    w = (weights + (group * dot.depth + vector) * width).load(width, fresh=True)
                    at = pixel * dot.depth + vector
                    sums[at] = dot.multiply_add(k.f, sums[at], x, w)
        return sums

    def describe(self) -> str:
        return f"depthwise {self.dot} {self.tile_pixels} pixels{self.epilogue.describe()}"


def _interleaved(taps: list[Value]) -> list[Value]:
    if len(taps) <= 2:
        return list(interleave(*taps)) if len(taps) == 2 else taps
    halves = zip(interleave(*taps[:2]), interleave(*taps[2:]), strict=True)
    return [both.view(a.element) for a, b in halves for both in interleave(a.view(I16), b.view(I16))]
