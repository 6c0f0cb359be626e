"""Reads TFLite and Circle files, whose schemas share their tables.

What qconv cannot run (a sparse tensor, say) is no error here. It becomes the "obstacles" attribute of the nodes it
touches, so that one message can list everything unsupported.
"""

import math
import re
import struct
from collections import Counter
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from flatbuffers.number_types import Int8Flags, Int32Flags, Uint32Flags

from qconv.arithmetic.types import BYTE_TYPES, INT16, UINT8, Array, DType, type_range
from qconv.errors import InvalidValueError, QConvError, UnsupportedError
from qconv.formats.external import ExternalData
from qconv.graph.limits import Limits
from qconv.graph.source import SourceGraph, SourceNode, SourceTensor
from qconv.graph.tensor import Quantization, Shape

_DTYPES = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
_OPTION_ENUMS = {
    "padding": "Padding",
    "fused_activation_function": "ActivationFunctionType",
    "quantized_bias_type": "TensorType",
    "mode": "MirrorPadMode",
}
# The operators whose table of options is not named after them.
_OPTION_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "POOL_2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "REDUCER"),
    "L2_NORMALIZATION": "L2_NORM",
}
_TFLITE_NAMES = {"adjoint_lhs": "adj_x", "adjoint_rhs": "adj_y"}
# Two fields are read by slot: the `tflite` package rewrites the first and predates the second.
_BUILTIN_CODE_SLOT, _STORED_ELSEWHERE_SLOT = 10, 24


def read(content: bytes, external: ExternalData, limits: Limits) -> SourceGraph:
    """The first subgraph, which is the one that runtimes run. Constants are views of `content`."""
    reader = _Reader(content, limits)
    try:
        return reader.graph()
    except QConvError:
        raise
    except (struct.error, TypeError, ValueError):  # how flatbuffers and NumPy report an offset that leaves the file
        raise InvalidValueError(
            f"the {reader.format} file is truncated or damaged: {reader.place} lies outside its {len(content):,} bytes"
        ) from None


@cache
def _schema_class(package: str, name: str) -> Any:
    return getattr(import_module(f"{package}.{name}"), name)


@cache
def _enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if isinstance(value, int) and name[0] != "_"}


@cache
def _option_getters(table: type) -> dict[str, str]:
    """The method that reads each field of an options table, by the field's name in the schema."""
    methods = {name for name in vars(table) if name[0].isupper()}
    fields = [name for name in methods if not re.search("^Init$|^GetRootAs|Identifier$|AsNumpy$|Length$|IsNone$", name)]
    return {
        re.sub("(?<=.)([A-Z])", r"_\1", name).lower(): f"{name}AsNumpy" if f"{name}Length" in methods else name
        for name in sorted(fields)
    }


