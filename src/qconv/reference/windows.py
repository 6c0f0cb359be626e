"""What a sliding window sees."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from qconv.arithmetic.types import Array
from qconv.graph.window import Window


def to_channels_last(x: Array, channels_last: bool) -> Array:
    return x if channels_last else np.moveaxis(x, 1, -1)


def from_channels_last(y: Array, channels_last: bool) -> Array:
    return y if channels_last else np.moveaxis(y, -1, 1)


def taps(x: Array, window: Window, padding: float) -> Iterator[Array]:
    """For each tap in row-major order, the value under it at every output position. `x` is channels-last."""
    if window.rank == 0:
        yield x
        return
    input_size = x.shape[1:-1]
    output_size = window.output_size(input_size)
    reach = [(count - 1) * stride + 1 for count, stride in zip(output_size, window.strides, strict=True)]
    padded_size = [size + span - 1 for size, span in zip(reach, window.spans, strict=True)]
    if 0 < math.prod(padded_size) <= 2 * math.prod(input_size):  # or else the padding itself would be the cost
        everywhere = replace(window, strides=(1,) * window.rank)
        padded = _under(x, everywhere, (0,) * window.rank, tuple(padded_size), padding)
        axes = zip(window.spans, window.dilations, reach, window.strides, strict=True)
        views = ([slice(at, at + size, stride) for at in range(0, span, step)] for span, step, size, stride in axes)
        yield from (padded[:, *view] for view in product(*views))
    else:
        yield from (_under(x, window, tap, output_size, padding) for tap in np.ndindex(window.kernel))


def _under(x: Array, window: Window, tap: tuple[int, ...], positions: tuple[int, ...], padding: float) -> Array:
    outputs, inputs = overlap(window, tap, positions, x.shape[1:-1])
    if x[inputs].shape[1:-1] == positions:
        return x[inputs]
    seen = np.full((len(x), *positions, x.shape[-1]), padding, x.dtype)
    seen[outputs] = x[inputs]
    return seen


def spread(x: Array, window: Window, output_size: tuple[int, ...]) -> Iterator[Array]:
    """`taps` for a transposed convolution. An output that a tap does not reach sees 0."""
    for tap in np.ndindex(window.kernel):
        seen = np.zeros((len(x), *output_size, x.shape[-1]), x.dtype)
        inputs, outputs = overlap(window, tap, x.shape[1:-1], output_size)
        seen[outputs] = x[inputs]
        yield seen


def overlap(
    window: Window, tap: tuple[int, ...], positions: tuple[int, ...], image: tuple[int, ...]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """The window positions at which `tap` lies inside the image, and where it then lies. Both span the batch."""
    inside, places = [slice(None)], [slice(None)]
    for axis, (count, size) in enumerate(zip(positions, image, strict=True)):
        stride, offset = window.strides[axis], tap[axis] * window.dilations[axis] - window.before[axis]
        first = max(0, -(offset // stride))
        end = max(first, min(count, -((offset - size) // stride)))
        inside.append(slice(first, end))
        places.append(slice(first * stride + offset, end * stride + offset, stride))
    return tuple(inside), tuple(places)
