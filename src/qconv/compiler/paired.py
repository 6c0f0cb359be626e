"""Steps for the paired kernel, on CPUs whose quickest multiply saturates."""

from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.generic import SEGMENT_BYTES
from qconv.codegen.vector import I8
from qconv.compiler.dense import block_lanes, product_of, reduction_runs, tile_for
from qconv.compiler.layer import Layer
from qconv.compiler.pairing import Pairing, expected_extra_steps, pair_up
from qconv.compiler.steps import KernelStep
from qconv.compiler.tiling import best_tiling
from qconv.kernels.base import Constants, ceil_div
from qconv.kernels.paired import Paired

_SAMPLED_WEIGHTS = 2**13
_WEIGHTS_AT_ONCE = 2**18
_DOT_COST = 3.3  # three instructions, two of which queue for the multipliers
_EXTRA_STEP_COST = 1.1
_FEWEST_PIXELS = 8  # below this, a layer waits for its weights and not for its multiplies


def paired_step(layer: Layer, isa: Isa, threads: int) -> KernelStep | None:
    op, output, dot = layer.op, layer.image("output"), isa.clipping_dot
    if not dot or isa.byte_dot or op.groups > 1 or op.wide or op.clipped_pairs or not layer.weights_fit_bytes:
        return None
    if layer.image("input").element.bits != 8 or output.size[1] * output.size[2] < _FEWEST_PIXELS:
        return None
    flips_sign = layer.image("input").element == I8

    def blocks(channels: Array, width: int, runs: int) -> Array:
        """[block, input, channel], with each run filled up to whole segments."""
        rows = layer.centered_weights()[channels].astype(np.int8, copy=False).reshape(len(channels), runs, -1)
        if gap := -rows.shape[-1] % SEGMENT_BYTES:
            rows = np.pad(rows, ((0, 0), (0, 0), (0, gap)))
        return np.ascontiguousarray(rows.reshape(len(channels) // width, width, -1).swapaxes(1, 2))

    row = layer.band(1, dot.input, flips_sign)
    runs, run_length = reduction_runs(layer, row, 1)
    depth = len(runs) * ceil_div(run_length, SEGMENT_BYTES) * SEGMENT_BYTES
    sample = layer.centered_weights()[: ceil_div(_SAMPLED_WEIGHTS, depth)]
    extras = tuple(_EXTRA_STEP_COST * expected_extra_steps(sample, vectors * isa.lanes) for vectors in range(1, 5))
    product = product_of(layer, isa, row, ("clipped-bytes",), 1)
    product = replace(product, steps=depth // dot.depth, pixel_cost=depth / 8 + 6, extra_steps=extras)
    tiling = best_tiling(replace(product, dot_cost=_DOT_COST), threads)
    assert tiling

    band, width = layer.band(tiling.rows, dot.input, flips_sign), tiling.vectors * isa.lanes
    runs, run_length = reduction_runs(layer, band, 1)
    kernel = Paired(
        band=band,
        output=output,
        residual=layer.residual,
        groups=1,
        passes=("clipped-bytes",),
        runs=runs,
        run_length=ceil_div(run_length, SEGMENT_BYTES) * SEGMENT_BYTES,
        tile=tile_for(tiling, I8, tiling.rows * output.size[2], dot, isa, op.weights.size),
        block_channels=width,
        blocks_per_task=tiling.blocks_per_task,
        epilogue=layer.epilogue,
    )

    def pack() -> Constants:
        channels = block_lanes(output.channels, 1, width)
        # A part at a time, since pairing takes several times the weights' size in temporary memory.
        count = ceil_div(_WEIGHTS_AT_ONCE, depth * width) * width
        parts = (
            _packed(pair_up(blocks(channels[at : at + count], width, len(runs))))
            for at in range(0, len(channels), count)
        )
        orders, weights, extra, extra_weights = map(np.concatenate, zip(*parts, strict=True))
        constants = {
            "orders": np.pad(orders.ravel(), (0, SEGMENT_BYTES)),
            "weights": weights,
            "extra_starts": np.cumsum([0, *extra.sum(axis=1)]),
            "extra_places": np.resize((np.nonzero(extra)[1] * dot.depth).astype(np.int32), extra.size),
            "extra_weights": extra_weights,
        }
        return layer.constants(band, channels) | kernel.tables() | constants

    return KernelStep(kernel, layer.samples * kernel.tasks, layer.views, pack, tiling.work, kernel.scratch_bytes)


def _packed(pairing: Pairing) -> tuple[Array, ...]:
    """The orders, the weights by step, which steps have an extra one, and the weights of those."""
    extra = pairing.extra_steps
    weights = np.stack([pairing.weights[:, place::4] for place in range(4)], axis=-1)
    return pairing.orders, weights, extra, pairing.left_out.reshape(*extra.shape, 4, -1)[extra].swapaxes(1, 2)
