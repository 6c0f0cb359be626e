"""Operators that only TFLite and Circle files have."""

from collections.abc import Callable

import numpy as np

from qconv.arithmetic.rounding import Array, shift_right, wrap_int32
from qconv.errors import InvalidValueError
from qconv.graph.ops.tflite_only import BatchMatMul, Divide, FloatActivation, GatherNd, Int16Softmax, PRelu
from qconv.reference.engine import compute


def _softmax(x: Array, beta: float) -> Array:
    e = np.exp((x - x.max(axis=-1, keepdims=True)).astype(np.float64) * beta)
    return e / e.sum(axis=-1, keepdims=True)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "clip": np.clip,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "logistic": lambda x: 1 / (1 + np.exp(-x.astype(np.float64))),
    "softmax": _softmax,
    "tanh": lambda x: np.tanh(x.astype(np.float64)),
}


@compute.register
def _float_activation(op: FloatActivation, x: Array) -> Array:
    return np.asarray(_FUNCTIONS[op.function](x, *op.parameters)).astype(x.dtype)


@compute.register
def _divide(op: Divide, a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.floor(a.astype(np.float64) / b).astype(a.dtype) if op.floors else a / b
    if not b.all():
        raise InvalidValueError("division: expected integer divisors other than 0")
    return a // b if op.floors else (a - np.fmod(a, b)) // b


@compute.register
def _prelu(op: PRelu, x: Array, slopes: Array) -> Array:
    x, slopes = np.broadcast_arrays(x.astype(np.int64) - op.zero_points[0], slopes.astype(np.int64) - op.zero_points[1])
    return np.where(x >= 0, op.above.apply(x), op.below.apply(wrap_int32(x * slopes))).reshape(x.shape)


@compute.register
def _batch_matmul(op: BatchMatMul, a: Array, b: Array) -> Array:
    sums = ((a.astype(np.float64) - op.zero_points[0]) @ (b.astype(np.float64) - op.zero_points[1])).astype(np.int64)
    return op.requantizer.apply(sums if a.itemsize > 1 else wrap_int32(sums))


@compute.register
def _int16_softmax(op: Int16Softmax, x: Array) -> Array:
    e = op.exponentials[x.max(axis=-1, keepdims=True).astype(np.intp) - x].astype(np.int64)
    total = e.sum(axis=-1, keepdims=True)
    bits = np.frexp(total)[1].astype(np.int64)
    fraction = np.clip(shift_right(total << 17, bits, "half-up") - 2**16, 0, 2**16 - 1)
    return np.clip(shift_right(e * op.reciprocals[fraction], bits - 1, "half-up"), 0, 32767).astype(np.int16)


@compute.register
def _gather_nd(op: GatherNd, x: Array, indices: Array) -> Array:
    if (outside := indices[((indices < 0) | (indices >= x.shape[: indices.shape[-1]])).any(axis=-1)]).size:
        raise InvalidValueError(f"gather: expected positions inside shape {x.shape}, got {outside[0].tolist()}")
    return x[tuple(np.moveaxis(indices, -1, 0))]
