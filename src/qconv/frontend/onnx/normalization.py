"""Softmax, and the normalizations that quantizers leave in float."""

import math
from dataclasses import replace

import numpy as np

from qconv.arithmetic import elementwise, functions, mlas
from qconv.arithmetic.types import FLOAT64
from qconv.errors import InvalidValueError
from qconv.frontend.compositions import softmax
from qconv.frontend.compositions.normalization import layer_norm
from qconv.frontend.onnx.call import MICROSOFT, Call, has_attribute, operator
from qconv.frontend.onnx.context import Coded, Step, Target, Value
from qconv.graph.ops.movement import Reshape
from qconv.graph.ops.reduction import Pool, Reduce
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Tensor
from qconv.graph.window import Window


def _softmax_axes(call: Call, rank: int, opset: int) -> tuple[int, ...]:
    """Before opset 13 a softmax spans its axis and all later ones."""
    return (call.axis(rank, -1),) if opset >= 13 else tuple(range(call.axis(rank, 1), rank))


def _integer_softmax(call: Call, x: Coded, target: Target, axes: tuple[int, ...]) -> Step:
    count = math.prod(x.codes.shape[axis] for axis in axes)
    # The largest exponential is raised until a whole row of them comes just short of overflowing.
    headroom = (math.log(np.finfo(np.float32).max / np.float32(max(count, 1))) - 5) / np.float64(x.scale)
    table = functions.exp((headroom - np.arange(256)) * np.float64(x.scale)).astype(np.float32)
    steps = float(np.floor(np.float32(1) / target.scale))
    return call.apply(*softmax.by_division(call.inner(), x.codes, axes, table, steps, target.zero_point, target.dtype))


@operator(MICROSOFT + "QLinearSoftmax", inputs=(4, 5))
def _qlinear_softmax(call: Call) -> Value:
    x = call.operand(0)
    target = call.target(3, x.codes.dtype)
    step = _integer_softmax(call, x, target, _softmax_axes(call, len(x.codes.shape), call.attribute("opset", int)))
    return replace(step, fidelity=call.microsoft_fidelity, quantization=target.quantization)


@operator("Softmax", "LogSoftmax")
def _softmax(call: Call) -> Value:
    x, coded = call.real(), call.coded()
    axes = _softmax_axes(call, len(x.shape), call.context.opset)
    in_mlas, log = call.context.rules.floats == "mlas" and x.dtype != FLOAT64, call.kind == "LogSoftmax"
    exp = mlas.softmax_exp if in_mlas else functions.exp
    last = softmax.softmax(call.inner("inexact"), x, axes, exp, "eight-lanes" if in_mlas else "pairwise", log=log)
    step = call.apply(*last, fidelity="inexact")
    if coded and not log:
        return replace(step, shortcut=call.context.fusion([coded], lambda to: _integer_softmax(call, coded, to, axes)))
    return step


def _with_channels(call: Call) -> Tensor:
    if len((x := call.real()).shape) < 2:
        raise InvalidValueError(f"{x.name!r}: expected a channel axis, got shape {x.shape}")
    return x


def _normalized(call: Call, x: Tensor, mean: Tensor, variance: Value) -> Step:
    """x * factor + (bias - mean * factor), where the factor is the scale over the standard deviation."""
    deviation = call.map(
        elementwise.square_root, call.map(elementwise.add, variance, call.attribute("epsilon", float, 1e-5))
    )
    factor = call.emit(
        call.map(elementwise.multiply, call.map(elementwise.reciprocal, deviation), _by_channel(call, x, 1))
    )
    offset = call.map(elementwise.subtract, _by_channel(call, x, 2), call.map(elementwise.multiply, mean, factor))
    return call.map(elementwise.add, call.map(elementwise.multiply, x, factor), offset, fidelity="inexact")


def _by_channel(call: Call, x: Tensor, index: int) -> Tensor:
    return call.emit(Step(Reshape((x.shape[1], *[1] * (len(x.shape) - 2))), [call.input(index)]))


