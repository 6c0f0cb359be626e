"""Light operators on any type."""

import numpy as np

from qconv.arithmetic.rounding import Array
from qconv.errors import InvalidValueError
from qconv.graph.ops.general import ArgMax, Cast, Gather, Ufunc
from qconv.reference.engine import compute


@compute.register
def _ufunc(op: Ufunc, *inputs: Array) -> Array:
    return np.asarray(getattr(np, op.function)(*inputs)).astype(inputs[0].dtype, copy=False)


@compute.register
def _cast(op: Cast, x: Array) -> Array:
    return x.astype(op.dtype)


@compute.register
def _gather(op: Gather, x: Array, indices: Array) -> Array:
    size = x.shape[op.axis]
    if (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise InvalidValueError(f"gather: expected indices into {size} entries, got {outside.flat[0]}")
    return np.take(x, indices, axis=op.axis)


@compute.register
def _arg_max(op: ArgMax, x: Array) -> Array:
    return np.asarray(x.argmax(axis=op.axis), op.dtype)
