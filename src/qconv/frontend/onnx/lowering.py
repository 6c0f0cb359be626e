"""Lowers one node."""

from qconv.errors import UnsupportedError
from qconv.frontend.evidence import features_of
from qconv.frontend.onnx.node import REGISTRY, REWRITTEN, OnnxNode
from qconv.frontend.onnx.passes.graph import Annotated
from qconv.frontend.onnx.tensors import Tensors


def lower_node(tensors: Tensors, node: Annotated) -> None:
    operator = REGISTRY.get(node.kind) or REWRITTEN[node.kind]
    with tensors.builder.at(node.written):
        view, written = OnnxNode(node, tensors), node.written
        facts = {"operator": (node.kind, written.kind), "layer": (written.name, *written.outputs, *node.outputs)}
        if names := [name for name in node.inputs if name]:
            types, shape = list(map(tensors.dtype, names)), tensors.shape(names[0])
            tensors.builder.state_features(node.kind, list(features_of(types, shape, node.attributes)))
            facts["type"] = (types[0].name,)
        view.learn(facts)
        result = operator.lower(view)
        outcomes = result if isinstance(result, list) else [result]
        if extra := list(filter(tensors.survey.is_read, node.outputs[len(outcomes) :])):
            raise UnsupportedError(f"expected {len(outcomes)} output(s) in use, found also {extra}")
        for name, outcome in zip(node.outputs, outcomes, strict=False):
            if name:
                tensors.define(name, outcome, node)
