"""Lowers TFLite and Circle graphs. Each module registers its operators with `node.lowers`."""

import pkgutil
from importlib import import_module

import numpy as np

from qconv.errors import InvalidValueError, UnsupportedError
from qconv.frontend.builder import Builder
from qconv.frontend.node import ACCELERATOR_CODE
from qconv.frontend.tflite.delegate import executing_profile
from qconv.frontend.tflite.node import REGISTRY, TfliteNode
from qconv.frontend.tflite.state import ACCESSES
from qconv.graph.source import SourceGraph, SourceNode

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

OPERATORS = frozenset(REGISTRY)

_CONTROL_FLOW = ("IF", "CALL", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE")
_MOST_PLACES = 5


def check_supported(source: SourceGraph) -> None:
    """Refuse, in one message, everything that no input or profile can make runnable."""
    places: dict[str, list[str]] = {}
    for index, node in enumerate(source.nodes):
        if reason := why_unsupported(source, node):
            places.setdefault(f"{node.kind!r}: {reason}", []).append(f"{index} ({node.name!r})")
    lines = [
        f"  {what}, at node {', '.join(where[:_MOST_PLACES])}"
        + (f" and {len(where) - _MOST_PLACES} more" if len(where) > _MOST_PLACES else "")
        for what, where in places.items()
    ]
    if lines:
        raise UnsupportedError("\n".join(["unsupported operators:", *lines]))


def why_unsupported(source: SourceGraph, node: SourceNode) -> str | None:
    if operator := REGISTRY.get(node.kind):
        return "; ".join(node.attributes.get("obstacles", ())) or operator.refusal(node)
    if node.kind.startswith("CUSTOM"):
        return ACCELERATOR_CODE.get(node.kind, "a custom operator")
    return "control flow" if node.kind in _CONTROL_FLOW else "not implemented"


def lower_nodes(source: SourceGraph, builder: Builder) -> None:
    for name, tensor in source.tensors.items():
        if tensor.data is not None and name in source.variables:
            builder.declare(name, tensor.data, tensor.quantization)
        elif tensor.data is not None:
            builder.constant(tensor.data, name, tensor.quantization)
    for origin in source.nodes:
        with builder.at(origin), np.errstate(all="ignore"):  # extreme scales overflow, as they do in the runtime
            operator, node = REGISTRY[origin.kind], TfliteNode(origin, builder, source)
            if origin.kind in ACCESSES:
                operator.lower(node)
                continue
            if not (all(map(node.has, range(operator.least))) and origin.outputs and all(origin.outputs)):
                raise InvalidValueError(
                    f"expected {operator.least} input(s) and an output, got {origin.inputs} and {origin.outputs}"
                )
            node.profile = executing_profile(node)
            builder.state_features(origin.kind, node.features())
            activation = node.option("fused_activation_function", "none")
            node.learn({"operator": origin.kind, "type": node.data.dtype.name, "activation": activation})
            operator.lower(node)
            if missing := [name for name in origin.outputs if name not in builder.tensors]:
                raise InvalidValueError(f"expected no further outputs, got {missing}")
