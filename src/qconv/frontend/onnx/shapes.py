"""Constants made from shapes and numbers."""

import numpy as np

from qconv.arithmetic.types import FLOAT32
from qconv.errors import InvalidValueError
from qconv.frontend.onnx.call import Call, operator, required
from qconv.frontend.onnx.context import Value
from qconv.frontend.onnx.movement import held, shape_of


@operator("Shape")
def _shape(call: Call) -> Value:
    shape = shape_of(held(call))
    return np.array(shape[call.attribute("start", int, 0) : call.attribute("end", int, len(shape))], np.int64)


@operator("Size")
def _size(call: Call) -> Value:
    return np.array(call.input().size, np.int64)


@operator("ConstantOfShape")
def _constant_of_shape(call: Call) -> Value:
    shape, fill = tuple(required("shape", call.indices(0))), call.attribute("value", np.ndarray, np.zeros(1, FLOAT32))
    if fill.size != 1:
        raise InvalidValueError(f"value: expected one, got shape {fill.shape}")
    call.context.builder.limits.check_tensor(call.node.name, shape, fill.itemsize)
    return np.broadcast_to(fill.reshape(()), shape)


@operator("Range", inputs=3)
def _range(call: Call) -> Value:
    start, limit, step = (call.scalar(index) for index in range(3))
    count = np.ceil((np.float64(limit) - np.float64(start)) / np.float64(step))
    if not np.isfinite(count):
        raise InvalidValueError(f"expected a finite range, got {start} to {limit} in steps of {step}")
    call.context.builder.limits.check_tensor(call.node.name, (length := max(int(count), 0),), 8)
    return (start + np.arange(length) * step).astype(start.dtype)
