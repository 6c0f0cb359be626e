"""Steps for resizes."""

import numpy as np

from qconv.arithmetic.types import Array
from qconv.compiler.images import image_of, in_three_dimensions
from qconv.compiler.steps import KernelStep
from qconv.compiler.views import View
from qconv.graph.ops.tflite_only import Bilinear, FixedPointBilinear, FloatBilinear
from qconv.graph.window import Window
from qconv.kernels.bilinear import Resize


def bilinear_step(op: Bilinear, source: View, target: View) -> KernelStep:
    """For bytes, whose weighted sums fit 32 bits."""
    _, views = in_three_dimensions(Window.of((1, 1)), {"input": source, "output": target})
    fixed_point = (op.bits, op.rounding) if isinstance(op, FixedPointBilinear) else None
    one, dtype = (1 << fixed_point[0], np.int32) if fixed_point else (1, np.float32)
    constants = {}
    for name, axis, stride in (("row", op.rows, source.strides[1]), ("column", op.columns, source.strides[2])):
        constants[f"{name}_offsets"] = np.stack([axis.first, axis.second], axis=1).astype(np.int64) * stride
        constants[f"{name}_weights"] = np.stack([one - axis.weight, axis.weight], axis=1).astype(dtype)
    weights_first = op.weights_first if isinstance(op, FloatBilinear) else True
    kernel = Resize(image_of(views["input"]), image_of(views["output"]), fixed_point, weights_first)
    return KernelStep(kernel, target.shape[0] * target.shape[1], views, lambda: constants, 2.5 * target.size)


def repeats_of(indices: Array | None, size: int) -> int:
    """How often constant indices repeat each of `size` places in turn, as a nearest resize does. Otherwise 0."""
    if indices is None or indices.ndim != 1:
        return 0
    repeats = indices.size // size
    return repeats if np.array_equal(indices, np.arange(size).repeat(repeats)) else 0