def _training(node: SourceNode) -> str | None:
    return "training_mode" if has_attribute(node, "training_mode", 1) else None


@operator("BatchNormalization", inputs=5, refusal=_training)
def _batch_normalization(call: Call) -> Value:
    x = _with_channels(call)
    return _normalized(call, x, _by_channel(call, x, 3), _by_channel(call, x, 4))


@operator("InstanceNormalization", inputs=3)
def _instance_normalization(call: Call) -> Value:
    x = _with_channels(call)
    total, count = Reduce("sum", tuple(range(2, len(x.shape))), order="pairwise"), math.prod(x.shape[2:])
    mean = call.emit(call.map(elementwise.divide, call.apply(total, x, fidelity="inexact"), count))
    squares = call.apply(
        total, call.map(elementwise.square, call.map(elementwise.subtract, x, mean)), fidelity="inexact"
    )
    return _normalized(call, x, mean, call.map(elementwise.divide, squares, count))


@operator("LayerNormalization", inputs=(2, 3))
def _layer_normalization(call: Call) -> Value:
    x = call.real()
    bias = call.input(2) if call.has(2) else call.emit(np.zeros((), x.dtype))
    return _standardized(call, x, call.input(1), bias, call.axis(len(x.shape), -1))


def _standardized(call: Call, x: Tensor, scale: Tensor, bias: Tensor, axis: int) -> Step:
    last = layer_norm(call.inner("inexact"), x, scale, bias, axis, call.attribute("epsilon", float, 1e-5))
    return call.apply(*last, fidelity="inexact")


@operator("GroupNormalization", inputs=3)
def _group_normalization(call: Call) -> Value:
    x, groups = _with_channels(call), call.attribute("num_groups", int)
    if groups < 1 or x.shape[1] % groups:
        raise InvalidValueError(f"num_groups: expected a divisor of {x.shape[1]}, got {groups}")
    grouped = Reshape((x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:])))
    # Before opset 21 the scale and the bias have one value for each group.
    per_group = Reshape((groups, x.shape[1] // groups if call.context.opset >= 21 else 1, 1))
    scale, bias = (call.emit(Step(per_group, [call.input(index)])) for index in (1, 2))
    y = _standardized(call, call.emit(Step(grouped, [x])), scale, bias, 2)
    return call.apply(Reshape(x.shape), y, fidelity="inexact")


@operator("LpNormalization")
def _lp_normalization(call: Call) -> Value:
    x, power = call.real(), call.attribute("p", int, 2)
    if power not in (1, 2):
        raise InvalidValueError(f"attribute p: expected 1 or 2, got {power}")
    norm = call.instead(f"ReduceL{power}", [x.name], axes=np.array([call.axis(len(x.shape), -1)], np.int64))
    divisor = call.map(elementwise.larger, norm, float(np.finfo(x.dtype).smallest_subnormal))  # zeros stay zeros
    return call.map(elementwise.divide, x, divisor, fidelity="inexact")


@operator("LRN")
def _local_response_normalization(call: Call) -> Value:
    x, size = _with_channels(call), call.attribute("size", int)
    across_channels = Pool(
        function="sum", window=Window.of((size, 1), pads=((size - 1) // 2, 0, size // 2, 0)), channels_last=False
    )
    call.context.builder.limits.check("nodes", size, "size")
    as_image = Reshape((x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    sums = call.apply(
        Reshape(x.shape), call.apply(across_channels, call.apply(as_image, call.map(elementwise.square, x)))
    )
    scaled = call.map(elementwise.multiply, sums, call.attribute("alpha", float, 1e-4) / size)
    base = call.map(elementwise.add, scaled, call.attribute("bias", float, 1.0))
    factor = call.map(elementwise.power, base, -call.attribute("beta", float, 0.75), fidelity="inexact")
    return call.map(elementwise.multiply, x, factor, fidelity="inexact")
