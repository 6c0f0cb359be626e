"""Dense layers on x86's saturating byte multiply, made exact by choosing which inputs pair up.

That multiply does twice the work of the exact one, but clips the sum of two adjacent products at 16 bits. Two
weights whose sum is at most 128 in magnitude cannot clip, whatever the input. So each block of output channels
has its own order of inputs, within every 16, in which its pairs are safe. The few weights that find no safe partner
are left out, and added by extra steps at the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.isa.generic import SEGMENT_BYTES
from qconv.codegen.vector import I8, I64, Index, Pointer
from qconv.kernels.base import Constants, Emitter, ceil_div
from qconv.kernels.convolution import Convolution
from qconv.kernels.dense import Dense, block_lanes, reduction_runs, tile_for, workload_of
from qconv.kernels.family import Resources, Step
from qconv.kernels.pairing import Pairing, expected_extra_steps, pair_up
from qconv.kernels.tile import dot_of
from qconv.kernels.tiling import best_tiling
from qconv.memory import aligned

_SAMPLED_WEIGHTS = 2**13
_WEIGHTS_AT_ONCE = 2**20
_DOT_COST = 3.3  # three instructions, two of which queue for the multipliers
_EXTRA_STEP_COST = 1.1
_FEWEST_PIXELS = 8  # below this, a layer waits for its weights and not for its multiplies


@dataclass(frozen=True)
class Paired(Dense):
    """Its `run_length` is rounded up to a multiple of 16."""

    @classmethod
    def offers(cls, request: Convolution, resources: Resources) -> Iterator[Step]:
        op, output, isa, dot = request.op, request.image("output"), resources.isa, resources.isa.clipping_dot
        if (
            not dot
            or op.order
            or isa.byte_dot
            or op.groups > 1
            or op.wide
            or op.clipped_pairs
            or not request.weights_fit_bytes
        ):
            return
        if request.image("input").element.bits != 8 or output.size[1] * output.size[2] < _FEWEST_PIXELS:
            return
        flips_sign = request.image("input").element == I8

        row = request.band(1, dot.input, flips_sign)
        runs, run_length = reduction_runs(request, row, 1)
        depth = len(runs) * ceil_div(run_length, SEGMENT_BYTES) * SEGMENT_BYTES
        sample = request.centered_weights()[: ceil_div(_SAMPLED_WEIGHTS, depth)]
        extras = tuple(_EXTRA_STEP_COST * expected_extra_steps(sample, vectors * isa.lanes) for vectors in range(1, 5))
        workload = workload_of(request, isa, row, dot, 1, depth // dot.depth)
        workload = replace(workload, pixel_cost=depth / 8 + 6, extra_steps=extras)
        tiling = best_tiling(replace(workload, dot_cost=_DOT_COST), resources.threads)
        assert tiling

        band, width = request.band(tiling.rows, dot.input, flips_sign), tiling.vectors * isa.lanes
        runs, run_length = reduction_runs(request, band, 1)
        kernel = cls(
            band=band,
            images=request.outer_images,
            groups=1,
            passes=("clipped-bytes",),
            runs=runs,
            run_length=ceil_div(run_length, SEGMENT_BYTES) * SEGMENT_BYTES,
            tile=tile_for(tiling, I8, tiling.rows * output.size[2], dot, isa, op.weights.size),
            block_channels=width,
            blocks_per_task=tiling.blocks_per_task,
            epilogue=request.epilogue,
        )
        yield Step(kernel, request, request.samples * kernel.tasks, tiling.work, kernel.scratch_bytes)

    def pack(self, request: Convolution, isa: Isa) -> Constants:
        width, depth = self.block_channels, self.depth
        channels = block_lanes(self.output.channels, 1, width)
        # A part at a time, since pairing takes several times the weights' size in temporary memory.
        count = ceil_div(_WEIGHTS_AT_ONCE, depth * width) * width
        parts = (
            _packed(pair_up(_blocks(request.centered_weights()[channels[at : at + count]], width, len(self.runs))))
            for at in range(0, len(channels), count)
        )
        orders, weights, extra, extra_weights = map(np.concatenate, zip(*parts, strict=True))
        constants = {
            "orders": np.pad(orders.ravel(), (0, SEGMENT_BYTES)),
            "weights": weights,
            "extra_starts": np.cumsum([0, *extra.sum(axis=1)]),
            "extra_places": np.resize(
                (np.nonzero(extra)[1] * dot_of(isa, self.passes[0]).depth).astype(np.int32), extra.size
            ),
            "extra_weights": extra_weights,
        }
        return request.constants(isa, self.band, channels) | self.tables() | constants

    @property
    def depth(self) -> int:
        return len(self.runs) * self.run_length

    @property
    def stride(self) -> int:
        """Of one pixel's reordered inputs. An odd number of cache lines keeps the pixels in different sets."""
        return (ceil_div(self.depth + 16, 64) | 1) * 64

    @property
    def scratch_bytes(self) -> int:
        return aligned(self.band.nbytes) + self.tile.pixels * self.stride

    def emit(self, k: Emitter) -> None:
        k.f.hides_counters = True
        super().emit(k)

    def reduce(
        self, k: Emitter, dot: Dot, state: list[Any], inputs: list[Pointer], weights: Pointer, block: Index
    ) -> None:
        start = k.buffer("scratch", dot.input) + aligned(self.band.nbytes)
        reordered = [start + pixel * self.stride for pixel in range(len(inputs))]
        for run in k.f.range(0, len(self.runs)):
            offset, place = self.run_start(k, run), run * self.run_length
            for at in k.f.range(0, self.run_length, 32):
                order = (k.constant("orders") + (block * self.depth + place + at)).load(32)
                for source, target in zip(inputs, reordered, strict=True):
                    values = (source + (offset + at)).load(32)
                    (target + (place + at)).store(k.isa.shuffle_bytes(k.f, values, order))

        self.tile.run(k, dot, state, reordered, weights, self.depth // dot.depth)

        ends = k.constant("extra_starts") + block
        for extra in k.f.range(ends.load(), (ends + 1).load(), 1, state):
            place = (k.constant("extra_places") + extra).load().to(I64)
            steps = (dot.broadcast(pixel + place, k.isa.lanes) for pixel in reordered)
            self.tile.step(k, dot, state, steps, k.constant("extra_weights") + extra * self.tile.step_size(k.isa, dot))

    def describe(self) -> str:
        return f"dense paired {self.tile.pixels}x{self.block_channels}"


def _blocks(weights: Array, width: int, runs: int) -> Array:
    """[block, input, channel], with each run filled up to whole segments."""
    rows = weights.astype(np.int8, copy=False).reshape(len(weights), runs, -1)
    if gap := -rows.shape[-1] % SEGMENT_BYTES:
        rows = np.pad(rows, ((0, 0), (0, 0), (0, gap)))
    return np.ascontiguousarray(rows.reshape(len(weights) // width, width, -1).swapaxes(1, 2))


def _packed(pairing: Pairing) -> tuple[Array, ...]:
    """The orders, the weights by step, which steps have an extra one, and the weights of those."""
    weights = np.stack([pairing.weights[:, place::4] for place in range(4)], axis=-1)
    return pairing.orders, weights, pairing.extra_steps, pairing.left_out.swapaxes(1, 2)
