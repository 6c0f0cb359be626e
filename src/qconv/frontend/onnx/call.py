"""The table of supported operators, and the checked view of a node that each of them is lowered from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from qconv.arithmetic.expr import Term, expect
from qconv.arithmetic.profile import Fidelity
from qconv.arithmetic.types import BYTE_TYPES, FLOAT_TYPES, INT32, INT64, Array, DType
from qconv.errors import InvalidTypeError, InvalidValueError
from qconv.frontend.compositions import Emit
from qconv.frontend.onnx.context import Coded, Context, Step, Target, Value
from qconv.graph.ops.base import Op
from qconv.graph.ops.map import Map
from qconv.graph.source import SourceNode
from qconv.graph.tensor import Quantization, Tensor

MICROSOFT = "com.microsoft."
MANY = 2**31

Lowering: TypeAlias = Callable[["Call"], Value | list[Value]]
_L = TypeVar("_L", bound=Lowering)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Operator:
    lower: Lowering
    required: int
    most: int
    refusal: Callable[[SourceNode], str | None]
    """Names the variant of the operator that a node asks for, if that one is not supported."""


REGISTRY: dict[str, Operator] = {}


def operator(
    *kinds: str, inputs: int | tuple[int, int] = 1, refusal: Callable[[SourceNode], str | None] = lambda node: None
) -> Callable[[_L], _L]:
    """Register a lowering. `inputs` is their number, or the least and the most."""
    required, most = (inputs, inputs) if isinstance(inputs, int) else inputs

    def register(lower: _L) -> _L:
        REGISTRY.update(dict.fromkeys(kinds, Operator(lower, required, most, refusal)))
        return lower

    return register


class Call:
    def __init__(self, context: Context, node: SourceNode) -> None:
        self.context, self.node = context, node
        self.kind = node.kind.removeprefix(MICROSOFT)

    def has(self, index: int) -> bool:
        return any(self.node.inputs[index : index + 1])

    def input(self, index: int = 0) -> Tensor:
        if not self.has(index):
            raise InvalidValueError(f"input {index} is missing")
        return self.context.tensor(self.node.inputs[index])

    def inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(len(self.node.inputs))]

    def real(self, index: int = 0) -> Tensor:
        expect(x := self.input(index), FLOAT_TYPES)
        return x

    def coded(self, index: int = 0) -> Coded | None:
        """The integers behind a float input, if it was dequantized."""
        return self.context.coded(self.node.inputs[index]) if self.has(index) else None

    def value(self, index: int) -> Array:
        return self.context.builder.value(self.input(index))

    def scalar(self, index: int) -> Array:
        if (x := self.input(index)).size != 1:
            raise InvalidValueError(f"{x.name!r}: expected one value, got shape {x.shape}")
        return self.value(index).reshape(())

    def indices(self, index: int, attribute: str = "") -> list[int] | None:
        """A list of integers that is an input in newer opsets and an attribute in older ones."""
        if not self.has(index):
            return self.integers(attribute)
        expect(x := self.input(index), (INT32, INT64))
        self.context.builder.limits.check("nodes", x.size, f"length of {x.name!r}")
        return self.value(index).reshape(-1).tolist()

    def attribute(self, name: str, kind: type[_T], default: _T | None = None) -> _T:
        """Without a default, it is required."""
        value = self.node.attributes.get(name)
        if not isinstance(value := default if value is None else value, kind):
            error = InvalidValueError if value is None else InvalidTypeError
            raise error(f"attribute {name}: expected {kind.__name__}, got {'nothing' if value is None else value!r}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.attribute(name, int, default))

    def integers(self, name: str) -> list[int] | None:
        value = self.node.attributes.get(name)
        if value is not None and not (isinstance(value, np.ndarray) and value.dtype == INT64 and value.ndim == 1):
            raise InvalidTypeError(f"attribute {name}: expected a list of integers, got {value!r}")
        return None if value is None else value.tolist()

    def choice(self, name: str, *choices: str) -> str:
        """The first choice is the default."""
        if (value := self.attribute(name, str, choices[0]) or choices[0]) not in choices:
            raise InvalidValueError(f"attribute {name}: expected one of {list(choices)}, got {value!r}")
        return value

    def axis(self, rank: int, default: int | None = None) -> int:
        return positive_axes([self.attribute("axis", int, default)], rank)[0]

    def quantization(self, index: int, dtype: DType, axis: int | None = None) -> Quantization:
        """The scale at `index` and the zero point after it. With an `axis`, they may be vectors."""
        self.real(index)
        if self.has(index + 1):
            expect(self.input(index + 1), (dtype,))
        read = self.scalar if axis is None else self.vector
        with np.errstate(over="ignore"):
            return Quantization.of(read(index), read(index + 1) if self.has(index + 1) else 0, axis or 0)

    def vector(self, index: int) -> Array:
        if (x := self.input(index)).size == 0 or (len(x.shape) > 1 and x.size > 1):
            raise InvalidValueError(f"{x.name!r}: expected one value or a vector, got shape {x.shape}")
        return self.value(index).reshape(-1)

    def operand(self, index: int, axis: int | None = None) -> Coded:
        """An input of an integer operator, which its scale and zero point follow."""
        expect(x := self.input(index), BYTE_TYPES)
        return Coded(x, self.quantization(index + 1, x.dtype, axis))

    def target(self, index: int, dtype: DType) -> Target:
        """The output scale at `index` and its zero point, which has `dtype` if it is left out."""
        if self.has(index + 1):
            expect(zero_point := self.input(index + 1), BYTE_TYPES)
            dtype = zero_point.dtype
        return Target(self.quantization(index, dtype), dtype)

    def emit(self, value: Value) -> Tensor:
        return self.context.emit(value)

    def apply(self, op: Op, *inputs: Value | float, fidelity: Fidelity | None = None) -> Step:
        """A step on tensors, earlier steps or numbers. A number takes the type of the last other input."""
        tensors = [x if isinstance(x, int | float) else self.emit(x) for x in inputs]
        dtype = [x.dtype for x in tensors if isinstance(x, Tensor)][-1]
        with np.errstate(all="ignore"):
            operands = [x if isinstance(x, Tensor) else self.emit(np.asarray(x).astype(dtype)) for x in tensors]
        # Runtimes widen half precision between some operators and not others.
        return Step(op, operands, "inexact" if dtype == np.float16 else fidelity)

    def map(self, formula: Callable[..., Term], *inputs: Value | float, fidelity: Fidelity | None = None) -> Step:
        return self.apply(Map(formula), *inputs, fidelity=fidelity)

    def inner(self, fidelity: Fidelity | None = None) -> Emit:
        """How a composition adds its nodes."""
        return lambda op, *inputs: self.emit(self.apply(op, *inputs, fidelity=fidelity))

    def instead(self, kind: str, inputs: Sequence[str], /, **attributes: Any) -> Value:
        """What a standard operator with one output would give for these inputs."""
        node = replace(self.node, kind=kind, inputs=tuple(inputs), attributes=attributes)
        value = REGISTRY[kind].lower(Call(self.context, node))
        assert not isinstance(value, list)
        return value

    @property
    def microsoft_fidelity(self) -> Fidelity | None:
        return None if self.context.rules.has_microsoft_operators else "borrowed"


def positive_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) != len(axes):
        raise InvalidValueError(f"expected distinct axes from {-rank} to {rank - 1}, got {list(axes)}")
    return tuple(axis % rank for axis in axes)


def required(name: str, value: _T | None) -> _T:
    if value is None:
        raise InvalidValueError(f"{name} is missing")
    return value


def has_attribute(node: SourceNode, name: str, *values: Any) -> bool:
    """Whether an attribute that nothing has checked yet is one of `values`."""
    return isinstance(value := node.attributes.get(name), int | str) and value in values
