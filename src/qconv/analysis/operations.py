"""A formula worked through for one element, as lines with the numbers filled in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qconv.analysis.idioms import Idiom, as_idiom
from qconv.analysis.reads import broadcast_from
from qconv.arithmetic.expr import Expr, apply
from qconv.arithmetic.requantizer import Requantizer
from qconv.arithmetic.types import Array, type_range
from qconv.graph.tensor import Shape

_SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "less": "<",
    "less or equal": "<=",
    "equal": "==",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift left": "<<",
    "shift right": ">>",
}
_IDLE_OPERANDS = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "shift left": 0, "shift right": 0}
_CONVERSIONS = ("cast", "reinterpret", "broadcast", "require")
_BOUNDS = {"minimum": ("highest",), "maximum": ("lowest",), "clamp": ("lowest", "highest")}


@dataclass(frozen=True)
class Number:
    """An intermediate result."""

    value: Any
    """A NumPy scalar, which prints with the digits of its own type."""
    steps: dict[str, Any] = field(default_factory=dict)
    """Of the rounding, the zero point and the clamp that have just led to it, by their names in a working."""
    is_constant: bool = False
    text: str = ""
    """The operation that gave it."""

    def __str__(self) -> str:
        return str(self.value)


def worked(
    expression: Expr, inputs: Sequence[Any], index: Shape, explained: Callable[[int], Number], lines: list[str]
) -> Number:
    """Adds a line for each step that changes a number, leaving out the branches that are not taken.

    `inputs` are the values of this element. `explained` is asked for each that it turns out to depend on.
    """
    parts, values = expression.parts(), dict[Expr, Any]()
    for part in parts:
        values[part] = _value(part, [values[x] for x in part.operands], inputs, index)
    needed, idioms = {expression}, dict[Expr, Idiom]()
    for part in reversed(parts):
        if part in needed:
            idioms[part] = idiom = as_idiom(part)
            if idiom.primitive == "where":
                condition, *sides = idiom.operands
                idioms[part] = idiom._replace(operands=(condition, sides[not values[condition]]))
            needed.update(idioms[part].operands[: 1 if idiom.primitive == "require" else None])
    given = sorted((part for part in needed if part.primitive == "input"), key=lambda part: part.detail)
    numbers = {part: explained(part.detail) for part in given}
    for part in (part for part in parts if part in needed and part not in numbers):
        operands = [numbers[x] for x in idioms[part].operands if x in numbers]
        if part.primitive == "constant":
            numbers[part] = Number(values[part], is_constant=True)
        elif part.primitive == "requantize":
            numbers[part] = rescaled(part.detail, operands[0], *_channel(part, index), lines)
        else:
            numbers[part] = _step(idioms[part], operands, values[part], lines)
    return numbers[expression]


def _channel(part: Expr, index: Shape) -> tuple[int, int]:
    return (broadcast_from(part.shape, index)[-1], part.shape[-1]) if part.shape else (0, 1)


def _value(part: Expr, operands: list[Any], inputs: Sequence[Any], index: Shape) -> Any:
    if part.primitive == "input":
        return inputs[part.detail]
    if part.primitive == "constant":
        return part.detail[broadcast_from(part.shape, index)]
    if part.primitive == "broadcast":
        return operands[0]
    if part.primitive == "requantize":
        channel, channels = _channel(part, index)
        return part.detail.apply(np.full(channels, operands[0]))[channel]
    return apply(part.primitive, part.dtype, [np.reshape(x, 1) for x in operands], part.detail)[0]


def _step(idiom: Idiom, operands: list[Number], value: Any, lines: list[str]) -> Number:
    primitive, first, last = idiom.primitive, operands[0], operands[-1]
    is_same = value == first.value or (value != value and first.value != first.value)
    if primitive == "cast" and (value.dtype.kind == "b" or value.dtype.itemsize < first.value.dtype.itemsize):
        is_same = is_same and str(value).removesuffix(".0") == str(first).removesuffix(".0")  # it may print otherwise
    if primitive == "where":
        if not first.is_constant:
            lines[:] = (line for line in lines if line != f"{first.text} = {first}")
            lines.append(f"{first.text or 'the condition'} is {str(first).lower()}, so {last}")
        return last
    if primitive == "saturate":
        return clamped(first, *type_range(value.dtype), value, lines)
    if primitive in _BOUNDS and all(bound.is_constant for bound in operands[1:]):
        bounds = {name: bound.value.item() for name, bound in zip(_BOUNDS[primitive], operands[1:], strict=True)}
        return clamped(first, bounds.get("lowest"), bounds.get("highest"), value, lines)
    if is_same and (primitive in _CONVERSIONS or (last.is_constant and last.value == _IDLE_OPERANDS.get(primitive))):
        return Number(value, first.steps, first.is_constant)
    steps = {}
    if primitive == "round":
        text, steps = f"{idiom.detail}({first})", {"before rounding": first.value.item(), "rounded": value.item()}
    elif primitive == "shift and round":
        text = f"{idiom.detail}({first} / 2^{last})"
        steps = {"before rounding": int(first.value) / 2 ** int(last.value), "rounded": value.item()}
    elif primitive in _SYMBOLS:
        text = f"{first} {_SYMBOLS[primitive]} {last}"
        if primitive == "add" and last.is_constant and first.steps.keys() == {"before rounding", "rounded"}:
            steps = first.steps | {"zero point": last.value.item()}
    elif primitive == "lookup":
        text = f"table[{first}]"
    else:
        name = {"cast": value.dtype.name, "reinterpret": f"bits as {value.dtype}"}.get(primitive, primitive)
        text = f"{name}({', '.join(map(str, operands))})"
    lines.append(f"{text} = {value!s}")
    return Number(value, steps, text=text)


def clamped(x: Number, low: Any, high: Any, value: Any, lines: list[str]) -> Number:
    """Clamps that follow one another count as one."""
    if value != x.value:
        name = "maximum" if high is None else "minimum" if low is None else "clamp"
        lines.append(f"{name}({', '.join(str(each) for each in (x, low, high) if each is not None)}) = {value!s}")
    steps = {"unclamped": x.value.item()} | x.steps
    for name, bound, tighter in (("lowest", low, max), ("highest", high, min)):
        if bound is not None:
            steps[name] = tighter(bound, steps.get(name, bound))
    return Number(value, steps)


def rescaled(requantizer: Requantizer, total: Number, channel: int, channels: int, lines: list[str]) -> Number:
    # A whole row, because a channel's multiplier and its place in a vector both follow from its position.
    row, rule = np.full(channels, total.value), requantizer.rule

    def at(vector: Array) -> Any:
        return np.broadcast_to(vector, row.shape)[channel]

    stages = {name: at(stage) for name, stage in requantizer.stages(row).items()}
    steps = {name: stage.item() for name, stage in stages.items()}
    steps |= {"sum": total.value.item(), "multiplier": at(requantizer.real_multipliers).item()}
    steps |= {"exact": steps["sum"] * steps["multiplier"], "zero point": requantizer.zero_point}
    steps |= {"lowest": requantizer.low, "highest": requantizer.high}
    rounding = rule.tail_rounding if at(requantizer.in_tail(channels)) else rule.rounding
    early = requantizer.zero_point if rule.zero_point_first else 0
    if rule.is_fixed_point:
        left, factor, right = (int(at(each)) for each in requantizer.fixed_point())
        steps |= {"fixed-point multiplier": factor, "shift": int(at(requantizer.shifts))}
        shifted = f"({total} << {left})" if left else str(total)
        if rule.shifts_first:
            lines.append(f"{rule.first_rounding}({shifted} / 2^{right}) = {(shifted := steps['shifted sum'])}")
        lines.append(f"{shifted} * {factor} = {(dividend := steps['product'])}")
        if "first rounding" in steps:
            lines.append(f"{rule.first_rounding}({dividend} / 2^31) = {(dividend := steps['first rounding'])}")
            # In output steps, so that the tie which it can make is plain to see.
            steps |= {"high word": dividend, "first rounding": dividend / 2**right}
        if bits := 31 if rule.shifts_first else right:
            quotient = f"{dividend} / 2^{bits}"
            formula = f"{rounding}({quotient} + {early}) - {early}" if early else f"{rounding}({quotient})"
            lines.append(f"{formula} = {steps['rounded']}")
        late = requantizer.zero_point
    else:
        bias = " * ".join(str(at(each)) for each in requantizer.real_bias or ())
        multiplier = stages["product"].dtype.type(steps["multiplier"])
        formula = f"{f'({total} + {bias})' if bias else total} * {multiplier!s}{f' + {early}' * bool(early)}"
        lines += (f"{formula} = {stages['product']!s}", f"{rounding}({stages['product']!s}) = {steps['rounded']}")
        late = requantizer.zero_point - early
    lines += [f"{steps['rounded']} + {late} = {steps['unclamped']}"] * bool(late)
    del steps["output"]
    return clamped(Number(stages["unclamped"], steps), requantizer.low, requantizer.high, stages["output"], lines)
