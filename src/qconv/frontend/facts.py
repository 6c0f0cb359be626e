"""What a profile's conditions can ask about a layer with weights. docs/profiles.md explains each fact."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qconv.arithmetic.overrides import Facts
from qconv.arithmetic.profile import LayerKind
from qconv.arithmetic.types import INT8, DType
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.conv import Conv, TransposedConv
from qconv.graph.tensor import Shape


def layer_kind(op: Conv) -> LayerKind:
    """The kind that a convolution's shape suggests, for formats with one operator for all of them."""
    if isinstance(op, TransposedConv):
        return "transposed"
    if op.window.rank == 0:
        return "fully_connected"
    if op.groups == 1:
        return "conv"
    return "depthwise" if op.weights.shape[-1] == 1 else "grouped"


def layer_facts(
    op: Conv, shape: Shape, dtype: DType, multipliers: ArrayLike = (), kind: LayerKind | None = None
) -> Facts:
    """For an input of this shape and type."""
    op.check()
    batch, image, _ = split_layout(shape, op.window.rank, op.channels_last)
    output, multipliers = op.output_size(image), np.ravel(multipliers)
    facts: dict[str, Any] = {
        "kind": kind or layer_kind(op),
        "type": dtype.name,
        "positions": math.prod(batch + output),
        "channels": op.output_channels,
        "groups": op.groups,
        "group_channels": op.output_channels // op.groups,
        "group_inputs": op.weights.shape[-1],
        "products": op.weights[0].size,
        "wide": op.wide,
        "taps": op.window.taps,
        "lowest_weights": _lowest_weights(op),
    }
    if multipliers.size:
        facts |= {"multiplier": float(np.abs(multipliers).max()), "per_channel": multipliers.size > 1}
    return facts | dict(_of_window(op, image, output) if op.window.rank else ())


def _lowest_weights(op: Conv) -> int:
    if op.weights.dtype != INT8 or op.weights.min() > -128:
        return 0
    return int((op.weights == -128).reshape(op.output_channels, -1).sum(axis=1).max())


def _of_window(op: Conv, image: Shape, output: Shape) -> Iterator[tuple[str, Any]]:
    window = op.window
    alike = {"kernel": window.kernel, "stride": window.strides, "dilation": window.dilations}
    alike |= {"pad": window.before + window.after}
    yield from ((name, sizes[0]) for name, sizes in alike.items() if len(set(sizes)) == 1)
    yield from {"height": math.prod(image[:-1]), "width": image[-1], "thin": min(image) == 1 < max(image)}.items()
    yield from {"kernel_height": math.prod(window.kernel[:-1]), "largest_stride": max(window.strides)}.items()
    yield "step", window.strides[-1] * op.input_channels
    yield "overhang", (output[-1] - 1) * window.strides[-1] + window.spans[-1] - image[-1]
    if isinstance(op, TransposedConv):
        axes = zip(image, output, window.strides, window.spans, strict=True)
        yield "regular", all(found in (size * step, (size - 1) * step + span) for size, found, step, span in axes)
