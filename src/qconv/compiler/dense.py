"""Steps for the dense kernel, which runs any convolution."""

import math

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I8, U8, Element
from qconv.compiler.layer import Layer
from qconv.compiler.steps import KernelStep
from qconv.compiler.tiling import CACHE_BYTES, Product, Tiling, best_tiling
from qconv.kernels.band import Band
from qconv.kernels.base import Constants, ceil_div
from qconv.kernels.dense import Dense
from qconv.kernels.tile import UNROLL, DotKind, Tile, dot_of


def dense_step(layer: Layer, isa: Isa, threads: int) -> KernelStep:
    op, output = layer.op, layer.image("output")
    merged = _groups_to_merge(layer, isa)
    groups = op.groups // merged
    for passes in _pass_choices(layer, isa):
        dot = dot_of(isa, passes[0])
        flips_sign = dot.input.bits == 8 and dot.input != layer.image("input").element
        tiling = best_tiling(product_of(layer, isa, layer.band(1, dot.input, flips_sign), passes, groups), threads)
        if tiling:
            break
    assert tiling
    band, width = layer.band(tiling.rows, dot.input, flips_sign), tiling.vectors * isa.lanes
    runs, run_length = reduction_runs(layer, band, groups)
    stored = _stored_type(layer, dot)
    tile = tile_for(tiling, stored, tiling.rows * output.size[2], dot, isa, op.weights.size * stored.bytes)
    kernel = Dense(
        band,
        output,
        layer.residual,
        groups,
        passes,
        runs,
        run_length,
        tile,
        width,
        tiling.blocks_per_task,
        layer.epilogue,
    )

    def pack() -> Constants:
        per_group = op.output_channels // groups
        lanes = block_lanes(per_group, groups, width)
        packed = []
        for weights in _pass_weights(layer, passes):
            rows = _merged(weights, op.groups, merged)
            rows = rows.swapaxes(1, 2) if op.clipped_pairs == "tap-fastest" else rows
            rows = rows.reshape(op.output_channels, len(runs) if run_length else 1, -1)
            rows = rows if per_group % width == 0 else rows[lanes]
            packed.append(tile.pack(isa, dot, rows.reshape(-1, width, *rows.shape[1:]).swapaxes(1, 2)))
        weights = packed[0] if len(packed) == 1 else np.stack(packed, axis=1)
        return layer.constants(band, lanes) | kernel.tables() | {"weights": weights}

    return KernelStep(kernel, layer.samples * kernel.tasks, layer.views, pack, tiling.work, band.nbytes)


def block_lanes(per_group: int, groups: int, width: int) -> Array:
    """The output channel in each lane of each block. A group's last block is filled up with its last channel."""
    within = np.minimum(np.arange(ceil_div(per_group, width) * width), per_group - 1)
    return (within + np.arange(groups)[:, None] * per_group).ravel()


