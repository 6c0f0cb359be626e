"""Pools, and the reductions that need no rescale."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from qconv.arithmetic.types import FLOAT32, INT32, INT64
from qconv.errors import UnsupportedError
from qconv.frontend.tflite.step import Step, axis_index, lowers, quantization_of, same_quantization
from qconv.graph.ops.base import expect_dtype
from qconv.graph.ops.general import ArgMax, Reduce, Ufunc
from qconv.graph.ops.reduction import AveragePool, MaxPool
from qconv.graph.ops.tflite_only import FloatActivation, L2Normalization, PlainAveragePool
from qconv.graph.tensor import Shape
from qconv.graph.window import Window

_REDUCTIONS: dict[str, Literal["sum", "prod", "max", "min"]] = {
    "MEAN": "sum",
    "SUM": "sum",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
}


@lowers("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(step: Step) -> None:
    step.expect_rank(step.x, 4)
    window = step.window((step.option("filter_height"), step.option("filter_width")), step.x.shape[1:3])
    window = _trimmed(window, step.x.shape[1:3])
    is_max = step.node.kind == "MAX_POOL_2D"
    if step.x.dtype == FLOAT32:
        step.fidelity = None if is_max else "inexact"
        step.finish_plain(MaxPool(window=window, channels_last=True) if is_max else PlainAveragePool(window), step.x)
        return
    if not same_quantization(step.x, step.y):  # TFLite Micro refuses this, and LiteRT ignores the scales
        step.fidelity = "borrowed"
    bounds = None if step.activation == "none" else step.bounds()
    step.finish((MaxPool if is_max else AveragePool)(window=window, channels_last=True, bounds=bounds), step.x)


def _trimmed(window: Window, image: Shape) -> Window:
    """The window less the taps that never reach the image, so that an absurd size costs nothing."""
    before, after = (tuple(map(min, pads, image)) for pads in (window.before, window.after))
    lost = np.subtract(window.before, before) + np.subtract(window.after, after)
    return replace(window, kernel=tuple(np.subtract(window.kernel, lost).tolist()), before=before, after=after)


def reduced_axes(step: Step) -> tuple[int, ...]:
    return tuple(sorted({axis_index(axis, len(step.x.shape)) for axis in step.integers(1)}))


@lowers("REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", inputs=2)
def plain_reduce(step: Step) -> None:
    x, function, axes = step.x, _REDUCTIONS[step.node.kind], reduced_axes(step)
    if function not in ("max", "min"):
        expect_dtype(x, (FLOAT32,) if step.node.kind == "MEAN" else (FLOAT32, INT32, INT64))
        step.fidelity = "inexact" if x.dtype == FLOAT32 else None
    op = Reduce(function, axes, bool(step.option("keep_dims")))
    if step.node.kind == "MEAN":
        count = step.constant(math.prod(x.shape[axis] for axis in axes), FLOAT32)
        step.finish(Ufunc("divide"), step.inner(op, x), count)
    else:
        step.finish(op, x)


@lowers("L2_NORMALIZATION")
def _l2_normalization(step: Step) -> None:
    if step.activation != "none":
        raise UnsupportedError(f"fused activation: expected none, got {step.activation!r}")
    if step.x.dtype == FLOAT32:
        step.fidelity = "inexact"
        step.finish(FloatActivation("l2_normalization"), step.x)
    else:
        step.finish(L2Normalization(quantization_of(step.x).zero_point), step.x)


@lowers("ARG_MAX", "ARG_MIN", inputs=2)
def _arg_max(step: Step) -> None:
    x, axis = step.x, axis_index(step.integers(1, 1)[0], len(step.x.shape))
    if step.node.kind == "ARG_MIN":
        x = step.inner(Ufunc("negative" if x.dtype.kind == "f" else "invert"), x)
    step.finish(ArgMax(axis, INT64 if step.y.dtype == INT64 else INT32), x)
