"""The operators that only move or pick values, and so commute with a quantization that has one positive scale."""

from dataclasses import replace

from qconv.frontend.onnx.encoding import Encoding
from qconv.frontend.onnx.passes.graph import MICROSOFT, Annotated, Survey, has_attribute

MAX_POOLS = ("MaxPool", "GlobalMaxPool", MICROSOFT + "NhwcMaxPool")
_MOVERS = {
    *("Identity", "Dropout", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice"),
    *MAX_POOLS,
    *("Flatten", "Split", "Concat", "Pad", "Expand", "Tile", "DepthToSpace", "SpaceToDepth", "Resize"),
    *("Gather", "GatherElements", "GatherND", "TopK", "ReduceMax", "ReduceMin"),
}


def moved_inputs(survey: Survey, node: Annotated) -> tuple[str, ...]:
    """The first inputs, whose values the node moves. There are none if it is no such operator."""
    inputs = node.inputs if node.kind == "Concat" else node.inputs[:1]
    interpolates = node.kind == "Resize" and has_attribute(node, "mode", "linear", "cubic")
    return (
        inputs if node.kind in _MOVERS and all(inputs) and not interpolates and fill(survey, node) is not None else ()
    )


def moved_outputs(node: Annotated) -> tuple[str, ...]:
    """The first outputs, which hold the moved values."""
    return node.outputs if node.kind == "Split" else node.outputs[:1]


def fills(node: Annotated) -> bool:
    return node.kind == "Pad" and not has_attribute(node, "mode", "reflect", "edge", "wrap")


def fill(survey: Survey, node: Annotated) -> float | None:
    """The value that a node puts around its input, which is 0 if it puts none, and None if it is not known."""
    return survey.number(node, 2, "value", 0.0) if fills(node) else 0.0


def on_codes(survey: Survey, node: Annotated, codes: list[str], encoding: Encoding | None) -> Annotated:
    """The node as it moves `codes` in place of real values."""
    node = node.reading(*codes, encoding=encoding)
    if encoding and fills(node):
        value = fill(survey, node)
        attributes = node.attributes | {"value": float(encoding.codes(value) if value else encoding.zero_point)}
        return replace(node, inputs=(node.input(0), node.input(1), "", node.input(3)), attributes=attributes)
    return node
