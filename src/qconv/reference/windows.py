"""What a sliding window sees."""

from collections.abc import Iterator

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
    for tap in np.ndindex(window.kernel):
        seen = np.full((len(x), *output_size, x.shape[-1]), padding, x.dtype)
        outputs, inputs = overlap(window, tap, output_size, input_size)
        seen[outputs] = x[inputs]
        yield seen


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
