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
from qconv.frontend.tflite.step import Step, axis_index, lowers, quantization_of, same_quantization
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
def _pool(step: Step) -> None:
    step.expect_rank(step.x, 4)
    window = step.window((step.option("filter_height"), step.option("filter_width")), step.x.shape[1:3])
    window = _trimmed(window, step.x.shape[1:3])
    is_max = step.node.kind == "MAX_POOL_2D"
    is_float = step.x.dtype == FLOAT32
    bounds = None if is_float or step.activation == "none" else step.bounds()
    largest = Pool(function="max", window=window, channels_last=True, bounds=bounds)
    op = largest if is_max else average_pool(window, True, step.x.dtype, bounds)
    if is_float:
        step.fidelity = None if is_max else "inexact"
        step.finish_plain(op, step.x)
        return
    if not same_quantization(step.x, step.y):  # TFLite Micro refuses this, and LiteRT ignores the scales
        step.fidelity = "borrowed"
    step.finish(op, step.x)


def _trimmed(window: Window, image: Shape) -> Window:
    """The window less the taps that never reach the image, so that an absurd size costs nothing."""
    before, after = (tuple(map(min, pads, image)) for pads in (window.before, window.after))
    lost = np.subtract(window.before, before) + np.subtract(window.after, after)
    return replace(window, kernel=tuple(np.subtract(window.kernel, lost).tolist()), before=before, after=after)


def reduced_axes(step: Step) -> tuple[int, ...]:
    return tuple(sorted({axis_index(axis, len(step.x.shape)) for axis in step.integers(1)}))


@lowers("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", inputs=2, constants=(1,))
def plain_reduce(step: Step) -> None:
    x, function, axes = step.x, _REDUCTIONS[step.node.kind], reduced_axes(step)
    if function not in ("max", "min"):
        expect(x, (FLOAT32,) if step.node.kind == "MEAN" else (FLOAT32, INT32, INT64))
        step.fidelity = "inexact" if x.dtype == FLOAT32 else None
    mean = Map(elementwise.mean, count=math.prod(x.shape[axis] for axis in axes)) if step.node.kind == "MEAN" else None
    step.finish(Reduce(function, axes, bool(step.option("keep_dims")), finish=mean), x)


@lowers("L2_NORMALIZATION")
def _l2_normalization(step: Step) -> None:
    if step.activation != "none":
        raise UnsupportedError(f"fused activation: expected none, got {step.activation!r}")
    if step.x.dtype == FLOAT32:
        step.fidelity = "inexact"
    zero_point = 0 if step.x.dtype == FLOAT32 else quantization_of(step.x).zero_point
    step.finish(*l2_normalization(step.inner, step.x, zero_point))


@lowers("ARG_MAX", "ARG_MIN", inputs=2, constants=(1,))
def _arg_max(step: Step) -> None:
    x, axis = step.x, axis_index(step.integers(1, 1)[0], len(step.x.shape))
    dtype = INT64 if step.y.dtype == INT64 else INT32
    step.finish(
        *arg_extreme(step.inner, x, axis, step.node.kind == "ARG_MAX", last=False, keep_axis=False, dtype=dtype)
    )
