"""Pools, and the reductions that need no rescale."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic import elementwise
from qconv.arithmetic.expr import expect
from qconv.arithmetic.types import FLOAT32, INT32, INT64
from qconv.errors import UnsupportedError
from qconv.frontend.compositions.indexing import arg_extreme
from qconv.frontend.compositions.normalization import l2_normalization
from qconv.frontend.compositions.pooling import average_pool
from qconv.frontend.node import expect_rank, positive_axis
from qconv.frontend.tflite import float_sums
from qconv.frontend.tflite.node import TfliteNode, lowers, quantization_of, same_quantization
from qconv.graph.ops.map import Map
from qconv.graph.ops.reduction import Pool, Reduce, Reduction
from qconv.graph.tensor import Shape
from qconv.graph.window import Window

_REDUCTIONS: dict[str, Reduction] = {
    "MEAN": "sum",
    "SUM": "sum",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "product",
}


@lowers("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(node: TfliteNode) -> None:
    expect_rank(node.x, 4)
    window = node.window((node.option("filter_height"), node.option("filter_width")), node.x.shape[1:3])
    is_max, is_float = node.kind == "MAX_POOL_2D", node.x.dtype == FLOAT32
    if is_float and not is_max and node.rules.floats == "xnnpack":
        if float_sums.can_pool(node.x, window):
            node.finish_plain(*float_sums.average_pool(node.inner, node.x, window))
            return
        node.fidelity = "inexact"
    window = _trimmed(window, node.x.shape[1:3])
    bounds = None if is_float or node.activation == "none" else node.bounds()
    centre = quantization_of(node.x).zero_point if node.rules.average_centres and not (is_float or is_max) else 0
    largest = Pool(function="max", window=window, channels_last=True, bounds=bounds)
    op = largest if is_max else average_pool(window, True, node.x.dtype, bounds, node.rules.average_rounding, centre)
    if is_float:
        node.finish_plain(op, node.x)
        return
    if not same_quantization(node.x, node.y):  # TFLite Micro refuses this, and LiteRT ignores the scales
        node.fidelity = "borrowed"
    node.finish(op, node.x)


def _trimmed(window: Window, image: Shape) -> Window:
    """The window less the taps that never reach the image, so that an absurd size costs nothing."""
    before, after = (tuple(map(min, pads, image)) for pads in (window.before, window.after))
    lost = np.subtract(window.before, before) + np.subtract(window.after, after)
    return replace(window, kernel=tuple(np.subtract(window.kernel, lost).tolist()), before=before, after=after)


def reduced_axes(node: TfliteNode) -> tuple[int, ...]:
    return tuple(sorted({positive_axis(axis, len(node.x.shape)) for axis in node.integers(1)}))


@lowers("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", inputs=2, constants=(1,))
def plain_reduce(node: TfliteNode) -> None:
    x, function, axes = node.x, _REDUCTIONS[node.kind], reduced_axes(node)
    if function not in ("max", "min"):
        expect(x, (FLOAT32,) if node.kind == "MEAN" else (FLOAT32, INT32, INT64))
    if x.dtype == FLOAT32 and function == "sum" and x.size and node.rules.floats == "xnnpack":
        _reduce_as_xnnpack(node, axes)
        return
    if x.dtype == FLOAT32 and function not in ("max", "min") and node.rules.floats != "reference":
        node.fidelity = "inexact"
    mean = Map(elementwise.mean, count=math.prod(x.shape[axis] for axis in axes)) if node.kind == "MEAN" else None
    node.finish(Reduce(function, axes, bool(node.option("keep_dims")), finish=mean), x)


def _reduce_as_xnnpack(node: TfliteNode, axes: tuple[int, ...]) -> None:
    """It merges a square into the sum that follows. That shows only with AVX-512, whose kernel fuses the two."""
    x, writer, squares, lanes = node.x, node.writer(node.x), False, node.rules.float_lanes
    fuses = node.rules.merges_nodes and lanes == 16
    if fuses and writer and writer.kind in ("SQUARE", "MUL") and len(set(writer.inputs)) == 1:
        squares = writer.attributes.get("fused_activation_function", "none") == "none"
        x = node.tensor(writer.inputs[0]) if squares else x
    if squares or axes[-1] == len(x.shape) - 1:  # these depend on the CPU
        node.fidelity = "inexact"
    keeps_axes = bool(node.option("keep_dims"))
    node.finish(*float_sums.reduction(node.inner, x, axes, keeps_axes, node.kind == "MEAN", squares, lanes))


@lowers("L2_NORMALIZATION")
def _l2_normalization(node: TfliteNode) -> None:
    if node.activation != "none":
        raise UnsupportedError(f"fused activation: expected none, got {node.activation!r}")
    zero_point = 0 if node.x.dtype == FLOAT32 else quantization_of(node.x).zero_point
    node.finish(*l2_normalization(node.inner, node.x, zero_point))


@lowers("ARG_MAX", "ARG_MIN", inputs=2, constants=(1,))
def _arg_max(node: TfliteNode) -> None:
    x, axis = node.x, positive_axis(node.integers(1, 1)[0], len(node.x.shape))
    dtype = INT64 if node.y.dtype == INT64 else INT32
    node.finish(*arg_extreme(node.inner, x, axis, node.kind == "ARG_MAX", last=False, keep_axis=False, dtype=dtype))
