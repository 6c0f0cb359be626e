"""Padding and cropping."""

from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import FLOAT32
from qconv.errors import InvalidValueError
from qconv.frontend.onnx.call import Call, operator, positive_axes, required
from qconv.frontend.onnx.context import Coded, Step, Target, Value
from qconv.frontend.onnx.movement import held, moved, shape_of
from qconv.graph.ops.indexing import Gather
from qconv.graph.ops.movement import Pad, Slice
from qconv.graph.tensor import Tensor


@operator("Pad", inputs=(1, 4))
def _pad(call: Call) -> Value:
    shape, pads = shape_of(x := held(call)), required("pads", call.indices(1, "pads"))
    axes = positive_axes(call.indices(3) or range(len(shape)), len(shape))
    if len(pads) != 2 * len(axes):
        raise InvalidValueError(f"pads: expected {2 * len(axes)} values, got {pads}")
    before, after = (
        tuple(dict(zip(axes, side, strict=True)).get(axis, 0) for axis in range(len(shape)))
        for side in (pads[: len(axes)], pads[len(axes) :])
    )
    call.context.builder.limits.check_tensor(call.node.name, tuple(map(sum, zip(before, shape, after, strict=True))), 1)
    if any(min(lead, 0) + min(trail, 0) < -size for lead, size, trail in zip(before, shape, after, strict=True)):
        raise InvalidValueError(f"pads: expected them to crop no more than shape {shape} holds, got {pads}")
    if min(pads, default=0) < 0:
        kept = (
            range(max(-lead, 0), size + min(trail, 0)) for lead, size, trail in zip(before, shape, after, strict=True)
        )
        cropped = moved(call, Slice(tuple(kept)), x)
        shape = shape_of(x := cropped if isinstance(cropped, Coded) else call.emit(cropped))
        before, after = (tuple(max(pad, 0) for pad in side) for side in (before, after))
    if (mode := call.choice("mode", "constant", "reflect", "edge", "wrap")) == "constant":
        fill = call.scalar(2).item() if call.has(2) and call.input(2).size else call.attribute("value", float, 0.0)
        return _filled(call, x, Pad(before, after, fill))
    y: Value = x
    for axis in (axis for axis in axes if before[axis] or after[axis]):
        if not shape[axis]:
            raise InvalidValueError(f"expected values to pad with along axis {axis}, got shape {shape}")
        indices = np.pad(np.arange(shape[axis]), (before[axis], after[axis]), mode)  # type: ignore[call-overload]
        y = moved(call, Gather(axis), y, call.emit(indices))
    return y


def _filled(call: Call, x: Tensor | Coded, op: Pad) -> Value:
    if isinstance(x, Coded) and op.value == 0:
        # The runtime merges zeros around an image into the convolution or pool that follows.
        kinds = [reader and reader.kind for reader in call.context.readers(call.node.outputs[0])]
        merged = kinds in (["Conv"], ["AveragePool"], ["MaxPool"]) and not any(op.before[:2] + op.after[:2])
        return moved(call, replace(op, value=x.zero_point), x, grouped=merged)
    tensor = call.emit(x)

    def shortcut(target: Target, _: bool) -> Step:
        codes = call.context.quantized(tensor, target, grouped=False)
        return Step(replace(op, value=target.codes(op.value).item()), [codes])

    op = replace(op, value=np.asarray(op.value).astype(tensor.dtype).item())
    return Step(op, [tensor], None, tensor.quantization, shortcut if tensor.dtype == FLOAT32 else None)
