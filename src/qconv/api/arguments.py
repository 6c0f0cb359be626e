"""Checks on the arguments of the single operators. Each names the argument, what was expected and what came."""

from collections.abc import Collection
from typing import Any

import numpy as np

from qconv.api.feeds import as_array
from qconv.arithmetic.types import INT64, Array, DType, type_range
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.graph.tensor import Shape


def tensor(name: str, value: Any, dtypes: Collection[DType], ranks: Collection[int]) -> Array:
    array = as_array(name, value)
    if array.dtype not in dtypes:
        raise InvalidTypeError(f"{name}: expected {' or '.join(map(str, dtypes))}, got {array.dtype}")
    if array.ndim not in ranks:
        raise InvalidValueError(f"{name}: expected rank {' or '.join(map(str, ranks))}, got shape {array.shape}")
    return array


def dtype(value: Any, dtypes: Collection[DType]) -> DType:
    for known in dtypes:
        if value is not None and known == value:
            return known
    raise InvalidTypeError(f"dtype: expected {' or '.join(map(str, dtypes))}, got {value!r}")


def scales(name: str, value: Any, channels: int | None = 1) -> Array:
    """One float32 scale, or one for each of `channels` (None allows any number)."""
    with np.errstate(over="ignore"):
        vector = _per_channel(name, as_array(name, value), channels).astype(np.float32)
    if not np.isfinite(vector).all():
        raise InvalidValueError(f"{name}: expected finite values, got {vector[~np.isfinite(vector)][0]}")
    return vector


def output_scale(name: str, value: Any) -> float:
    if (scale := float(scales(name, value)[0])) == 0:
        raise InvalidValueError(f"{name}: expected a scale that keeps the multiplier finite, got 0")
    return scale


def stated_dtype(value: Any) -> DType | None:
    """The type of a zero point, unless it is None or a plain integer, which take their tensor's."""
    return value.dtype if isinstance(value, np.ndarray | np.generic) and value.dtype != INT64 else None


def zero_points(name: str, value: Any, dtype: DType, channels: int = 1) -> Array:
    if stated_dtype(value) is not None and value.dtype != dtype:
        raise InvalidTypeError(f"{name}: expected {dtype} like its tensor, got {value.dtype}")
    return integers(name, 0 if value is None else value, type_range(dtype), channels)


def integers(name: str, value: Any, bounds: tuple[int, int], channels: int | None = 1) -> Array:
    """One int64 within `bounds`, or one for each of `channels` (None allows any number)."""
    vector = _per_channel(name, as_array(name, value), channels)
    if vector.dtype.kind not in "iu":
        raise InvalidTypeError(f"{name}: expected integers, got {vector.dtype}")
    if (outside := vector[(vector < bounds[0]) | (vector > bounds[1])]).size:
        raise InvalidValueError(f"{name}: expected values from {bounds[0]} to {bounds[1]}, got {outside[0]}")
    return vector.astype(np.int64)


def bias(value: Any, channels: int, dtypes: tuple[DType, ...]) -> Array:
    if value is None:
        return np.zeros(channels, np.int64)
    array = as_array("bias", value) if isinstance(value, list | tuple) else tensor("bias", value, dtypes, (1,))
    if array.shape != (channels,):
        raise InvalidValueError(f"bias: expected shape ({channels},), one for each output channel, got {array.shape}")
    return integers("bias", array, type_range(dtypes[-1]), channels)


def float_bias(value: Any, channels: int) -> Array:
    with np.errstate(over="ignore"):
        array = as_array("bias", value).astype(np.float32)
    if array.shape != (channels,):
        raise InvalidValueError(f"bias: expected shape ({channels},), one for each output channel, got {array.shape}")
    if not np.isfinite(array).all():
        raise InvalidValueError(f"bias: expected finite float32 values, got {array[~np.isfinite(array)][0]}")
    return array


def sizes(name: str, value: Any) -> Shape | None:
    """A list of integers such as strides or a shape."""
    if value is None:
        return None
    if not isinstance(value, list | tuple | range | np.ndarray) or getattr(value, "ndim", 1) != 1:
        raise InvalidTypeError(f"{name}: expected a list of integers, got {value!r}")
    if not all(isinstance(size, int | np.integer) for size in value):
        raise InvalidTypeError(f"{name}: expected a list of integers, got {value!r}")
    return tuple(map(int, value))


def choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    """One of `choices`, in any case, as text or as the bytes that a protobuf holds."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    for known in choices:
        if isinstance(text, str) and text.lower() == known.lower():
            return known
    raise InvalidValueError(f"{name}: expected one of {list(choices)}, got {value!r}")


def _per_channel(name: str, array: Array, channels: int | None) -> Array:
    if array.ndim > 1 or array.size == 0 or (channels is not None and array.size not in (1, channels)):
        vector = {1: "", None: " or a vector"}.get(channels, f" or shape ({channels},), one for each output channel")
        raise InvalidValueError(f"{name}: expected a scalar{vector}, got shape {array.shape}")
    return array.reshape(-1)
