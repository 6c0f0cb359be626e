"""Padding and cropping."""

import numpy as np

from qconv.errors import InvalidValueError
from qconv.frontend.node import positive_axes
from qconv.frontend.onnx.movement import rearranged
from qconv.frontend.onnx.node import OnnxNode, lowers, required
from qconv.frontend.onnx.tensors import Outcome
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.movement import Pad, Slice


@lowers("Pad", inputs=(1, 4), constants=(1, 2, 3))
def _pad(node: OnnxNode) -> Outcome:
    # Padding that stays in float dequantizes for itself, so that a trace shows no floats before it.
    x = node.emit(quantized) if (quantized := node.quantized()) and quantized.is_activation else node.input()
    shape, pads = x.shape, required("pads", node.listed(1, "pads"))
    axes = positive_axes(node.listed(3) or range(len(shape)), len(shape))
    if len(pads) != 2 * len(axes):
        raise InvalidValueError(f"pads: expected {2 * len(axes)} values, got {pads}")
    before, after = (
        tuple(dict(zip(axes, side, strict=True)).get(axis, 0) for axis in range(len(shape)))
        for side in (pads[: len(axes)], pads[len(axes) :])
    )
    node.builder.limits.check_tensor(node.origin.name, tuple(map(sum, zip(before, shape, after, strict=True))), 1)
    if any(min(lead, 0) + min(trail, 0) < -size for lead, size, trail in zip(before, shape, after, strict=True)):
        raise InvalidValueError(f"pads: expected them to crop no more than shape {shape} holds, got {pads}")
    if min(pads, default=0) < 0:
        kept = (
            range(max(-lead, 0), size + min(trail, 0)) for lead, size, trail in zip(before, shape, after, strict=True)
        )
        shape = (x := node.emit(rearranged(node, Slice(tuple(kept)), x))).shape
        before, after = (tuple(max(pad, 0) for pad in side) for side in (before, after))
    if (mode := node.choice("mode", "constant", "reflect", "edge", "wrap")) == "constant":
        fill = node.scalar(2).item() if node.has(2) and node.input(2).size else node.attribute("value", float, 0.0)
        return rearranged(node, Pad(before, after, np.asarray(fill).astype(x.dtype).item()), x)
    y: Outcome = x
    for axis in (axis for axis in axes if before[axis] or after[axis]):
        if not shape[axis]:
            raise InvalidValueError(f"expected values to pad with along axis {axis}, got shape {shape}")
        indices = np.pad(np.arange(shape[axis]), (before[axis], after[axis]), mode)  # type: ignore[call-overload]
        y = rearranged(node, Gather(axis), y, node.emit(indices))
    return y
