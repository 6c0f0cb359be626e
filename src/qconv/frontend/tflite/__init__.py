"""Lowers TFLite and Circle graphs. Each module registers its operators with `node.lowers`."""

import numpy as np

from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.builder import Builder
from qconv.frontend.tflite import (  # noqa: F401
    binary,
    conversion,
    indexing,
    layers,
    mean,
    movement,
    reduction,
    resize,
    softmax,
    unary,
)
from qconv.frontend.tflite.delegate import executing_profile
from qconv.frontend.tflite.node import QUANTIZED_TYPES, REGISTRY, TfliteNode
from qconv.graph.source import SourceGraph, SourceNode

OPERATORS = frozenset(REGISTRY)

_CONTROL_FLOW = ("IF", "WHILE", "CALL", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE")
_STATEFUL = ("LSTM", "RNN", "GRU", "SVDF", "VAR_HANDLE", "_VARIABLE", "HASHTABLE")
_COMPILED = {
    "CUSTOM ethos-u": "code for an Ethos-U (use the file that Vela was given)",
    "CUSTOM edgetpu-custom-op": "code for an Edge TPU (use the file that its compiler was given)",
}
_MOST_PLACES = 5


def check_supported(source: SourceGraph) -> None:
    """Refuse, in one message, everything that no input or profile can make runnable."""
    places: dict[str, list[str]] = {}
    for index, node in enumerate(source.nodes):
        if reason := _why_unsupported(source, node):
            places.setdefault(f"{node.kind!r}: {reason}", []).append(f"{index} ({node.name!r})")
    lines = [
        f"  {what}, at node {', '.join(where[:_MOST_PLACES])}"
        + (f" and {len(where) - _MOST_PLACES} more" if len(where) > _MOST_PLACES else "")
        for what, where in places.items()
    ]
    if not any(tensor.dtype in QUANTIZED_TYPES for tensor in source.tensors.values()):
        raise UnsupportedError("\n".join(["the model has no 8- or 16-bit tensor: quantize it first", *lines]))
    if lines:
        raise UnsupportedError("\n".join(["unsupported operators:", *lines]))


def _why_unsupported(source: SourceGraph, node: SourceNode) -> str | None:
    if node.kind.startswith("CUSTOM"):
        return _COMPILED.get(node.kind, "a custom operator")
    if node.kind in _CONTROL_FLOW:
        return "control flow"
    if node.kind not in REGISTRY:
        return "a stateful operator" if any(word in node.kind for word in _STATEFUL) else "not implemented"
    if obstacles := node.attributes.get("obstacles"):
        return "; ".join(obstacles)
    if node.kind in layers.OPERANDS and all(operands := [node.inputs[i : i + 1] for i in layers.OPERANDS[node.kind]]):
        x, weights = (source.tensors[name].dtype if name else None for (name,) in operands)
        if x is not None and x.kind == "f":
            hybrid = weights is not None and weights.kind != "f"
            return f"{x} activations with {weights} weights{' (a hybrid model)' * hybrid} need full quantization"
        if weights is not None and weights.itemsize > 1 and node.kind != "BATCH_MATMUL":
            return f"{weights} weights"
    return None


def lower_nodes(source: SourceGraph, builder: Builder) -> None:
    for name, tensor in source.tensors.items():
        if tensor.data is not None:
            builder.constant(tensor.data, name, tensor.quantization)
    for origin in source.nodes:
        with builder.at(origin), np.errstate(all="ignore"):  # extreme scales overflow, as they do in the runtime
            operator, node = REGISTRY[origin.kind], TfliteNode(origin, builder, source)
            if not (all(map(node.has, range(operator.least))) and origin.outputs and all(origin.outputs)):
                raise InvalidValueError(
                    f"expected {operator.least} input(s) and an output, got {origin.inputs} and {origin.outputs}"
                )
            node.profile = executing_profile(node)
            builder.state_features(origin.kind, node.features())
            operator.lower(node)
            if missing := [name for name in origin.outputs if name not in builder.tensors]:
                raise InvalidValueError(f"expected no further outputs, got {missing}")
