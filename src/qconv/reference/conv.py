"""Convolutions and matrix products. Integer sums stay far below 2**53, so floats form them exactly."""

import math
import operator
from collections.abc import Iterable
from functools import reduce

import numpy as np

from qconv.arithmetic.expr import fma
from qconv.arithmetic.summation import ProductOrder
from qconv.arithmetic.types import FLOAT32, INT16, INT32, INT64, Array, type_range
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.ops.matmul import MatMul
from qconv.reference.engine import CACHED_VALUES, compute
from qconv.reference.windows import from_channels_last, overlap, spread, taps, to_channels_last


@compute.register
def _conv(op: Conv, x: Array, zero_point: Array | None = None) -> Array:
    if op.order:
        return from_channels_last(_float_sums(op, op.order, to_channels_last(x, op.channels_last)), op.channels_last)
    return finished(op, accumulators(op, x, zero_point))


def finished(op: Conv, sums: Array) -> Array:
    """The output, from what `accumulators` gives."""
    if not op.requantizer:
        return from_channels_last(sums.astype(np.int32), op.channels_last)
    rows = sums.reshape(-1, op.output_channels)
    parts = np.array_split(rows, max(rows.size // CACHED_VALUES, 1))
    y = np.concatenate([op.requantizer.apply(part) for part in parts])
    return from_channels_last(y.reshape(sums.shape), op.channels_last)


def accumulators(op: Conv, x: Array, zero_point: Array | None = None) -> Array:
    """What the runtime's accumulators hold, bias included, with channels last. `x` is in the file's layout."""
    x = to_channels_last(x, op.channels_last)
    input_zero_point = op.input_zero_point if zero_point is None else zero_point.item()
    exact, dtype = _exact_sums(op, x, input_zero_point), INT64 if op.wide else INT32
    sums: Array = (exact if exact.dtype == FLOAT32 else exact.astype(INT64)).astype(dtype)
    sums += op.bias.astype(dtype)
    if op.clipped_pairs:
        sums += _clipping_error(op, x, input_zero_point).astype(dtype)
    return op.accumulator.held(sums) if op.accumulator else sums


def _exact_sums(op: Conv, x: Array, input_zero_point: int) -> Array:
    weights = op.weights.reshape(op.output_channels, op.window.taps, -1).astype(np.float32)
    weights -= op.weight_zero_points[:, None, None].astype(np.float32)
    span = max(abs(end - input_zero_point) for end in type_range(x.dtype))
    real = np.float32 if span * np.abs(weights).sum(axis=(1, 2), dtype=np.float64).max() <= 2**24 else np.float64
    x, tap_weights = np.subtract(x, input_zero_point, dtype=real), weights.astype(real, copy=False).swapaxes(0, 1)
    if not isinstance(op, TransposedConv):
        terms = (grouped_dot(seen, w, op.groups) for seen, w in zip(taps(x, op.window, 0), tap_weights, strict=True))
        return reduce(operator.iadd, terms)
    sums = np.zeros((len(x), *op.output_size(x.shape[1:-1]), op.output_channels))
    for tap, w in zip(np.ndindex(op.window.kernel), tap_weights, strict=True):
        inputs, outputs = overlap(op.window, tap, x.shape[1:-1], sums.shape[1:-1])
        sums[outputs] += grouped_dot(x[inputs], w, op.groups)
    return sums


def grouped_dot(x: Array, weights: Array, groups: int) -> Array:
    """[..., input channel] times [output channel, input channel within the group]."""
    channels, depth = weights.shape
    if channels == groups and depth == 1:
        return x * weights[:, 0]
    by_group = x.reshape(-1, groups, depth).swapaxes(0, 1) @ weights.reshape(groups, -1, depth).swapaxes(1, 2)
    return by_group.swapaxes(0, 1).reshape(*x.shape[:-1], channels)


def _clipping_error(op: Conv, x: Array, input_zero_point: int) -> Array:
    """What saturating each pair of raw products at 16 bits adds to the exact sums."""
    seen = np.stack(list(taps(x.astype(INT32 if x.itemsize > 1 else INT16), op.window, input_zero_point)))
    positions, depth = seen.shape[1:-1], op.weights.shape[-1]
    seen = seen.reshape(op.window.taps, -1, op.groups, depth).transpose(2, 0, 3, 1)  # group, tap, channel, position
    weights = op.weights.reshape(op.output_channels, op.window.taps, depth)
    if op.clipped_pairs == "tap-fastest":
        seen, weights = seen.swapaxes(1, 2), weights.swapaxes(1, 2)
    seen = seen.reshape(op.groups, op.window.taps * depth, seen.shape[-1])
    error = np.zeros((op.output_channels, seen.shape[-1]), np.int64)
    flat = weights.reshape(op.output_channels, -1).astype(np.int32)
    # No byte exceeds 255 in magnitude, so only weights that total more than 128 can reach 2**15.
    risky = np.argwhere(np.abs(flat[:, :-1:2] + flat[:, 1::2]) > 128) * (1, 2)
    for part in np.array_split(risky, max(len(risky) * seen.shape[-1] // (4 * CACHED_VALUES), 1)):
        channels, first = part.T
        groups = channels * op.groups // op.output_channels
        pairs = seen[groups, first] * flat[channels, first, None]
        pairs += seen[groups, first + 1] * flat[channels, first + 1, None]
        rows, places = np.nonzero((pairs < -32768) | (pairs > 32767))
        np.add.at(error, (channels[rows], places), np.clip(pairs[rows, places], -32768, 32767) - pairs[rows, places])
    return error.T.reshape(*positions, op.output_channels)


def _in_order(blocks: Iterable[Iterable[tuple[Array, Array]]], order: ProductOrder, start: Array) -> Array:
    """The sum of the products of these pairs. Only a chain may `start` from other values than 0."""
    total = start
    for block in blocks:
        part = start
        for a, b in block:
            part = fma(a, b, part) if order.fused else part + a * b
        total = part if order.is_chain else total + part
    return total


def _float_sums(op: Conv, order: ProductOrder, x: Array) -> Array:
    depth, size = op.weights.shape[-1], op.output_size(x.shape[1:-1] if op.window.rank else ())
    positions = (len(x), *size) if op.window.rank else x.shape[:-1]
    seen = spread(x, op.window, size) if isinstance(op, TransposedConv) else taps(x, op.window, 0)
    # For each term, the inputs as [group, 1, position] and the weights as [group, filter, 1].
    inputs = [term for tap in seen for term in tap.reshape(-1, op.groups, 1, depth).transpose(3, 1, 2, 0).copy()]
    weights = np.moveaxis(op.weights.reshape(op.groups, -1, 1, len(inputs)), -1, 0)
    blocks = (((inputs[at], weights[at]) for at in block) for block in op.float_blocks())
    sums = _in_order(blocks, order, op.bias.reshape(op.groups, -1, 1).repeat(math.prod(positions), axis=-1))
    return sums.reshape(op.output_channels, sums.shape[-1]).T.reshape(*positions, op.output_channels)


@compute.register
def _matmul(op: MatMul, a: Array, b: Array) -> Array:
    if op.order:
        blocks = (((a[..., at, None], b[..., at, None, :]) for at in block) for block in op.order.blocks(a.shape[-1]))
        return _in_order(blocks, op.order, a[..., :0] @ b[..., :0, :])
    if a.dtype != INT16:
        sums = a @ b
    else:
        a, b = a.astype(np.float64), b.astype(np.float64)
        pairs = (a[..., at : at + 2] @ b[..., at : at + 2, :] for at in range(0, a.shape[-1], 2))
        exact = sum(np.clip(pair, -32768, 32767) for pair in pairs) if op.clips_pairs and a.shape[-1] else a @ b
        sums = np.asarray(exact).astype(np.int64).astype(np.int32)
    return op.requantizer.apply(sums) if op.requantizer else sums
