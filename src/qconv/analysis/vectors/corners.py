"""Cases that real inputs seldom reach. Each is a whole layer with the kind, types and rule of its original."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qconv.analysis.inspection_hazards import centered_weights, sum_bounds
from qconv.analysis.vectors.case import Case
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import Array, type_range
from qconv.frontend.facts import layer_kind
from qconv.graph.ops.conv import TransposedConv
from qconv.graph.window import Window

# Few bits, so that products tie exactly in every precision; with right shifts, no shift and a left shift.
_TYING_MULTIPLIERS = (3 / 8, 1 / 2, 1 / 4, 3 / 4, 1 / 8, 5 / 16, 1 / 64, 3 / 2)


def corner_cases(layer: Case) -> Iterator[Case]:
    if requantizer := layer.op.requantizer:
        yield _ties(layer, requantizer)
        yield _clamps(layer, requantizer)
    yield _extremes(layer)


def _ties(layer: Case, own: Requantizer) -> Case:
    """Every sum from -128 to 127, through multipliers that put many of them exactly between two outputs."""
    width = min(own.rule.vector_width, layer.op.output_channels + 1)
    channels = len(_TYING_MULTIPLIERS) if width == 1 else 2 * width - 1  # one whole vector and the longest tail
    multipliers = np.resize(_TYING_MULTIPLIERS, 1 if own.multipliers.size == 1 else channels)
    # Mid-range, so that negative ties show; odd, so that it matters whether it is added before a tie goes to even.
    zero_point = (sum(type_range(own.dtype)) + 1) // 2 + 1
    requantizer = Requantizer.of(own.rule, multipliers, zero_point, own.dtype)
    return _sweep("ties", layer, requantizer, np.full(channels, -128), 256)


def _clamps(layer: Case, own: Requantizer) -> Case:
    """The layer's own multipliers, on both sides of the steps next to each clamp and at the accumulator's ends."""
    count = layer.op.output_channels
    steps = (own.low, own.low + 1, own.high, own.high + 1)
    copies = 1 if own.multipliers.size == 1 else len(steps) + 2
    requantizer = replace(
        own,
        real_multipliers=np.tile(own.real_multipliers, copies),
        multipliers=np.tile(own.multipliers, copies),
        shifts=np.tile(own.shifts, copies),
    )
    largest = 2 ** (47 if layer.op.wide else 31) - 1  # 64-bit sums meet a 16-bit multiplier, so they stop at 48 bits
    largest = min(largest, layer.op.accumulator.largest) if layer.op.accumulator else largest
    first_sums = requantizer.least_sums(np.repeat([*steps, 0, 0], count), largest - 1) - 1
    first_sums[-2 * count :] = np.repeat([-largest - 1, largest - 1], count)
    return _sweep("clamps", layer, requantizer, first_sums, 2)


def _sweep(purpose: str, layer: Case, requantizer: Requantizer, first_sums: Array, length: int) -> Case:
    """A layer with one tap and weights of one, whose channels count up from `first_sums` as the input does."""
    op, channels = layer.op, len(first_sums)
    rank, groups = op.window.rank, channels if layer_kind(op) == "depthwise" else 1
    low, high = type_range(layer.input.dtype)
    first_input = int(np.clip(0, low, high - length + 1))
    ramp = np.arange(first_input, first_input + length).astype(layer.input.dtype)
    swept = replace(
        op,
        weights=np.ones((channels, *[1] * rank, 1), op.weights.dtype),
        weight_zero_points=np.zeros(channels, np.int64),
        bias=first_sums.astype(np.int64),
        input_zero_point=first_input,
        window=Window.of([1] * rank),
        groups=groups,
        requantizer=requantizer,
    )
    return Case(purpose, swept, np.repeat(ramp[:, None], groups, axis=1).reshape(*[1] * rank, length, groups))


def _extremes(layer: Case) -> Case:
    """The layer's own weights under four windows: the lowest sum of each group, the highest, all low and all high."""
    op, dtype = layer.op, layer.input.dtype
    kernel, transposed = op.window.kernel, isinstance(op, TransposedConv)
    op = replace(op, window=Window.of(kernel, pads=[size - 1 for size in kernel] * 2 if transposed else None))
    low, high = type_range(dtype)
    lowest, highest = (bound.reshape(op.groups, -1) for bound in sum_bounds(op, dtype))
    weights = centered_weights(op).reshape(op.groups, -1, *op.weights.shape[1:])
    windows = []
    for channels, ends in ((lowest.argmin(axis=1), (low, high)), (highest.argmax(axis=1), (high, low))):
        by_group = np.where(weights[np.arange(op.groups), channels] > 0, *ends)
        window = np.moveaxis(by_group, 0, -2).reshape(*kernel, op.input_channels)
        windows.append(np.flip(window, tuple(range(len(kernel)))) if transposed else window)
    windows += [np.full_like(windows[0], end) for end in (low, high)]
    return Case("extremes", op, np.stack(windows).astype(dtype))
