"""The float operators that ONNX Runtime's optimizer leaves in a file that was optimized before it was quantized."""

import numpy as np

from qconv.arithmetic import elementwise
from qconv.frontend.onnx.call import MICROSOFT, Call, has_attribute, operator
from qconv.frontend.onnx.context import Step, Value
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


@operator(MICROSOFT + "FusedConv", inputs=(2, 4))
@operator(MICROSOFT + "FusedGemm", inputs=(2, 3))
def _with_activation(call: Call) -> Value:
    y = call.instead(call.kind.removeprefix("Fused"), call.node.inputs[:3], **call.node.attributes)
    if call.has(3):
        y = call.map(elementwise.add, y, call.input(3))
    if "activation" not in call.node.attributes:
        return y
    kind = call.choice("activation", *_ACTIVATIONS)
    listed = call.attribute("activation_params", np.ndarray, np.zeros(0)).reshape(-1).tolist()
    parameters = {name: call.node.attributes.get(f"activation_{name}") for name in _ACTIVATIONS[kind]}
    return call.instead(kind, [call.emit(y).name], **parameters | dict(zip(parameters, listed, strict=False)))


def _batch_transposes(node: SourceNode) -> str | None:
    return next((name for name in ("transBatchA", "transBatchB") if has_attribute(node, name, 1)), None)


@operator(MICROSOFT + "FusedMatMul", inputs=2, refusal=_batch_transposes)
def _scaled_product(call: Call) -> Value:
    names = []
    for x, flag in zip(call.inputs(), ("transA", "transB"), strict=True):
        axes = tuple(range(len(x.shape)))
        names.append(call.emit(Step(Transpose(axes[:-2] + axes[:-3:-1]), [x]) if call.flag(flag) else x).name)
    product = call.instead("MatMul", names)
    return call.map(elementwise.multiply, product, call.attribute("alpha", float, 1.0), fidelity="inexact")
