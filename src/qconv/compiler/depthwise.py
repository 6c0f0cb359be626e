"""Steps for the depthwise kernel."""

import math

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.generic import packed_order
from qconv.codegen.vector import U8
from qconv.compiler.layer import Layer
from qconv.compiler.steps import KernelStep
from qconv.compiler.tiling import band_heights, elapsed
from qconv.kernels.band import Image
from qconv.kernels.base import Constants, ceil_div, cover_starts
from qconv.kernels.depthwise import Depthwise
from qconv.kernels.tile import DotKind, dot_of

_MOST_TAPS = 81  # the code grows with every tap
_MOST_DOTS = 200
_NO_TAP = -1
_WHOLE_VECTOR_COST = 0.87  # interleaving bytes before widening them takes fewer shuffles
_FOLDED_COST = 1.3  # pixels seen as one share no columns


def depthwise_step(layer: Layer, isa: Isa, threads: int) -> KernelStep | None:
    op, source, output, window = layer.op, layer.image("input"), layer.image("output"), layer.op.window
    if not 1 < op.groups == source.channels == output.channels or window.taps > _MOST_TAPS:
        return None
    if op.wide or op.clipped_pairs:
        return None
    kind: DotKind = "bytes" if isa.byte_dot and source.element.bits == 8 and layer.weights_fit_bytes else "words"
    dot, axis = dot_of(isa, kind), 1 if output.size[2] == 1 else 2
    groups, pixels_under_window = (
        _tap_groups(window.kernel, axis, dot.depth),
        ceil_div(window.spans[axis], window.strides[axis]),
    )

    widths = {dot.depth: 1.0}
    if dot.depth == 2 and source.element.bits == 8 and 4 * (pixels_under_window + 1) <= isa.registers:
        widths[4] = _WHOLE_VECTOR_COST
    can_fold = window.strides[2] == 1 and output.strides[3] == output.channels
    folds = [count for count in range(1, 4 * isa.lanes + 1) if output.size[2] % count == 0] if can_fold else [1]
    pixel_cost, vectors, fold = min(
        (ceil_div(fold * output.channels, v * isa.lanes) * v * cost / fold * (_FOLDED_COST if fold > 1 else 1), v, fold)
        for v, cost in widths.items()
        for fold in folds
    )
    folded, width, images = _folded(output, fold), vectors * isa.lanes, layer.samples * output.size[0]
    work = layer.samples * math.prod(output.size) * pixel_cost * (len(groups) * (dot.cost + 2) + 8)

    # Bytes are widened on the way to a register, since that moves half as much.
    staged = dot.input if kind == "bytes" else U8 if vectors > dot.depth else source.element
    row_bytes = layer.band(1, staged, False).row_stride * staged.bytes * window.strides[1] * window.kernel[0]

    def time_with(rows: int) -> float:
        tasks = images * ceil_div(output.size[1], rows)
        return elapsed(work + tasks * window.spans[1] * row_bytes / 10, tasks, threads)

    rows = min(band_heights(output.size[1], 2 * row_bytes, threads), key=time_with)
    band = layer.band(rows, staged, flips_sign=staged != source.element)
    length = folded.size[2] if axis == 2 else output.size[1] - (band.count - 1) * rows
    most = min(8, length, max(_MOST_DOTS // (len(groups) * vectors), 1))
    if pixels_under_window * vectors > isa.registers - 4:
        most = min(most, (isa.registers - 2) // vectors)
    pixels = min(range(1, most + 1), key=lambda count: ceil_div(length, count) * (count + 0.7))

    # Where a group is filled up with the next column's tap, the next pixel may need the same group.
    offsets = band.tap_offsets().ravel()
    places = np.where(groups == _NO_TAP, offsets[groups[:, :1]], offsets[groups])
    if dot.depth == 2 and window.dilations[axis] == 1 and axis == 2:
        places[:, 1] += (groups[:, 1] == _NO_TAP) * source.channels
    kernel = Depthwise(band, folded, kind, tuple(map(tuple, places.tolist())), pixels, vectors, layer.epilogue)

    def pack() -> Constants:
        lanes: Array = cover_starts(folded.channels, width)[:, None] + np.array(packed_order(vectors, isa.lanes))
        lanes %= output.channels
        taps = np.pad(layer.centered_weights().reshape(output.channels, -1), ((0, 0), (0, 1)))
        weights = taps[lanes][..., groups].swapaxes(1, 2).astype(dot.weight.dtype_name, order="C")
        return layer.constants(band, lanes.ravel()) | {"weights": weights}

    return KernelStep(kernel, images * band.count, layer.views, pack, work, band.nbytes)


def _folded(output: Image, fold: int) -> Image:
    """With `fold` neighbouring pixels seen as one."""
    size, strides = (*output.size[:2], output.size[2] // fold), (*output.strides[:3], output.strides[3] * fold)
    return Image(output.element, size, output.channels * fold, strides)


def _tap_groups(kernel: tuple[int, ...], axis: int, depth: int) -> Array:
    """Tap numbers, `depth` to a row. Groups lie across the tile's `axis` where they can, to serve several pixels."""
    columns = np.moveaxis(np.arange(np.prod(kernel)).reshape(kernel), axis, 0).reshape(kernel[axis], -1).tolist()
    whole = len(columns[0]) // depth * depth
    groups = [column[start : start + depth] for column in columns for start in range(0, whole, depth)]
    if leftover := len(columns[0]) - whole:
        rest, size = [tap for column in columns for tap in column[whole:]], depth // leftover * leftover
        groups += [rest[start : start + size] for start in range(0, len(rest), size)]
    return np.array([group + [_NO_TAP] * (depth - len(group)) for group in groups])
