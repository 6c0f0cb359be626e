"""What the dense families decide before they tile a layer: the dot product, the runs of inputs and the workload."""

import math
from functools import lru_cache

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I8, U8, Element
from qconv.kernels.band import Band
from qconv.kernels.base import ceil_div
from qconv.kernels.convolution import Convolution
from qconv.kernels.tile import DotKind, Tile
from qconv.kernels.tiling import CACHE_BYTES, Tiling, Workload
from qconv.kernels.window_sums import window_sum_cost


def steps_of(runs: tuple[int, ...], run_length: int, dot: Dot) -> int:
    return len(runs) * ceil_div(run_length, dot.depth) if run_length else ceil_div(len(runs), dot.depth)


def block_lanes(per_group: int, groups: int, width: int) -> Array:
    """The output channel in each lane of each block. A group's last block is filled up with its last channel."""
    within = np.minimum(np.arange(ceil_div(per_group, width) * width), per_group - 1)
    return (within + np.arange(groups)[:, None] * per_group).ravel()


def tile_for(tiling: Tiling, stored: Element, pixels: int, dot: Dot, isa: Isa, weight_bytes: int) -> Tile:
    """Weights that come from afar are prefetched, a block ahead, spread over the tiles of a band."""
    round_bytes = dot.unroll * tiling.vectors * isa.lanes * dot.depth * stored.bytes
    share = ceil_div(round_bytes, ceil_div(pixels, tiling.pixels))
    return Tile(tiling.pixels, tiling.vectors, stored, share if weight_bytes > CACHE_BYTES // 8 else 0)


def clipping_kind(conv: Convolution, isa: Isa) -> DotKind:
    has_types = conv.image("input").element == U8 and conv.op.weights.dtype == np.int8
    return "clipped-bytes" if isa.clipping_dot and has_types else "clipped-words"


def pass_choices(conv: Convolution, isa: Isa) -> list[tuple[DotKind, ...]]:
    op, element = conv.op, conv.image("input").element
    if op.wide:
        return [("long",)]
    if op.clipped_pairs:
        # Raw weights clip, so their zero points take a pass of their own.
        return [("clipped-words", "pairs") if op.weight_zero_points.any() else (clipping_kind(conv, isa),)]
    if not (isa.matrix_dot and element.bits == 8 and conv.can_keep_bytes):
        return [("words",)]
    # A matrix instruction may need two pixels, and summing the windows does not pay in the smallest layers.
    wanted: dict[DotKind, bool] = {
        "matrix": True,
        "bytes": isa.matrix_dot.pixels_at_once > 1,
        "words": not conv.weights_fit_bytes,
    }
    return [(kind,) for kind in wanted if wanted[kind]]


def pass_weights(conv: Convolution, passes: tuple[DotKind, ...]) -> list[Array]:
    if len(passes) == 1:
        return [conv.centered_weights()]
    raw = conv.op.weights.astype(np.int16)
    return [raw, conv.centered_weights() - raw]


def stored_type(conv: Convolution, dot: Dot) -> Element:
    """Widening in the loop costs a little, and halves the memory that a large layer or a single row must stream."""
    op = conv.op
    streams = op.weights.size * 2 > CACHE_BYTES or math.prod(conv.image("output").size) == 1
    return I8 if streams and conv.can_keep_bytes and not op.clipped_pairs else dot.weight


def groups_to_merge(conv: Convolution, isa: Isa) -> int:
    """Narrow groups share a vector, with zeros for the weights between them."""
    op = conv.op
    outputs, inputs = op.output_channels // op.groups, op.weights.shape[-1]
    if op.clipped_pairs and (inputs % 2 or op.clipped_pairs == "tap-fastest"):
        return 1  # the zeros would change which products pair up
    depth = (isa.byte_dot or isa.word_dot).depth

    def cost(count: int) -> float:
        return ceil_div(count * outputs, isa.lanes) * (op.window.taps * ceil_div(count * inputs, depth) + 4) / count

    return min((count for count in range(1, isa.lanes + 1) if op.groups % count == 0), key=cost)


def merged_weights(weights: Array, groups: int, count: int) -> Array:
    """[output channel, tap, input channel within the merged group]."""
    channels, depth = len(weights), weights.shape[-1]
    rows = weights.reshape(channels, -1, depth)
    if count == 1:
        return rows
    spread = np.zeros((*rows.shape[:2], count, depth), rows.dtype)
    spread[np.arange(channels), :, np.arange(channels) * groups // channels % count] = rows
    return spread.reshape(channels, -1, count * depth)


def reduction_runs(conv: Convolution, band: Band, groups: int) -> tuple[tuple[int, ...], int]:
    """The longest equal stretches in which the reduction's inputs lie together, as `Dense` wants them."""
    return _runs_in(band, conv.op.input_channels // groups, conv.op.clipped_pairs)


@lru_cache(maxsize=64)  # each family asks, for each of a model's repeated blocks
def _runs_in(band: Band, depth: int, clipped_pairs: str | None) -> tuple[tuple[int, ...], int]:
    places = band.tap_offsets().reshape(-1, 1) + np.arange(depth)
    places = (places.T if clipped_pairs == "tap-fastest" else places).ravel()
    for length in (depth * math.prod(band.window.kernel[axis:]) for axis in range(4)):
        splits_pairs = clipped_pairs and length % 2 and length < places.size
        if (np.diff(places.reshape(-1, length)) == 1).all() and not splits_pairs:
            return tuple(places[::length].tolist()), length
    return tuple(places.tolist()), 0


def workload_of(
    conv: Convolution, isa: Isa, row: Band, dot: Dot, groups: int, steps: int, sums_windows: bool = False
) -> Workload:
    op, output = conv.op, conv.image("output")
    staged_row = row.row_stride * row.element.bytes * row.window.kernel[0]
    staged_row_cost = 3 * staged_row / isa.vector_bytes + 10
    runs, run_length = reduction_runs(conv, row, groups) if sums_windows else ((), 0)
    summing = sums_windows * output.size[2] * window_sum_cost(isa, dot, len(runs), run_length)
    return Workload(
        images=conv.samples * output.size[0],
        rows=output.size[1],
        row_pixels=output.size[2],
        groups=groups,
        group_vectors=ceil_div(output.channels // groups, isa.lanes),
        steps=steps,
        row_bytes=staged_row * row.window.strides[1]
        + output.size[2]
        * sum(
            view.shape[4] * view.dtype.itemsize
            for name, view in conv.images.items()
            if name != "input" and any(view.strides[1:4])
        ),
        row_cost=staged_row_cost * row.window.strides[1] + summing,
        halo_cost=staged_row_cost * max(row.window.spans[1] - row.window.strides[1], 0),
        weight_bytes=op.weights.size,
        finish_cost=max(conv.recipe.program.cost * (not conv.recipe.program.is_light), 8) + 4 * sums_windows,
        dot_cost=dot.cost,
        registers=isa.registers - 1 - dot.spare_registers,
        vector_bytes=steps * dot.depth * dot.weight.bytes * isa.lanes,
        crossing_cost=None if output.size[2] == 1 else 2 + 2 * math.prod(row.window.kernel[: 2 + (groups > 1)]),
        pixel_multiple=dot.pixels_at_once,
    )
