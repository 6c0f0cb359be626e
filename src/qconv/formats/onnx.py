"""Reads ONNX files. Attributes become plain values, and `Constant` nodes become tensors."""

from dataclasses import replace
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from qconv.arithmetic.types import FLOAT32, Array
from qconv.errors import InvalidValueError, UnsupportedError
from qconv.formats.external import ExternalData
from qconv.formats.onnx_edges import described_edges
from qconv.formats.onnx_schema import NEWEST_OPSET, AttributeProto, ModelProto, NodeProto, ValueInfoProto
from qconv.formats.onnx_tensors import element_type, read_tensor
from qconv.graph.limits import Limits
from qconv.graph.source import SourceGraph, SourceNode, SourceTensor, writers_first

_OLDEST_OPSET = 10
_FIRST_IR_WITH_DEFAULTS = 4  # before it, every initializer had to be listed among the inputs
_STANDARD_DOMAINS = ("", "ai.onnx")
_TYPE_ATTRIBUTES = ("to", "output_dtype", "precision")


def read(content: bytes, external: ExternalData, limits: Limits) -> SourceGraph:
    model = _parse(content)
    graph, opset = model.graph, _opset(model)
    limits.check("nodes", len(graph.node), "number of nodes")
    if graph.sparse_initializer:
        raise UnsupportedError("sparse initializers are not supported")
    stored = [(_text(t.name), read_tensor(t, _text(t.name), external, limits)) for t in graph.initializer]
    nodes = [_node(node, index, external, limits) for index, node in enumerate(graph.node)]
    stored += [_constant(node) for node in nodes if node.kind == "Constant"]
    tensors: dict[str, SourceTensor] = {}
    for name, data in stored:
        if name in tensors:
            raise InvalidValueError(f"tensor {name!r} is given a value twice")
        tensors[name] = SourceTensor(name, data.shape, data.dtype, data=data)
    listed = [info.name for info in graph.input if model.ir_version >= _FIRST_IR_WITH_DEFAULTS]
    inputs = [_declared(info) for info in graph.input if info.name not in tensors]
    outputs = [_declared(info) for info in graph.output]
    source = SourceGraph(
        "onnx",
        {tensor.name: tensor for tensor in (*outputs, *inputs)} | tensors,
        tuple(writers_first([node for node in nodes if node.kind != "Constant"])),
        tuple(tensor.name for tensor in inputs),
        tuple(tensor.name for tensor in outputs),
        opset,
        frozenset(tensors.keys() & listed),
    )
    untyped = {info.name for info in graph.output if not info.type.tensor_type.elem_type}
    return replace(source, tensors=source.tensors | described_edges(source, untyped))


def _parse(content: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(content)
        if model.HasField("graph"):
            return model
    except (DecodeError, UnicodeDecodeError):
        pass
    # Every ONNX writer starts with the IR version, which is field 1.
    if content.startswith(b"\x08"):
        raise InvalidValueError("this looks like an ONNX model, but it is truncated or damaged")
    raise InvalidValueError(f"not an ONNX, TFLite or Circle model: it starts with {content[:12]!r}")


def _opset(model: ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS]
    if not versions:
        if any(node.domain in _STANDARD_DOMAINS for node in model.graph.node):
            raise InvalidValueError("the model names no ONNX opset: it is truncated or damaged")
        return NEWEST_OPSET
    if not _OLDEST_OPSET <= versions[-1] <= NEWEST_OPSET:
        raise UnsupportedError(f"expected an ONNX opset from {_OLDEST_OPSET} to {NEWEST_OPSET}, found {versions[-1]}")
    return versions[-1]


def _text(value: str | bytes) -> str:
    """Protobuf hands over bytes where a string is not UTF-8."""
    if isinstance(value, bytes):
        raise InvalidValueError(f"expected a name in UTF-8, found {value[:40]!r}: the file is damaged")
    return value


def _declared(info: ValueInfoProto) -> SourceTensor:
    name, declared = _text(info.name), info.type.tensor_type
    if not name:
        raise InvalidValueError("an input or output has no name")
    if (kind := info.type.WhichOneof("value")) not in ("tensor_type", None):
        raise UnsupportedError(f"{name!r}: expected a tensor, found a {kind}")
    if not declared.elem_type:
        return SourceTensor(name, None, FLOAT32)
    sizes = tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else _text(size.dim_param) or None
        for size in declared.shape.dim
    )
    dtype = element_type(declared.elem_type, f"tensor {name!r}")
    return SourceTensor(name, sizes if declared.HasField("shape") else None, dtype)


def _node(node: NodeProto, index: int, external: ExternalData, limits: Limits) -> SourceNode:
    kind = _text(node.op_type) if node.domain in _STANDARD_DOMAINS else f"{_text(node.domain)}.{_text(node.op_type)}"
    inputs, outputs = tuple(map(_text, node.input)), tuple(map(_text, node.output))
    name = _text(node.name) or next(filter(None, outputs), f"#{index}")
    attributes = {_text(a.name): _attribute(a, f"{name}.{_text(a.name)}", external, limits) for a in node.attribute}
    return SourceNode(kind, name, inputs, outputs, attributes)


def _attribute(attribute: AttributeProto, name: str, external: ExternalData, limits: Limits) -> Any:
    match attribute.type:
        case AttributeProto.INT if attribute.name in _TYPE_ATTRIBUTES:
            return element_type(attribute.i, f"attribute {name!r}") if attribute.i else None
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS:
            return np.array(attribute.ints, np.int64)
        case AttributeProto.FLOATS:
            return np.array(attribute.floats, np.float32)
        case AttributeProto.TENSOR:
            return read_tensor(attribute.t, name, external, limits)
    # No supported operator takes a subgraph or the like, so the name of its type is enough for a message.
    return f"<{AttributeProto.AttributeType.Name(attribute.type)}>"


def _constant(node: SourceNode) -> tuple[str, Array]:
    values = list(node.attributes.values())
    if len(node.outputs) != 1 or len(values) != 1 or not isinstance(values[0], int | float | np.ndarray):
        raise InvalidValueError(f"Constant node {node.name!r}: expected one output and one numeric value")
    return node.outputs[0], np.asarray(values[0], np.float32 if isinstance(values[0], float) else None)
