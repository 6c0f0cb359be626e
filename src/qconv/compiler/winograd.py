"""Steps for the Winograd kernel, where its arithmetic is provably exact."""

from collections.abc import Iterator

import numpy as np

from qconv.codegen.isa import Isa
from qconv.codegen.vector import I8, I16, U8
from qconv.compiler.dense import tile_for
from qconv.compiler.layer import Layer
from qconv.compiler.steps import KernelStep
from qconv.compiler.tiling import CACHE_BYTES, Product, best_tiling
from qconv.kernels.base import Constants, ceil_div, cover_starts
from qconv.kernels.winograd import ALGORITHMS, Winograd, transform_square

_LARGEST_INPUT = 128  # inputs are staged as int8


def winograd_steps(layer: Layer, isa: Isa, threads: int, scratch_budget: int) -> Iterator[KernelStep]:
    op, source, output = layer.op, layer.image("input"), layer.image("output")
    if op.window.kernel != (1, 3, 3) or set(op.window.strides + op.window.dilations) != {1} or op.groups > 1:
        return
    if op.wide or op.clipped_pairs or source.element.bits != 8 or output.size[0] > 1:
        return
    if isa.byte_dot and layer.weights_fit_bytes:  # twice the products to an instruction, and no transforms
        return
    for side, algorithm in ALGORITHMS.items():
        exact = max(map(abs, layer.weight_range)) <= algorithm.largest_weight
        exact = exact and layer.weight_magnitudes.max() * _LARGEST_INPUT <= algorithm.largest_sum
        step = _step(layer, side, isa, threads, scratch_budget) if exact and min(output.size[1:]) >= side else None
        if step and step.scratch_bytes <= scratch_budget:
            yield step


def _step(layer: Layer, side: int, isa: Isa, threads: int, scratch_budget: int) -> KernelStep | None:
    output, dot, inputs = layer.image("output"), isa.word_dot, layer.op.input_channels
    points, across, depth = (side + 2) ** 2, ceil_div(output.size[2], side), ceil_div(inputs, 16) * 16
    product = Product(
        images=layer.samples,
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
    tiling = best_tiling(product, threads)
    if not tiling or (width := tiling.vectors * isa.lanes) > output.channels:
        return None
    band = layer.band(tiling.rows * side, I8, flips_sign=layer.image("input").element == U8)
    tile = tile_for(tiling, I16, tiling.rows * across, dot, isa, product.weight_bytes)
    kernel = Winograd(band, output, layer.residual, side, tile, width, tiling.blocks_per_task, layer.epilogue)

    def pack() -> Constants:
        channels = (cover_starts(output.channels, width)[:, None] + np.arange(width)).ravel()
        taps = np.zeros((3, 3, len(channels), depth), layer.centered_weights().dtype)
        taps[..., :inputs] = layer.centered_weights()[channels, 0].transpose(1, 2, 0, 3)
        blocks = tile.pack(isa, dot, taps.reshape(3, 3, -1, width, depth))
        weights = np.stack(transform_square(ALGORITHMS[side].filter, list(blocks)), axis=1)
        return layer.constants(band, channels) | {"weights": weights}

    added_bytes = product.weight_bytes - layer.op.weights.size
    tasks = layer.samples * band.count * kernel.tasks_per_band
    return KernelStep(kernel, tasks, layer.views, pack, tiling.work, kernel.scratch_bytes, added_bytes)
