"""Dense layers on x86's saturating byte multiply, made exact by choosing which inputs pair up.

That multiply does twice the work of the exact one, but clips the sum of two adjacent products at 16 bits. Two
weights whose sum is at most 128 in magnitude cannot clip, whatever the input. So each panel of output channels
has its own order of inputs, within every 16, and its own inverted inputs, with which its pairs are safe. The few
weights that find no safe partner are left out, and added by extra steps at the end.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.isa.generic import SEGMENT_BYTES
from qconv.codegen.vector import I8, I64, U8, Index, Pointer
from qconv.kernels.base import Constants, Emitter, ceil_div
from qconv.kernels.convolution import Convolution
from qconv.kernels.dense import Dense
from qconv.kernels.dense_choices import reduction_runs, tile_for, workload_of
from qconv.kernels.family import Resources, Step
from qconv.kernels.pairing import Pairing, expected_extra_steps, pair_up, unsafe_share
from qconv.kernels.tile import dot_of
from qconv.kernels.tiling import CACHE_BYTES, best_tiling

_SAMPLED_WEIGHTS = 2**13
_WEIGHTS_AT_ONCE = 2**20
_DOT_COST = 3.3  # three instructions, two of which queue for the multipliers
_EXTRA_STEP_COST = 1.1
_REORDERING_COST = 0.2  # as a share of the multiplies of one vector of channels
_FEWEST_PIXELS = 8  # below this, a large layer waits for its weights and not for its multiplies
_MOST_PANEL_CHANNELS = 256


@dataclass(frozen=True)
class Paired(Dense):
    """Its `run_length` is rounded up to whole steps."""

    @classmethod
    def offers(cls, request: Convolution, resources: Resources) -> Iterator[Step]:
        op, output, isa, dot = request.op, request.image("output"), resources.isa, resources.isa.clipping_dot
        if not dot or isa.byte_dot or op.order or op.groups > 1 or op.wide or op.clipped_pairs:
            return
        if request.image("input").element.bits != 8 or not request.can_keep_bytes:
            return
        if output.size[1] * output.size[2] < _FEWEST_PIXELS and op.weights.size > CACHE_BYTES:
            return
        flips_sign = request.image("input").element == I8
        row = request.band(1, dot.input, flips_sign)
        runs, run_length = reduction_runs(request, row, 1)
        depth = len(runs) * ceil_div(run_length, dot.depth) * dot.depth
        unsafe = unsafe_share(request.byte_weights()[: ceil_div(_SAMPLED_WEIGHTS, depth)])
        reordering = _REORDERING_COST * len(runs) * ceil_div(run_length, isa.vector_bytes) * isa.vector_bytes / depth

        def best_panel(vectors: int, blocks_per_task: int | None = None) -> tuple[float, int]:
            """What it adds to the multiplies, and its blocks. A wide one reorders less often and pairs less well."""
            width, blocks = vectors * isa.lanes, ceil_div(output.channels, vectors * isa.lanes)
            most = min(_MOST_PANEL_CHANNELS, CACHE_BYTES // 2 // depth) // width
            return min(
                (
                    reordering / (size * vectors)
                    + _EXTRA_STEP_COST * expected_extra_steps(unsafe, width, size * width),
                    size,
                )
                for size in _panel_sizes(blocks, blocks_per_task or blocks, most)
            )

        extras = tuple(round(best_panel(vectors)[0], 2) for vectors in range(1, 5))
        workload = workload_of(request, isa, row, dot, 1, depth // dot.depth, not request.weights_fit_bytes)
        tiling = best_tiling(replace(workload, dot_cost=_DOT_COST, extra_steps=extras), resources)
        if not tiling:
            return

        band = request.band(tiling.rows, dot.input, flips_sign)
        runs, run_length = reduction_runs(request, band, 1)
        kernel = cls(
            band=band,
            images=request.outer_images,
            groups=1,
            passes=("clipped-bytes",),
            runs=runs,
            run_length=ceil_div(run_length, dot.depth) * dot.depth,
            tile=tile_for(tiling, I8, tiling.rows * output.size[2], dot, isa, op.weights.size),
            block_channels=tiling.vectors * isa.lanes,
            crosses_rows=tiling.crosses_rows,
            panel_blocks=best_panel(tiling.vectors, tiling.blocks_per_task)[1],
            blocks_per_task=tiling.blocks_per_task,
            epilogue=request.epilogue,
            sums_windows=not request.weights_fit_bytes,
        )
        scratch_bytes = kernel.scratch_bytes + tiling.pixels * kernel._stride(isa)
        yield Step(kernel, request, request.samples * kernel.tasks, tiling.work, scratch_bytes)

    def pack(self, request: Convolution, isa: Isa) -> Constants:
        width, step = self.panel_blocks * self.block_channels, dot_of(isa, self.passes[0]).depth
        channels = np.minimum(np.arange(ceil_div(self.output.channels, width) * width), self.output.channels - 1)
        # A part at a time, since pairing takes several times the weights' size in temporary memory.
        count = ceil_div(_WEIGHTS_AT_ONCE, self.depth * width) * width
        all_weights = request.byte_weights()
        parts = (
            self._packed(self._paired(all_weights[channels[at : at + count]], width))
            for at in range(0, len(channels), count)
        )
        orders, masks, offsets, weights, extra, extra_weights = map(np.concatenate, zip(*parts, strict=True))
        constants = self.constants(request, isa, channels)
        constants["bias"] += offsets
        return constants | {
            "orders": np.pad(orders.ravel(), (0, isa.vector_bytes)),
            "masks": np.pad(masks.ravel(), (0, isa.vector_bytes)),
            "weights": weights,
            "extra_starts": np.cumsum([0, *extra.sum(axis=1)]),
            "extra_places": np.resize((np.nonzero(extra)[1] * step).astype(np.int32), extra.size),
            "extra_weights": extra_weights,
        }

    def _paired(self, weights: Array, width: int) -> Pairing:
        """In panels of `width` channels. Each run starts a segment."""
        rows = weights.astype(np.int8, copy=False).reshape(len(weights), len(self.runs), -1)
        if gap := -rows.shape[-1] % SEGMENT_BYTES:
            rows = np.pad(rows, ((0, 0), (0, 0), (0, gap)))
        panels = np.ascontiguousarray(rows.reshape(len(weights) // width, width, -1).swapaxes(1, 2))
        return pair_up(panels, np.tile(np.arange(rows.shape[-1]) < self.run_length, len(self.runs)))

    def _packed(self, pairing: Pairing) -> tuple[Array, ...]:
        """Orders, masks, additions to the bias, weights by step, which steps have an extra one, and their weights."""
        panels, steps = len(pairing.orders), self.depth // 4
        # x * w is (255 - x) * -w + 255 * w.
        offsets = -255 * pairing.weights[:, 1::2].sum(axis=1, dtype=np.int32, where=pairing.inverted[:, 1::2, None])
        by_block = pairing.weights.reshape(panels, steps, 4, self.panel_blocks, -1).transpose(2, 0, 3, 1, 4)
        weights = np.stack(list(by_block), axis=-1).reshape(-1, steps, self.block_channels, 4)
        unsafe = np.asarray(pairing.unsafe.reshape(panels, steps, 2, self.panel_blocks, -1).any(axis=-1))
        unsafe = np.moveaxis(unsafe, 3, 1).reshape(-1, steps, 2)
        extra = unsafe[..., 0] | unsafe[..., 1]
        left_out = np.zeros_like(weights[extra])
        left_out[..., 1::2] = weights[extra][..., 1::2] * unsafe[extra][:, None]
        weights[extra] -= left_out
        return pairing.orders, pairing.inverted * np.uint8(255), offsets.ravel(), weights, extra, left_out

    @property
    def depth(self) -> int:
        return len(self.runs) * self.run_length

    def _stride(self, isa: Isa) -> int:
        """Of one pixel's reordered inputs. An odd number of cache lines keeps the pixels in different sets."""
        return (ceil_div(self.depth + isa.vector_bytes, 64) | 1) * 64

    def emit(self, k: Emitter) -> None:
        k.f.hides_counters = True
        super().emit(k)

    def prepared(self, k: Emitter, inputs: list[Pointer], panel: Index) -> list[Pointer]:
        start, width = k.buffer("scratch", U8) + self.scratch_bytes, k.isa.vector_bytes
        reordered = [start + pixel * self._stride(k.isa) for pixel in range(len(inputs))]
        for run in k.f.range(0, len(self.runs)):
            offset, place = self.run_start(k, run), run * self.run_length
            for at in k.f.range(0, self.run_length, width):
                order, mask = (
                    (k.constant(name) + (panel * self.depth + place + at)).load(width) for name in ("orders", "masks")
                )
                for source, target in zip(inputs, reordered, strict=True):
                    values = (source + (offset + at)).load(width)
                    (target + (place + at)).store(k.isa.shuffle_bytes(k.f, values, order) ^ mask)
        return reordered

    def reduce(
        self, k: Emitter, dot: Dot, state: list[Any], inputs: list[Pointer], weights: Pointer, block: Index
    ) -> None:
        self.tile.run(k, dot, state, inputs, weights, self.depth // dot.depth)
        ends = k.constant("extra_starts") + block
        for extra in k.f.range(ends.load(), (ends + 1).load(), 1, state):
            place = (k.constant("extra_places") + extra).load().to(I64)
            steps = (dot.broadcast(pixel + place, k.isa.lanes) for pixel in inputs)
            self.tile.step(k, dot, state, steps, k.constant("extra_weights") + extra * self.tile.step_size(k.isa, dot))

    def describe(self) -> str:
        return f"dense paired {self.tile.pixels}x{self.block_channels}"


def _panel_sizes(blocks: int, blocks_per_task: int, most: int) -> list[int]:
    """The numbers of blocks, up to `most`, that a panel can have and leave the tasks as they are."""
    sizes = range(1, max(most, 1) + 1)
    if blocks_per_task >= blocks:
        return sorted({ceil_div(blocks, ceil_div(blocks, size)) for size in sizes})
    return [size for size in sizes if blocks_per_task % size == 0]
