"""Functions of one tensor. Between a dequantization and a quantization, any chain of them becomes a table."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qconv.arithmetic.types import BOOL, BYTE_TYPES, FLOAT32, every_value, type_range
from qconv.errors import InvalidTypeError
from qconv.frontend.onnx.call import MICROSOFT, Call, operator
from qconv.frontend.onnx.context import Step, Target, Value
from qconv.graph.ops.elementwise import Lookup
from qconv.graph.ops.general import Cast
from qconv.graph.ops.onnx_only import Compare, Curve, Where
from qconv.graph.tensor import Tensor

_EXACT = {"Abs": "absolute", "Neg": "negative", "Sign": "sign"}
_ROUNDED_ONCE = {"Floor": "floor", "Ceil": "ceil", "Round": "rint", "Sqrt": "sqrt", "Reciprocal": "reciprocal"}
_FROM_A_LIBRARY = {"Exp": "exp", "Log": "log", "Sin": "sin", "Cos": "cos", "Tan": "tan", "Atan": "arctan"}


def _number(call: Call) -> Tensor:
    if (x := call.input()).dtype == BOOL:
        raise InvalidTypeError(f"{x.name!r}: expected numbers, got bool")
    return x


@operator(*_EXACT, *_ROUNDED_ONCE, *_FROM_A_LIBRARY)
def _plain(call: Call) -> Value:
    x = _number(call) if call.kind in _EXACT else call.real()
    function = (_EXACT | _ROUNDED_ONCE | _FROM_A_LIBRARY)[call.kind]
    return call.numpy(function, x, fidelity="inexact" if call.kind in _FROM_A_LIBRARY else None)


@operator("Cast")
def _cast(call: Call) -> Value:
    return Step(Cast(call.attribute("to", np.dtype)), call.inputs())


@operator("CastLike", inputs=2)
def _cast_like(call: Call) -> Value:
    return Step(Cast(call.input(1).dtype), [call.input(0)])


@operator("Relu")
def _relu(call: Call) -> Value:
    return _clamped(call, _number(call), 0, math.inf)


@operator("Clip", inputs=(1, 3))
def _clip(call: Call) -> Value:
    low, high = (
        call.scalar(index).item() if call.has(index) else call.attribute(name, float, default)
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    return _clamped(call, _number(call), low, high)


def _clamp_table(codes: Tensor, low: float, high: float) -> Step:
    table = np.minimum(np.maximum(every_value(codes.dtype), np.float64(low)), high).astype(codes.dtype)
    return Step(Lookup(table=table), [codes], quantization=codes.quantization)


def _clamped(call: Call, x: Tensor, low: float, high: float) -> Step:
    if x.dtype in BYTE_TYPES:
        return _clamp_table(x, low, high)

    def shortcut(target: Target, grouped: bool) -> Step | Tensor | None:
        # Quantization keeps order, so the clamp can follow it. One that changes nothing does not break a group.
        bounds = tuple(target.codes([low, high]).tolist())
        idle = bounds == type_range(target.dtype)
        if call.context.is_tabulated(x) and not (idle and call.context.has_shortcut(x)):
            return None
        if idle:
            return call.context.quantize(x, target, grouped)
        return _clamp_table(call.context.quantized(x, target, grouped=False), *bounds)

    step = call.numpy("maximum", x, low) if low > -math.inf else call.numpy("positive", x)
    step = call.numpy("minimum", step, high) if high < math.inf else step
    return replace(step, shortcut=shortcut if x.dtype == FLOAT32 and low <= high else None)


def _by_sign(call: Call, x: Tensor, negative: Value) -> Step:
    return call.apply(Where(), call.apply(Compare("less"), x, 0), negative, x)


def _leaky_relu(call: Call, x: Tensor) -> Step:
    scaled = call.numpy("multiply", x, alpha := call.attribute("alpha", float, 0.01))
    return call.numpy("maximum", x, scaled) if 0 < alpha <= 1 else _by_sign(call, x, scaled)


def _sigmoid(call: Call, x: Value) -> Step:
    if call.context.rules.floats == "mlas":
        return call.apply(Curve("rational-logistic"), x)
    return call.apply(Curve("logistic"), x, fidelity="inexact")


def _tanh(call: Call, x: Value) -> Step:
    if call.context.rules.floats == "mlas":
        return call.apply(Curve("rational-tanh"), x)
    return call.numpy("tanh", x, fidelity="inexact")


def _hard_sigmoid(call: Call, x: Tensor, alpha: float, beta: float) -> Step:
    line = call.numpy("add", call.numpy("multiply", x, alpha), beta)
    return call.numpy("maximum", call.numpy("minimum", line, 1), 0)


def _softplus(call: Call, x: Tensor) -> Step:
    return call.numpy("logaddexp", x, 0, fidelity="inexact")


def _elu(call: Call, x: Tensor, alpha: float) -> Step:
    return _by_sign(call, x, call.numpy("multiply", call.numpy("expm1", x, fidelity="inexact"), alpha))


def _celu(call: Call, x: Tensor) -> Step:
    scaled = call.numpy("divide", x, alpha := call.attribute("alpha", float, 1.0))
    return _by_sign(call, x, call.numpy("multiply", call.numpy("expm1", scaled, fidelity="inexact"), alpha))


def _swish(call: Call, x: Tensor, alpha: float) -> Step:
    return call.numpy("multiply", x, _sigmoid(call, call.numpy("multiply", x, call.attribute("alpha", float, alpha))))


def _gelu(call: Call, x: Tensor) -> Step:
    if call.choice("approximate", "none", "tanh") == "tanh":
        cubic = call.numpy("add", x, call.numpy("multiply", call.numpy("power", x, 3), 0.044715))
        sign = _tanh(call, call.numpy("multiply", cubic, math.sqrt(2 / math.pi)))
    else:
        sign = call.apply(Curve("erf"), call.numpy("multiply", x, math.sqrt(0.5)))
    return call.numpy("multiply", call.numpy("multiply", x, 0.5), call.numpy("add", sign, 1), fidelity="inexact")


_FUNCTIONS: dict[str, Callable[[Call, Tensor], Step]] = {
    "Sigmoid": _sigmoid,
    "Tanh": _tanh,
    "Softplus": _softplus,
    "Softsign": lambda call, x: call.numpy("divide", x, call.numpy("add", call.numpy("absolute", x), 1)),
    "Gelu": _gelu,
    MICROSOFT + "Gelu": _gelu,
    "Swish": lambda call, x: _swish(call, x, 1.0),
    MICROSOFT + "QuickGelu": lambda call, x: _swish(call, x, 1.702),
    "Celu": _celu,
    "ThresholdedRelu": lambda call, x: call.apply(
        Where(), call.apply(Compare("greater"), x, call.attribute("alpha", float, 1.0)), x, 0
    ),
    "Erf": lambda call, x: Step(Curve("erf"), [x], "inexact"),
    "LeakyRelu": _leaky_relu,
    "Elu": lambda call, x: _elu(call, x, call.attribute("alpha", float, 1.0)),
    "Selu": lambda call, x: call.numpy(
        "multiply", _elu(call, x, call.attribute("alpha", float, 1.6732632)), call.attribute("gamma", float, 1.050701)
    ),
    "HardSigmoid": lambda call, x: _hard_sigmoid(
        call, x, call.attribute("alpha", float, 0.2), call.attribute("beta", float, 0.5)
    ),
    "HardSwish": lambda call, x: call.numpy("multiply", x, _hard_sigmoid(call, x, 1 / 6, 0.5)),
    "Mish": lambda call, x: call.numpy("multiply", x, _tanh(call, _softplus(call, x))),
}


@operator(*_FUNCTIONS)
def _function(call: Call) -> Value:
    return _FUNCTIONS[call.node.kind](call, call.real())


@operator("PRelu", inputs=2)
def _prelu(call: Call) -> Value:
    return _by_sign(call, call.real(), call.numpy("multiply", *call.inputs()))


@operator(MICROSOFT + "QLinearSigmoid", MICROSOFT + "QLinearLeakyRelu", inputs=(4, 5))
def _qlinear_function(call: Call) -> Value:
    x = call.operand(0)
    y = _FUNCTIONS[call.kind.removeprefix("QLinear")](call, call.emit(x))
    real = call.emit(replace(y, fidelity=y.fidelity or call.microsoft_fidelity))
    return call.context.quantize(real, call.target(3, x.codes.dtype), grouped=False)
