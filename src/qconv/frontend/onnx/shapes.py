"""Constants made from shapes and numbers."""

import numpy as np

from qconv.arithmetic.types import FLOAT32
from qconv.errors import InvalidValueError
from qconv.frontend.onnx.node import OnnxNode, lowers, required
from qconv.frontend.onnx.tensors import Outcome


@lowers("Shape", unread=(0,))
def _shape(node: OnnxNode) -> Outcome:
    shape = node.input().shape
    return np.array(shape[node.attribute("start", int, 0) : node.attribute("end", int, len(shape))], np.int64)


@lowers("Size", unread=(0,))
def _size(node: OnnxNode) -> Outcome:
    return np.array(node.input().size, np.int64)


@lowers("ConstantOfShape", constants=(0,))
def _constant_of_shape(node: OnnxNode) -> Outcome:
    shape, fill = tuple(required("shape", node.listed(0))), node.attribute("value", np.ndarray, np.zeros(1, FLOAT32))
    if fill.size != 1:
        raise InvalidValueError(f"value: expected one, got shape {fill.shape}")
    node.builder.limits.check_tensor(node.origin.name, shape, fill.itemsize)
    return np.broadcast_to(fill.reshape(()), shape)


@lowers("Range", inputs=3, constants=(0, 1, 2))
def _range(node: OnnxNode) -> Outcome:
    start, limit, step = (node.scalar(index) for index in range(3))
    count = np.ceil((np.float64(limit) - np.float64(start)) / np.float64(step))
    if not np.isfinite(count):
        raise InvalidValueError(f"expected a finite range, got {start} to {limit} in steps of {step}")
    node.builder.limits.check_tensor(node.origin.name, (length := max(int(count), 0),), 8)
    node.builder.budget.spend(8 * length)
    if node.is_onnxruntime and length:  # it adds one step after another
        return np.cumsum(np.concatenate([start[None], np.full(length - 1, step)]), dtype=start.dtype)
    return (start + np.arange(length) * step).astype(start.dtype)