def tile_for(tiling: Tiling, stored: Element, pixels: int, dot: Dot, isa: Isa, weight_bytes: int) -> Tile:
    """Weights that come from afar are prefetched, a block ahead, spread over the tiles of a band."""
    round_bytes = UNROLL * tiling.vectors * isa.lanes * dot.depth * stored.bytes
    share = ceil_div(round_bytes, ceil_div(pixels, tiling.pixels))
    return Tile(tiling.pixels, tiling.vectors, stored, share if weight_bytes > CACHE_BYTES // 8 else 0)


def _pass_choices(layer: Layer, isa: Isa) -> list[tuple[DotKind, ...]]:
    """From the fastest. The last can always be tiled."""
    op, element = layer.op, layer.image("input").element
    if op.wide:
        return [("long",)]
    if op.clipped_pairs:
        # Raw weights clip, so their zero points take a pass of their own.
        if op.weight_zero_points.any():
            return [("clipped-words", "pairs")]
        return [
            ("clipped-bytes",)
            if isa.clipping_dot and element == U8 and op.weights.dtype == np.int8
            else ("clipped-words",)
        ]
    if isa.byte_dot and element.bits == 8 and layer.weights_fit_bytes:
        return [("matrix",), ("bytes",)]
    return [("words",)]


def _pass_weights(layer: Layer, passes: tuple[DotKind, ...]) -> list[Array]:
    if len(passes) == 1:
        return [layer.centered_weights()]
    raw = layer.op.weights.astype(np.int16)
    return [raw, layer.centered_weights() - raw]


def _stored_type(layer: Layer, dot: Dot) -> Element:
    """Widening in the loop costs a little, and halves the memory that a large layer takes and streams."""
    large = layer.op.weights.size * 2 > CACHE_BYTES
    return I8 if large and layer.weights_fit_bytes and not layer.op.clipped_pairs else dot.weight


def _groups_to_merge(layer: Layer, isa: Isa) -> int:
    """Narrow groups share a vector, with zeros for the weights between them."""
    op = layer.op
    outputs, inputs = op.output_channels // op.groups, op.weights.shape[-1]
    if op.clipped_pairs and (inputs % 2 or op.clipped_pairs == "tap-fastest"):
        return 1  # the zeros would change which products pair up
    depth = (isa.byte_dot or isa.word_dot).depth

    def cost(count: int) -> float:
        return ceil_div(count * outputs, isa.lanes) * (op.window.taps * ceil_div(count * inputs, depth) + 4) / count

    return min((count for count in range(1, isa.lanes + 1) if op.groups % count == 0), key=cost)


def _merged(weights: Array, groups: int, count: int) -> Array:
    """[output channel, tap, input channel within the merged group]."""
    channels, depth = len(weights), weights.shape[-1]
    rows = weights.reshape(channels, -1, depth)
    if count == 1:
        return rows
    spread = np.zeros((*rows.shape[:2], count, depth), rows.dtype)
    spread[np.arange(channels), :, np.arange(channels) * groups // channels % count] = rows
    return spread.reshape(channels, -1, count * depth)


def reduction_runs(layer: Layer, band: Band, groups: int) -> tuple[tuple[int, ...], int]:
    """The longest equal stretches in which the reduction's inputs lie together, as `Dense` wants them."""
    depth, kernel = layer.op.input_channels // groups, band.window.kernel
    places = band.tap_offsets().reshape(-1, 1) + np.arange(depth)
    places = (places.T if layer.op.clipped_pairs == "tap-fastest" else places).ravel()
    for length in (depth * math.prod(kernel[axis:]) for axis in range(4)):
        splits_pairs = layer.op.clipped_pairs and length % 2 and length < places.size
        if (np.diff(places.reshape(-1, length)) == 1).all() and not splits_pairs:
            return tuple(places[::length].tolist()), length
    return tuple(places.tolist()), 0


def product_of(layer: Layer, isa: Isa, row: Band, passes: tuple[DotKind, ...], groups: int) -> Product:
    op, output, dot = layer.op, layer.image("output"), dot_of(isa, passes[0])
    runs, run_length = reduction_runs(layer, row, groups)
    staged_row = row.row_stride * row.element.bytes * row.window.kernel[0]
    staged_row_cost = 3 * staged_row / isa.vector_bytes + 10
    return Product(
        images=layer.samples * output.size[0],
        rows=output.size[1],
        row_pixels=output.size[2],
        groups=groups,
        group_vectors=ceil_div(output.channels // groups, isa.lanes),
        steps=len(passes) * len(runs) * ceil_div(run_length or 1, dot.depth),
        row_bytes=staged_row * row.window.strides[1]
        + output.size[2]
        * sum(view.shape[4] * view.dtype.itemsize for name, view in layer.images.items() if name != "input"),
        row_cost=staged_row_cost * row.window.strides[1],
        halo_cost=staged_row_cost * max(row.window.spans[1] - row.window.strides[1], 0),
        weight_bytes=op.weights.size * _stored_type(layer, dot).bytes,
        finish_cost=8,
        dot_cost=dot.cost,
        registers=isa.registers - 1 - dot.spare_registers,
        pixel_multiple=dot.pixels_at_once,
    )
