"""Lowers ONNX graphs in the three forms that quantizers write: QOperator, QDQ and dynamic."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from qconv.errors import InvalidTypeError, UnsupportedError
from qconv.frontend.builder import Builder
from qconv.frontend.onnx import (  # noqa: F401
    activations,
    binary,
    conv,
    fused,
    indexing,
    matmul,
    movement,
    normalization,
    padding,
    pools,
    quantization,
    reductions,
    resize,
    shapes,
)
from qconv.frontend.onnx.layout import track_layout
from qconv.frontend.onnx.node import REGISTRY, OnnxNode
from qconv.frontend.onnx.rewrites import rewritten
from qconv.frontend.onnx.tensors import Pending, Tensors
from qconv.graph.source import SourceGraph, SourceNode

OPERATORS = tuple(sorted([*REGISTRY, "Constant"]))
"""Every supported operator. Those outside the standard domain carry their domain as a prefix."""

_CONTROL_FLOW = ("If", "Loop", "Scan")


def check_supported(source: SourceGraph) -> None:
    refused = defaultdict(list)
    for node in source.nodes:
        if reason := _refusal(node):
            refused[reason].append(node.name)
    if refused:
        places = (f"{reason} at {', '.join(map(repr, names))}" for reason, names in refused.items())
        raise UnsupportedError(f"unsupported operators: {'; '.join(places)}")
    for node in source.nodes:
        REGISTRY[node.kind].check_counts(node)
    narrow = any(tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2 for tensor in source.tensors.values())
    if not narrow and not any("Quantize" in node.kind for node in source.nodes):
        raise UnsupportedError("this model is not quantized: it has no 8- or 16-bit tensor")


def _refusal(node: SourceNode) -> str | None:
    if known := REGISTRY.get(node.kind):
        variant = known.refusal(node)
        return variant and f"{node.kind} with {variant}"
    kind = node.kind if node.kind.isprintable() and node.kind else repr(node.kind)
    return kind + (" (control flow)" if kind in _CONTROL_FLOW else " (custom operator)" if "." in kind else "")


def lower_nodes(source: SourceGraph, builder: Builder) -> None:
    # Scales come from the file, so the arithmetic on them may overflow as the runtime's does.
    with np.errstate(all="ignore"):
        if builder.profile.onnx.optimizes:
            source = rewritten(source)
        tensors = Tensors(source, builder)
        for node in source.nodes:
            _lower_node(tensors, node)
        for name in source.outputs:
            declared, found = source.tensors[name], tensors.tensor(name)
            if declared.shape is not None and declared.dtype != found.dtype:
                raise InvalidTypeError(f"output {name!r} is declared as {declared.dtype} but computed as {found.dtype}")


def _lower_node(tensors: Tensors, node: SourceNode) -> None:
    tensors.node = node
    with tensors.builder.at(node):
        result = REGISTRY[node.kind].lower(OnnxNode(node, tensors))
        values = result if isinstance(result, list) else [result]
        if extra := [name for name in node.outputs[len(values) :] if name and tensors.readers(name)]:
            raise UnsupportedError(f"expected {len(values)} output(s) in use, found also {extra}")
    for name, value in zip(node.outputs, values, strict=False):
        if name:
            origin = value.origin if isinstance(value, Pending) else None
            with tensors.builder.at(origin or node):
                tensors.define(replace(value, origin=None) if isinstance(value, Pending) else value, name)
    track_layout(tensors, node)
