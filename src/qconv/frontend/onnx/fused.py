"""The float operators that ONNX Runtime's optimizer leaves in a file that was optimized before it was quantized."""

import numpy as np

from qconv.arithmetic import elementwise
from qconv.frontend.onnx import floats
from qconv.frontend.onnx.node import MICROSOFT, OnnxNode, has_attribute, lowers
from qconv.frontend.onnx.tensors import Outcome
from qconv.graph.ops.movement import Transpose
from qconv.graph.source import SourceNode

# The attributes that an activation's parameters stand for, in order.
_ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "LeakyRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}


@lowers(MICROSOFT + "FusedConv", inputs=(2, 4), constants=(1,))
@lowers(MICROSOFT + "FusedGemm", inputs=(2, 3))
def _with_activation(node: OnnxNode) -> Outcome:
    y = node.instead(node.kind.removeprefix("Fused"), node.origin.inputs[:3], **node.origin.attributes)
    if node.has(3):
        y = node.map(elementwise.add, y, node.input(3))
    if "activation" not in node.origin.attributes:
        return y
    kind = node.choice("activation", *_ACTIVATIONS)
    listed = node.attribute("activation_params", np.ndarray, np.zeros(0)).reshape(-1).tolist()
    parameters = {name: node.origin.attributes.get(f"activation_{name}") for name in _ACTIVATIONS[kind]}
    return node.instead(kind, [node.emit(y).name], **parameters | dict(zip(parameters, listed, strict=False)))


def _batch_transposes(node: SourceNode) -> str | None:
    return next((name for name in ("transBatchA", "transBatchB") if has_attribute(node, name, 1)), None)


@lowers(MICROSOFT + "FusedMatMul", inputs=2, refusal=_batch_transposes)
def _scaled_product(node: OnnxNode) -> Outcome:
    sides = []
    for index, flag in enumerate(("transA", "transB")):
        axes = tuple(range(len((x := node.real(index)).shape)))
        sides.append(node.inner(Transpose(axes[:-2] + axes[:-3:-1]), x) if node.flag(flag) else x)
    packed = floats.is_stored(node, node.origin.inputs[1])
    return floats.product(node, sides[0], sides[1], packed, node.attribute("alpha", float, 1.0))
