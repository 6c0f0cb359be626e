"""Finds the function body that the standard gives for LogSoftmax. Its node tests want both forms to be as precise."""

from dataclasses import replace

from qconv.frontend.onnx.passes.graph import Annotated, Survey, has_attribute
from qconv.graph.source import SourceGraph


def join_log_softmaxes(source: SourceGraph) -> SourceGraph:
    survey = Survey(source)
    return replace(source, nodes=tuple(_joined(survey, node) if node.kind == "Sub" else node for node in survey.nodes))


def _joined(survey: Survey, last: Annotated) -> Annotated:
    """(x - max) - log(sum(exp(x - max))) along one axis."""
    nodes, name = [], last.input(1)
    for kind, operand in (("Log", 0), ("ReduceSum", 0), ("Exp", 0), ("Sub", 1), ("ReduceMax", 0)):
        if not (node := survey.writers.get(name)) or node.kind != kind:
            return last
        nodes.append(node)
        name = node.input(operand)
    _, total, _, shifted, top = nodes
    axes = survey.integers(total, 1, "axes")
    is_alike = all(survey.integers(n, 1, "axes") == axes and not has_attribute(n, "keepdims", 0) for n in (total, top))
    is_whole = last.inputs[0] == shifted.outputs[0] and shifted.inputs[0] == name
    if not (axes and len(axes) == 1 and is_alike and is_whole and survey.source.opset >= 13):
        return last
    return replace(last, kind="LogSoftmax", inputs=(name,), attributes={"axis": axes[0]})
