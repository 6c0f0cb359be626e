"""Steps for the depthwise kernel."""

import numpy as np

from qconv.arithmetic.rounding import Array
from qconv.isa import Isa
from qconv.isa.generic import packed_order
from qconv.kernels.base import Constants, ceil_div, cover_starts
from qconv.kernels.depthwise import Depthwise
from qconv.kernels.tile import DotKind, dot_of
from qconv.plan.layer import Layer
from qconv.plan.steps import KernelStep
from qconv.plan.tiling import band_heights, elapsed

_MOST_TAPS = 81  # the code grows with every tap
_NO_TAP = -1


def depthwise_step(layer: Layer, isa: Isa, threads: int) -> KernelStep | None:
    op, source, output = layer.op, layer.image("input"), layer.image("output")
    if not 1 < op.groups == source.channels == output.channels or op.window.taps > _MOST_TAPS:
        return None
    if op.wide or op.clipped_pairs:
        return None
    kind: DotKind = "bytes" if isa.byte_dot and source.element.bits == 8 and layer.weights_fit_bytes else "words"
    dot = dot_of(isa, kind)
    width, flips_sign = dot.depth * isa.lanes, dot.input.bits == 8 and dot.input != source.element
    axis = 1 if output.size[2] == 1 else 2
    groups = _tap_groups(op.window.kernel, axis, dot.depth)

    staged = source.element if kind == "words" else dot.input  # widening on the way to a register moves half as much
    row = layer.band(1, staged, flips_sign)
    row_bytes = row.row_stride * staged.bytes * op.window.strides[1] * op.window.kernel[0]
    pixel_cost = ceil_div(output.channels, width) * dot.depth * (len(groups) * (dot.cost + 1) + 6)
    work = layer.samples * np.prod(output.size) * pixel_cost
    images = layer.samples * output.size[0]

    def time_with(rows: int) -> float:
        halo = op.window.spans[1] * row_bytes / 10
        return elapsed(work + (tasks := images * ceil_div(output.size[1], rows)) * halo, tasks, threads)

    rows = min(band_heights(output.size[1], 2 * row_bytes, threads), key=time_with)
    band = layer.band(rows, staged, flips_sign)
    length = output.size[2] if axis == 2 else output.size[1] - (band.count - 1) * rows
    most = min((isa.registers - 2) // dot.depth, 8, length)
    pixels = min(range(1, most + 1), key=lambda count: ceil_div(length, count) * (count + 0.7))

    # Where a group is filled up with the next column's taps, the next pixel may need the same group.
    offsets = band.tap_offsets().ravel()
    places = np.where(groups == _NO_TAP, offsets[groups[:, :1]], offsets[groups])
    if dot.depth == 2 and op.window.dilations[axis] == 1 and axis == 2:
        places[:, 1] += (groups[:, 1] == _NO_TAP) * source.channels
    kernel = Depthwise(band, output, kind, tuple(map(tuple, places.tolist())), pixels, layer.epilogue)

    def pack() -> Constants:
        lanes: Array = cover_starts(output.channels, width)[:, None] + np.array(packed_order(dot.depth, isa.lanes))
        lanes = np.minimum(lanes, output.channels - 1)
        taps = np.pad(layer.centered_weights().reshape(output.channels, -1), ((0, 0), (0, 1)))
        weights = taps[lanes][..., groups].swapaxes(1, 2).astype(dot.weight.dtype_name, order="C")
        return layer.constants(band, lanes.ravel()) | {"weights": weights}

    return KernelStep(kernel, images * band.count, layer.views, pack, float(work), band.nbytes)


def _tap_groups(kernel: tuple[int, ...], axis: int, depth: int) -> Array:
    """Tap numbers, `depth` to a row. Groups lie across the tile's `axis` where they can, to serve several pixels."""
    columns = np.moveaxis(np.arange(np.prod(kernel)).reshape(kernel), axis, 0).reshape(kernel[axis], -1).tolist()
    whole = len(columns[0]) // depth * depth
    groups = [column[start : start + depth] for column in columns for start in range(0, whole, depth)]
    if leftover := len(columns[0]) - whole:
        rest, size = [tap for column in columns for tap in column[whole:]], depth // leftover * leftover
        groups += [rest[start : start + size] for start in range(0, len(rest), size)]
    return np.array([group + [_NO_TAP] * (depth - len(group)) for group in groups])
