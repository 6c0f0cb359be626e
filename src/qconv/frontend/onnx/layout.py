"""Follows which images ONNX Runtime holds channels-last. Its resizes and broadcast adds depend on that."""

from qconv.frontend.onnx.node import MICROSOFT
from qconv.frontend.onnx.tensors import Tensors
from qconv.graph.source import SourceNode

_NEED_THE_FILE_LAYOUT = {
    *("Conv", "ConvInteger", "ConvTranspose", "FusedConv", "MatMul", "QLinearMatMul", "DynamicQuantizeLinear"),
    *("BatchNormalization", "InstanceNormalization", "LRN"),
    *("Reshape", "Transpose", "Gather", "DepthToSpace", "SpaceToDepth", "Expand"),
    *("LayerNormalization", "LpNormalization", "GatherElements", "GatherND", "ScatterND", "TopK"),
}


def track_layout(tensors: Tensors, node: SourceNode) -> None:
    """An integer convolution marks its own output. From there the layout spreads through most operators."""
    if node.kind.removeprefix(MICROSOFT) in _NEED_THE_FILE_LAYOUT or tensors.channels_last.isdisjoint(node.inputs):
        return
    tensors.channels_last.update(filter(None, node.outputs))
