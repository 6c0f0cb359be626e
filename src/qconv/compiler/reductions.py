"""Steps for pools, means and softmaxes."""

import math

import numpy as np

from qconv.arithmetic.types import FLOAT32, type_range
from qconv.codegen.isa import Isa
from qconv.codegen.vector import element_of
from qconv.compiler.images import image_of, in_three_dimensions
from qconv.compiler.steps import KernelStep
from qconv.compiler.views import View
from qconv.graph.ops.elementwise import Quantize
from qconv.graph.ops.onnx_only import FloatMean
from qconv.graph.ops.reduction import (
    AveragePool,
    DividedSoftmax,
    FloatAveragePool,
    Pool,
    ReciprocalSoftmax,
    Softmax,
    Sum,
)
from qconv.graph.tensor import Shape
from qconv.graph.window import Window
from qconv.kernels.base import Constants, Kernel, uniform
from qconv.kernels.float_mean import AlignedMean
from qconv.kernels.formulas import FromFloat, formula_for
from qconv.kernels.narrowing import Limit
from qconv.kernels.pooling import Average, FloatAverage, Maximum, RescaledSum
from qconv.kernels.rescaling import Rescaling
from qconv.kernels.softmax import FloatSoftmax, IntegerSoftmax


def pool_step(op: Pool, source: View, target: View) -> KernelStep:
    """The views are channels-last."""
    window, views = in_three_dimensions(op.window, {"input": source, "output": target})
    limit = Limit(target.dtype, 0, op.bounds)
    fields, constants = (image_of(views["input"]), window, image_of(views["output"]), limit.narrowing()), limit.pack()
    kernel: Kernel
    if isinstance(op, FloatAveragePool):
        kernel = FloatAverage(*fields, op.counts_padding)
        for name, quantization in (("input", op.input), ("output", op.output)):
            constants[name] = np.array([quantization.scale, quantization.zero_point], np.float32)
    else:
        kernel = Average(*fields) if isinstance(op, AveragePool) else Maximum(*fields)
    return _by_rows(kernel, window, views, constants)


def sum_step(op: Sum, source: View, target: View, isa: Isa) -> KernelStep:
    """The views are [outer, summed, channels], with one summed place in `target`."""
    (_, count, channels), (low, high) = source.shape, type_range(source.dtype)
    window, views = in_three_dimensions(Window.of((count,)), {"input": source, "output": target})
    rescaling = Rescaling.of(op.requantizer, count * max(high - op.input_zero_point, op.input_zero_point - low))
    limit = Limit.after(op.requantizer, rescaling.leaves_zero_point)
    # A tail's rounding needs the literal form, whose constants can be read from any channel on.
    if op.requantizer.rule.vector_width > 1:
        limit, rescaling = Limit.after(op.requantizer, False), Rescaling(op.requantizer.rule, "literal")
    lanes = np.minimum(np.arange(channels + channels % 2 + isa.vector_bytes), channels - 1)
    constants = limit.pack() | rescaling.pack(op.requantizer, lanes, channels)
    constants["bias"] = np.array([rescaling.sum_offset - count * op.input_zero_point]).astype(np.int32)
    kernel = RescaledSum(image_of(views["input"]), window, image_of(views["output"]), limit.narrowing(), rescaling)
    return _by_rows(kernel, window, views, constants)


def has_kernel(op: Sum | FloatMean, shape: Shape) -> bool:
    """The kernels run along the last axis that is kept."""
    if isinstance(op, Sum):
        tail_is_elsewhere = op.requantizer.rule.vector_width > 1 and op.keep_axes and len(shape) - 1 in op.axes
        return op.requantizer.multipliers.size == 1 and not tail_is_elsewhere
    kept = len(shape) - len(op.sum.axes)
    trailing = kept > 0 and op.sum.axes == tuple(range(kept, len(shape)))
    return op.sum.order == "aligned-lanes" and trailing and shape[kept - 1] % 4 == 0 and math.prod(shape[kept:]) >= 11


def float_mean_step(op: FloatMean, source: View, target: View, isa: Isa) -> KernelStep:
    """The views are as for `sum_step`."""
    window, views = in_three_dimensions(Window.of(source.shape[1:2]), {"input": source, "output": target})
    quantize = Quantize(quantization=op.output, dtype=op.dtype, rounding="half-even")
    formula, constants = formula_for(quantize, FLOAT32, isa.lanes) or (None, {})
    assert isinstance(formula, FromFloat)
    constants["input"] = uniform([op.input.scale, op.input.zero_point], np.float32)
    constants["phases"] = np.arange(isa.lanes, dtype=np.int32) % 4
    return _by_rows(AlignedMean(image_of(views["input"]), image_of(views["output"]), formula), window, views, constants)


def _by_rows(kernel: Kernel, window: Window, views: dict[str, View], constants: Constants) -> KernelStep:
    samples, planes, rows, _, _ = views["output"].shape
    work = views["output"].size * window.taps / 6
    return KernelStep(kernel, samples * planes * rows, views, lambda: constants, work)


def softmax_step(op: Softmax, source: View, target: View) -> KernelStep:
    """The views are dense."""
    fields = (source.shape[-1], element_of(source.dtype), element_of(target.dtype))
    constants = {"exponentials": op.exponentials, "zero_point": np.array([op.zero_point], np.int64)}
    kernel: Kernel = IntegerSoftmax(*fields)
    if isinstance(op, DividedSoftmax | ReciprocalSoftmax):
        kernel = FloatSoftmax(*fields, divides=isinstance(op, DividedSoftmax))
        constants["factor"] = np.array([op.steps if isinstance(op, DividedSoftmax) else op.scale], np.float32)
    views = {"input": source, "output": target}
    return KernelStep(kernel, source.size // source.shape[-1], views, lambda: constants, 25.0 * source.size)
