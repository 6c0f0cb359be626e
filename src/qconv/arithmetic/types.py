"""Element types."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.int64)
UINT8, UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
BYTE_TYPES = (INT8, UINT8)
FLOAT_TYPES = (FLOAT16, FLOAT32, FLOAT64)

INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1


@cache
def type_range(dtype: DType) -> tuple[int, int]:
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def code_range(dtype: DType, bits: int | None) -> tuple[int, int]:
    """Values of fewer than eight `bits` are held in bytes."""
    if not bits or bits >= 8:
        return type_range(dtype)
    lowest = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
    return lowest, lowest + 2**bits - 1


def every_value(dtype: DType) -> Array:
    """Of a narrow integer type, in order."""
    low, high = type_range(dtype)
    return np.arange(low, high + 1, dtype=dtype)


def lowest_finite(dtype: DType) -> float:
    return float(np.finfo(dtype).min) if dtype.kind == "f" else type_range(dtype)[0]
