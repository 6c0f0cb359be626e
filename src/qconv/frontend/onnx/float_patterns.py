"""The float operators that ONNX Runtime's optimizer makes of several nodes, where that changes the last bits."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from qconv.arithmetic.types import FLOAT32
from qconv.frontend.onnx import floats
from qconv.frontend.onnx.node import OnnxNode
from qconv.frontend.onnx.tensors import Pending
from qconv.graph.source import SourceNode

Pattern: TypeAlias = "str | float | tuple[str, *tuple[Pattern, ...]]"
"""A name for any tensor, a constant, or an operator with the patterns of its first inputs."""
Match: TypeAlias = dict[Pattern, str]
"""The tensor that each part of a pattern stands for."""

_MEAN = ("ReduceMean", "x")
_DEVIATION = ("Sub", "x", _MEAN)
_VARIANCE = ("ReduceMean", ("Pow", _DEVIATION, 2.0))
_LAYER_NORM = ("Add", ("Mul", ("Div", _DEVIATION, ("Sqrt", ("Add", _VARIANCE, "epsilon"))), "scale"), "bias")
_GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_GELUS = ("Mul", ("Mul", "x", _GATE), 0.5), ("Mul", ("Mul", "x", 0.5), _GATE)


def fused(node: OnnxNode) -> Pending | None:
    """The operator that ends at this node, if one does. The tensors inside it are still traced as they are written."""
    if not node.rules.optimizes or node.rules.floats != "mlas":
        return None
    if y := _layer_norm(node) or _gelu(node) or _scaled_product(node):
        node.builder.keep_with(node.origin.outputs[0], node.origin.inputs)
    return y


def _number(node: OnnxNode, name: str) -> float | None:
    """The value of a stored float32 scalar."""
    if not name or node.tensors.shape(name) not in ((), (1,)):
        return None
    return None if (data := node.tensors.stored_floats(name)) is None else float(data.item())


def _matches(node: OnnxNode, pattern: Pattern, name: str, found: Match) -> Iterator[Match]:
    if isinstance(pattern, float):
        if (number := _number(node, name)) is not None and math.isclose(number, pattern, rel_tol=1e-5):
            yield found
    elif pattern in found or isinstance(pattern, str):
        if name and found.get(pattern, name) == name:
            yield found | {pattern: name}
    elif (writer := node.tensors.writer(name)) and writer.kind == pattern[0]:
        for inputs in (writer.inputs, writer.inputs[::-1])[: 2 if writer.kind in ("Add", "Mul") else 1]:
            ways = [found | {pattern: name}]
            for part, operand in zip(pattern[1:], inputs, strict=False):
                ways = [match for way in ways for match in _matches(node, part, operand, way)]
            yield from ways


def _match(node: OnnxNode, pattern: Pattern) -> Match | None:
    """On float32, if nothing else reads the tensors inside."""
    output = node.origin.outputs[0]
    for match in _matches(node, pattern, output, {}):
        inside = {name for part, name in match.items() if isinstance(part, tuple)}
        readers = [reader for name in inside - {output} for reader in node.tensors.readers(name)]
        if all(reader and reader.outputs[0] in inside for reader in readers):
            return match if node.tensor(match["x"]).dtype == FLOAT32 else None
    return None


def _layer_norm(node: OnnxNode) -> Pending | None:
    if not (match := _match(node, _LAYER_NORM)) or (epsilon := _number(node, match["epsilon"])) is None:
        return None
    x, scale, bias = (node.tensor(match[part]) for part in ("x", "scale", "bias"))
    axis = len(x.shape) - len(scale.shape)
    means = {node.tensors.shape(match[part]) for part in (_MEAN, _VARIANCE)}
    if (
        scale.shape == bias.shape == x.shape[axis:]
        and scale.size > 1
        and means == {x.shape[:axis] + (1,) * len(scale.shape)}
    ):
        return floats.layer_norm(node, x, scale, bias, axis, epsilon)
    return None


def _gelu(node: OnnxNode) -> Pending | None:
    match = next(filter(None, (_match(node, pattern) for pattern in _GELUS)), None)
    if not match or node.tensors.shape(match[_GATE]) != node.tensors.shape(match["x"]):
        return None
    return node.apply(floats.library(node).gelu, node.tensor(match["x"]), fidelity="inexact")


def _scaling(node: OnnxNode, writer: SourceNode | None) -> tuple[str, np.float32] | None:
    """The tensor that a node multiplies by a number, and that number."""
    if not writer or writer.kind not in ("Mul", "Div"):
        return None
    for name, factor in (writer.inputs, writer.inputs[::-1])[: 2 if writer.kind == "Mul" else 1]:
        if (number := _number(node, factor)) is not None and name and node.tensors.shape(name):
            return name, np.float32(number) if writer.kind == "Mul" else 1 / np.float32(number)
    return None


def _scaled_product(node: OnnxNode) -> Pending | None:
    """Numbers that multiply a float product, or either of its sides, become one factor on its sums."""
    tensors, after = node.tensors, _scaling(node, node.origin)
    writer = tensors.writer(after[0]) if after and len(tensors.readers(after[0])) == 1 else node.origin
    if not writer or writer.kind != "MatMul" or not all(writer.inputs) or any(map(tensors.quantized, writer.inputs)):
        return None
    names, factors = list(writer.inputs), []
    for side, name in enumerate(writer.inputs):
        is_private = len(tensors.readers(name)) == 1 and names[0] != names[1] and not floats.is_stored(node, name)
        if is_private and (before := _scaling(node, tensors.writer(name))):
            names[side] = before[0]
            factors.append(before[1])
    if not (factors := factors + ([after[1]] if after else [])):
        return None
    a, b = map(node.tensor, names)
    return floats.product(node, a, b, floats.is_stored(node, names[1]), float(math.prod(factors)))
