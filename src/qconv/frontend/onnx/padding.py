"""Padding and cropping."""

from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import FLOAT32
from qconv.errors import InvalidValueError
from qconv.frontend.node import positive_axes
from qconv.frontend.onnx.movement import held, moved, shape_of
from qconv.frontend.onnx.node import OnnxNode, lowers, required
from qconv.frontend.onnx.tensors import Encoding, Outcome, Pending, Quantized
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.movement import Pad, Slice
from qconv.graph.tensor import Tensor


@lowers("Pad", inputs=(1, 4), constants=(1, 2, 3))
def _pad(node: OnnxNode) -> Outcome:
    shape, pads = shape_of(x := held(node)), required("pads", node.listed(1, "pads"))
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
        cropped = moved(node, Slice(tuple(kept)), x)
        shape = shape_of(x := cropped if isinstance(cropped, Quantized) else node.emit(cropped))
        before, after = (tuple(max(pad, 0) for pad in side) for side in (before, after))
    if (mode := node.choice("mode", "constant", "reflect", "edge", "wrap")) == "constant":
        fill = node.scalar(2).item() if node.has(2) and node.input(2).size else node.attribute("value", float, 0.0)
        return _filled(node, x, Pad(before, after, fill))
    y: Outcome = x
    for axis in (axis for axis in axes if before[axis] or after[axis]):
        if not shape[axis]:
            raise InvalidValueError(f"expected values to pad with along axis {axis}, got shape {shape}")
        indices = np.pad(np.arange(shape[axis]), (before[axis], after[axis]), mode)  # type: ignore[call-overload]
        y = moved(node, Gather(axis), y, node.emit(indices))
    return y


def _filled(node: OnnxNode, x: Tensor | Quantized, op: Pad) -> Outcome:
    if isinstance(x, Quantized) and op.value == 0:
        # The runtime merges zeros around an image into the convolution or pool that follows.
        kinds = [reader and reader.kind for reader in node.tensors.readers(node.origin.outputs[0])]
        merged = kinds in (["Conv"], ["AveragePool"], ["MaxPool"]) and not any(op.before[:2] + op.after[:2])
        return moved(node, replace(op, value=x.zero_point), x, grouped=merged)
    tensor = node.emit(x)

    def shortcut(encoding: Encoding, _: bool) -> Pending:
        codes = node.tensors.quantized(tensor, encoding, grouped=False)
        return Pending(replace(op, value=encoding.codes(op.value).item()), [codes])

    op = replace(op, value=np.asarray(op.value).astype(tensor.dtype).item())
    return Pending(op, [tensor], None, tensor.quantization, shortcut if tensor.dtype == FLOAT32 else None)
