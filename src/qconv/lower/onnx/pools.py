"""Maximum and average pooling."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.rescale import FLOAT
from qconv.errors import InvalidValueError
from qconv.graph.ops.base import split_layout
from qconv.graph.ops.general import Reduce
from qconv.graph.ops.onnx_only import WindowSum
from qconv.graph.ops.reduction import FloatAveragePool, MaxPool, Sum
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Shape
from qconv.graph.window import Window
from qconv.lower.onnx.call import MICROSOFT, Call, operator, required
from qconv.lower.onnx.context import Coded, Step, Target, Value
from qconv.lower.onnx.movement import held, moved, shape_of
from qconv.lower.onnx.windows import sliding_window, with_ceiling


def _channels_last(call: Call) -> bool:
    return call.kind == "NhwcMaxPool" or call.flag("channels_last")


def _image(call: Call, shape: Shape) -> Shape:
    if len(shape) < 3 or 0 in shape[1:]:
        raise InvalidValueError(f"expected an image with channels and one to three spatial axes, got shape {shape}")
    return split_layout(shape, len(shape) - 2, _channels_last(call))[1]


def _windows(call: Call, shape: Shape) -> tuple[Window, Window]:
    """The window with the file's padding, and with what `ceil_mode` adds to it."""
    image = _image(call, shape)
    if "Global" in call.kind:
        return Window.of(image), Window.of(image)
    window = sliding_window(call, required("attribute kernel_shape", call.integers("kernel_shape")), image)
    if any(max(pads) >= span for *pads, span in zip(window.before, window.after, window.spans, strict=True)):
        raise InvalidValueError(
            f"pads: expected less than the kernel {window.spans}, got {window.before + window.after}"
        )
    call.context.builder.limits.check_tensor("window", window.padded_size(image), 8)
    return window, with_ceiling(window, image) if call.flag("ceil_mode") else window


def _indices(node: SourceNode) -> str | None:
    return "indices" if any(node.outputs[1:]) else None


@operator("MaxPool", "GlobalMaxPool", MICROSOFT + "NhwcMaxPool", refusal=_indices)
def _max_pool(call: Call) -> Value:
    x = held(call)
    if isinstance(x, Coded) and not x.is_activation:
        x = call.input()
    op = MaxPool(window=_windows(call, shape_of(x))[1], channels_last=_channels_last(call))
    return moved(call, op, x, grouped=call.kind == "MaxPool" and call.context.opset >= 12)


def _integer_average(call: Call, x: Coded, target: Target) -> Step:
    shape, channels_last = x.codes.shape, _channels_last(call)
    stated, window = _windows(call, shape)
    if stated.kernel == _image(call, shape) and not any(stated.before + stated.after):
        multiplier = x.scale / (target.scale * np.float32(window.taps))
        requantizer = Requantizer.of(FLOAT, multiplier, target.zero_point, target.dtype)
        axes = tuple(range(1, len(shape) - 1) if channels_last else range(2, len(shape)))
        return Step(Sum(axes=axes, keep_axes=True, input_zero_point=x.zero_point, requantizer=requantizer), [x.codes])
    op = FloatAveragePool(
        window=window,
        channels_last=channels_last,
        input=x.quantization,
        output=target.quantization,
        counts_padding=call.flag("count_include_pad"),
    )
    return Step(op, [x.codes])


@operator(MICROSOFT + "QLinearAveragePool", MICROSOFT + "QLinearGlobalAveragePool", inputs=(4, 5))
def _qlinear_average_pool(call: Call) -> Value:
    x = call.operand(0)
    target = Target(call.quantization(3, x.codes.dtype), x.codes.dtype)
    step = _integer_average(call, x, target)
    return replace(step, fidelity=call.microsoft_fidelity, quantization=target.quantization)


@operator("AveragePool", "GlobalAveragePool")
def _average_pool(call: Call) -> Value:
    x, coded, mlas = call.real(), call.coded(), call.context.rules.floats == "mlas"
    stated, window = _windows(call, x.shape)
    if call.kind == "GlobalAveragePool":
        sums = Reduce("sum", tuple(range(2, len(x.shape))), True, "four-lanes" if mlas else "numpy")
        step = call.numpy("divide", Step(sums, [x], "inexact"), math.prod(x.shape[2:]))
    else:
        counted, counting = x.shape[2:], window
        if call.flag("count_include_pad"):
            stated = stated if mlas else window  # onnx.reference also counts what `ceil_mode` adds
            beyond = tuple(full - part for full, part in zip(window.after, stated.after, strict=True))
            counted, counting = stated.padded_size(counted), replace(window, before=(0,) * window.rank, after=beyond)
        counts = call.apply(WindowSum(counting), np.ones((1, 1, *counted), x.dtype))
        step = call.numpy("divide", Step(WindowSum(window), [x], "inexact"), counts)
    if coded and max(window.dilations) == 1:
        step = replace(step, shortcut=call.context.fusion([coded], lambda to: _integer_average(call, coded, to)))
    return replace(step, fidelity="inexact")
