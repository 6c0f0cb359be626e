"""ONNX's element types and stored tensors."""

import math

import numpy as np

from qconv.arithmetic.types import Array, DType
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.formats.external import ExternalData
from qconv.formats.onnx_schema import TensorProto
from qconv.graph.limits import Limits

_DTYPES: dict[int, DType] = {
    TensorProto.BOOL: np.dtype(np.bool_),
    TensorProto.INT8: np.dtype(np.int8),
    TensorProto.UINT8: np.dtype(np.uint8),
    TensorProto.INT16: np.dtype(np.int16),
    TensorProto.UINT16: np.dtype(np.uint16),
    TensorProto.INT32: np.dtype(np.int32),
    TensorProto.UINT32: np.dtype(np.uint32),
    TensorProto.INT64: np.dtype(np.int64),
    TensorProto.UINT64: np.dtype(np.uint64),
    TensorProto.FLOAT16: np.dtype(np.float16),
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.DOUBLE: np.dtype(np.float64),
}


def element_type(code: int, what: str) -> DType:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise UnsupportedError(f"{what}: expected booleans, or integers or floats of 8 to 64 bits, found type {name}")
    return _DTYPES[code]


def read_tensor(tensor: TensorProto, name: str, external: ExternalData, limits: Limits) -> Array:
    what, shape = f"tensor {name!r}", tuple(tensor.dims)
    dtype = element_type(tensor.data_type, what)
    limits.check_tensor(name, shape, dtype.itemsize)
    if tensor.data_location == TensorProto.EXTERNAL:
        return _read_external(tensor, what, external, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    try:
        raw = tensor.HasField("raw_data")
        return (np.frombuffer(tensor.raw_data, dtype) if raw else _listed_values(tensor, dtype)).reshape(shape)
    except (ValueError, TypeError) as error:
        raise InvalidValueError(f"{what}: its data disagrees with its shape {shape} of {dtype}: {error}") from None


def _listed_values(tensor: TensorProto, dtype: DType) -> Array:
    """Floats have a field of their own type. The rest is stored widened, float16 as its bits."""
    if dtype.kind == "f" and dtype.itemsize > 2:
        return np.array(tensor.float_data or tensor.double_data, dtype)
    widened = (
        np.array(tensor.uint64_data, np.uint64)
        if tensor.uint64_data
        else np.array(tensor.int32_data or tensor.int64_data, np.int64)
    )
    return widened.astype(np.uint16).view(dtype) if dtype.kind == "f" else widened.astype(dtype)


def _read_external(tensor: TensorProto, what: str, external: ExternalData, size: int) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    what = f"{what} keeps its data in {location!r}"
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
    except ValueError as error:
        raise InvalidValueError(f"{what}: expected an offset and a length: {error}") from None
    if length != size:
        raise InvalidValueError(f"{what}: expected {size} bytes, found {length}")
    return external.read(location, offset, size, what)