class _Reader:
    def __init__(self, content: bytes, limits: Limits) -> None:
        self.content, self.limits = content, limits
        self.is_circle = content[4:8] == b"CIR0"
        self.format = "Circle" if self.is_circle else "TFLite"
        self.place = "the header"
        self._package = "circle_schema.v0_10.circle" if self.is_circle else "tflite"
        self._tensors: dict[int, SourceTensor] = {}
        self._obstacles: dict[str, str] = {}
        # Tables may share a vector, so a small file could otherwise take quadratic time to read.
        self._allowance = 16 * len(content)

    def graph(self) -> SourceGraph:
        self._model = self._class("Model").GetRootAs(self.content, 0)
        if self._model.SubgraphsLength() < 1:
            raise InvalidValueError(f"the {self.format} file holds no graph")
        self._graph = graph = self._model.Subgraphs(0)
        self.limits.check("nodes", graph.OperatorsLength(), "number of nodes")
        self._names = self._unique_names()
        self.place = "the list of inputs and outputs"
        self._inputs, self._outputs = (
            dict.fromkeys(self._vector(v).tolist()) for v in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
        )
        inputs = tuple(self._tensor(index, "the graph's inputs").name for index in self._inputs)
        outputs = tuple(self._tensor(int(i), "the graph's outputs").name for i in self._vector(graph.OutputsAsNumpy()))
        nodes = tuple(self._node(index) for index in range(graph.OperatorsLength()))
        if obstacles := [self._obstacles[name] for name in outputs if name in self._obstacles]:
            written = {name for node in nodes for name in node.outputs}
            if not written.issuperset(outputs):
                raise UnsupportedError(f"unsupported output: {obstacles[0]}")
        tensors = {tensor.name: tensor for tensor in self._tensors.values()}
        return SourceGraph("circle" if self.is_circle else "tflite", tensors, nodes, inputs, outputs)

    def _class(self, name: str) -> Any:
        return _schema_class(self._package, name)

    def _enum(self, enum: str, value: int) -> str:
        return _enum_names(self._class(enum)).get(value, f"{enum} {value}")

    def _spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise InvalidValueError(f"the {self.format} file is damaged: its lists overlap, at {self.place}")

    def _vector(self, found: Array | int) -> Array:
        """The schema's accessors give 0 for an absent vector."""
        vector = found if isinstance(found, np.ndarray) else np.empty(0, np.int32)
        self._spend(vector.size)
        return vector

    def _text(self, found: bytes | None) -> str:
        self._spend(len(found or b""))
        return (found or b"").decode(errors="replace").replace("\0", "\ufffd")

    def _unique_names(self) -> list[str]:
        """The file's names. An empty or repeated one gets `#index`, and the first of equals keeps its own."""
        self.place = "the list of tensors"
        names = [self._text(self._graph.Tensors(index).Name()) for index in range(self._graph.TensorsLength())]
        taken, seen = {"", *names}, Counter({"": 1})
        for index, name in enumerate(names):
            seen[name] += 1
            if seen[name] > 1:
                while names[index] in taken:
                    names[index] += f"#{index}"
                taken.add(names[index])
        return names

    def _node(self, index: int) -> SourceNode:
        self.place = where = f"operator {index}"
        operator = self._graph.Operators(index)
        attributes = self._options(operator, kind := self._kind(operator.OpcodeIndex()))
        indices = [self._vector(v).tolist() for v in (operator.InputsAsNumpy(), operator.OutputsAsNumpy())]
        if kind.startswith("CUSTOM"):
            indices[0] = []  # it may list scratch tensors, which nothing writes; it is refused by name either way
        inputs, outputs = (tuple("" if i == -1 else self._tensor(i, where).name for i in side) for side in indices)
        if obstacles := [self._obstacles[name] for name in dict.fromkeys(inputs + outputs) if name in self._obstacles]:
            attributes["obstacles"] = tuple(obstacles)
        return SourceNode(kind, outputs[0] if outputs else "", inputs, outputs, attributes)

    def _kind(self, index: int) -> str:
        if index >= (count := self._model.OperatorCodesLength()):
            raise InvalidValueError(f"{self.place}: expected an operator code below {count}, found {index}")
        code = self._model.OperatorCodes(index)
        # Not the larger of the two, as is usual: that would turn Circle's negative codes into ADD.
        number = code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags) or code.DeprecatedBuiltinCode()
        kind = self._enum("BuiltinOperator", number)
        return f"CUSTOM {self._text(code.CustomCode())}" if kind == "CUSTOM" else kind

    def _options(self, operator: Any, kind: str) -> dict[str, Any]:
        """Runtimes take a table of another operator's type for no table."""
        name = _enum_names(self._class("BuiltinOptions")).get(operator.BuiltinOptionsType(), "NONE")
        is_own = name.upper() == f"{_OPTION_TABLES.get(kind, kind)}OPTIONS".replace("_", "")
        if not is_own or (table := operator.BuiltinOptions()) is None:
            return {}
        options = self._class(name)()
        options.Init(table.Bytes, table.Pos)
        attributes = {}
        for field, getter in _option_getters(self._class(name)).items():
            value = getattr(options, getter)()
            if getter.endswith("AsNumpy"):
                value = tuple(self._vector(value).tolist())
            field = _TFLITE_NAMES.get(field, field)
            attributes[field] = self._enum(_OPTION_ENUMS[field], value).lower() if field in _OPTION_ENUMS else value
        return attributes

    def _tensor(self, index: int, user: str) -> SourceTensor:
        if not 0 <= index < len(self._names):
            raise InvalidValueError(f"{user}: expected a tensor index below {len(self._names)}, found {index}")
        if index not in self._tensors:
            self.place = f"tensor {self._names[index]!r}"
            self._tensors[index] = self._read_tensor(index)
        return self._tensors[index]

    def _read_tensor(self, index: int) -> SourceTensor:
        tensor, name = self._graph.Tensors(index), self._names[index]
        type_name, shape = self._enum("TensorType", tensor.Type()), tuple(self._vector(tensor.ShapeAsNumpy()).tolist())
        dtype = np.dtype(type_name.lower()) if type_name in _DTYPES else UINT8
        self.limits.check_tensor(name, shape, dtype.itemsize)
        stored = self._buffer(tensor.Buffer())
        if obstacle := self._obstacle(tensor, type_name):
            self._obstacles[name] = f"{self.place} {obstacle}"
            has_value = stored.size or tensor.IsVariable() or self._is_stored_elsewhere(tensor)
            return SourceTensor(name, shape, dtype, data=np.zeros((), dtype) if has_value else None)
        count, data = math.prod(shape), None
        if stored.size and index not in self._inputs:
            if stored.size != count * dtype.itemsize:
                raise InvalidValueError(
                    f"{self.place}: expected {count * dtype.itemsize:,} bytes for {dtype} of shape {shape}, "
                    f"found a buffer of {stored.size:,}"
                )
            data = stored.view(dtype).reshape(shape)
        elif count == 0 and index not in self._inputs:
            data = np.zeros(shape, dtype)
        quantization = self._quantization(tensor.Quantization(), shape, dtype, data is not None)
        declared = shape if data is not None else self._declared_shape(tensor, index, shape)
        first_is_open = index in self._inputs and shape[:1] == (1,) and self._signature(tensor, shape)[0] == -1
        return SourceTensor(name, declared, dtype, quantization, data, first_is_open)

    def _is_stored_elsewhere(self, tensor: Any) -> bool:
        return bool(tensor._tab.GetSlot(_STORED_ELSEWHERE_SLOT, 0, Int8Flags if self.is_circle else Uint32Flags))

    def _obstacle(self, tensor: Any, type_name: str) -> str | None:
        if tensor.IsVariable():
            return "is a variable, which makes the model stateful"
        if type_name not in _DTYPES:
            return f"has type {type_name}"
        if tensor.Sparsity() is not None:
            return "is sparse"
        if self._is_stored_elsewhere(tensor):
            return "is compressed" if self.is_circle else "is stored in an external buffer"
        if (quantization := tensor.Quantization()) is not None and quantization.DetailsType():
            return "has blockwise or custom quantization"
        return None

    def _buffer(self, index: int) -> Array:
        if index == 0:  # reserved for tensors without data
            return np.empty(0, UINT8)
        if index >= (count := self._model.BuffersLength()):
            raise InvalidValueError(f"{self.place}: expected a buffer index below {count}, found {index}")
        buffer = self._model.Buffers(index)
        if buffer.Offset() > 1:  # large models keep their weights after the tables
            if buffer.Offset() + buffer.Size() > len(self.content):
                raise ValueError
            return np.frombuffer(self.content, UINT8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else np.empty(0, UINT8)

    def _signature(self, tensor: Any, shape: Shape) -> Shape:
        """The shape with -1 for each open size."""
        signature = tuple(self._vector(tensor.ShapeSignatureAsNumpy()).tolist())
        return signature if len(signature) == len(shape) else shape

    def _declared_shape(self, tensor: Any, index: int, shape: Shape) -> tuple[int | None, ...] | None:
        """`shape`, less the placeholders that stand for sizes which the input decides."""
        is_input = index in self._inputs
        if not shape and not is_input and not tensor.HasRank():
            return None
        signature = self._signature(tensor, shape)
        # An open batch axis is kept as it stands, since a model for one sample takes a stack anyway.
        first_open = 1 if is_input or index in self._outputs else 0
        return tuple(
            None if axis >= first_open and signature[axis] == -1 and size == 1 else size
            for axis, size in enumerate(shape)
        )

    def _quantization(self, table: Any, shape: Shape, dtype: DType, is_constant: bool) -> Quantization | None:
        if table is None or dtype.kind not in "iu" or not (scales := self._vector(table.ScaleAsNumpy())).size:
            return None
        zero_points = self._vector(table.ZeroPointAsNumpy())
        # Some files give a bias the axis of its depthwise filter.
        axis = 0 if len(shape) == 1 else table.QuantizedDimension()
        quantization = Quantization.of(scales, zero_points if zero_points.size else 0, axis)
        if dtype not in (*BYTE_TYPES, INT16):
            return quantization if is_constant else None  # no runtime computes with a bias's own scale
        if not is_constant and quantization.per_tensor and quantization.scale == 0:
            return None  # how old converters mark plain integers
        if (bad := scales[~np.isfinite(scales) | (np.signbit(scales) & (scales != 0))]).size:
            raise InvalidValueError(f"{self.place}: expected finite scales that are not negative, found {bad[0]}")
        low, high = type_range(dtype)
        if (bad := zero_points[(zero_points < low) | (zero_points > high)]).size:
            raise InvalidValueError(f"{self.place}: expected zero points from {low} to {high}, found {bad[0]}")
        if not quantization.per_tensor and not (
            0 <= axis < len(shape) and scales.size == shape[axis] and quantization.zero_points.size in (1, scales.size)
        ):
            raise InvalidValueError(
                f"{self.place}: expected one scale and zero point, or one for each index along axis {axis} of shape "
                f"{shape}; found {scales.size} scales and {zero_points.size} zero points"
            )
        return quantization
