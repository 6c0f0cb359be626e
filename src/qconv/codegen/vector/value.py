"""Scalars and vectors. Integers wrap, and floats round once for each operator written: nothing is fused."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypeVar

from qconv.codegen.vector.code import Code
from qconv.codegen.vector.types import BOOL, Element, Type


class Value:
    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type_: Type, name: str) -> None:
        self.code, self.type, self.name = code, type_, name

    @property
    def element(self) -> Element:
        return self.type.element

    @property
    def lanes(self) -> int:
        return self.type.lanes or 1

    @property
    def ir(self) -> str:
        return f"{self.type.ir} {self.name}"

    def like(self, other: "Value | float") -> "Value":
        """`other` with this value's type: a number or a scalar goes to every lane."""
        if not isinstance(other, Value):
            return constant(self.code, self.type, other)
        if other.type.lanes is None and self.type.lanes is not None:
            other = other.splat(self.lanes)
        if other.type != self.type:
            raise TypeError(f"expected {self.type}, got {other.type}")
        return other

    def _make(self, type_: Type, instruction: str) -> "Value":
        return Value(self.code, type_, self.code.assign(instruction))

    def _binary(self, other: "Value | float", neutral: int | None = None, **opcodes: str) -> "Value":
        if self.element.kind not in opcodes:
            raise TypeError(f"{self.type} has no {next(iter(opcodes.values()))}")
        if isinstance(other, int) and other == neutral and self.element.kind != "f":
            return self
        return self._make(self.type, f"{opcodes[self.element.kind]} {self.ir}, {self.like(other).name}")

    def __add__(self, other: "Value | float") -> "Value":
        return self._binary(other, 0, i="add", u="add", f="fadd")

    def __sub__(self, other: "Value | float") -> "Value":
        return self._binary(other, 0, i="sub", u="sub", f="fsub")

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __neg__(self) -> "Value":
        return 0 - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self._binary(other, 1, i="mul", u="mul", f="fmul")

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._binary(other, f="fdiv")

    def __floordiv__(self, other: "Value | int") -> "Value":
        """For operands that are not negative, like `%`."""
        return self._binary(other, 1, i="udiv", u="udiv")

    def __mod__(self, other: "Value | int") -> "Value":
        return self._binary(other, i="urem", u="urem")

    def __lshift__(self, other: "Value | int") -> "Value":
        return self._binary(other, 0, i="shl", u="shl")

    def __rshift__(self, other: "Value | int") -> "Value":
        return self._binary(other, 0, i="ashr", u="lshr")

    def __and__(self, other: "Value | int") -> "Value":
        return self._binary(other, i="and", u="and")

    def __or__(self, other: "Value | int") -> "Value":
        return self._binary(other, 0, i="or", u="or")

    def __xor__(self, other: "Value | int") -> "Value":
        return self._binary(other, 0, i="xor", u="xor")

    __radd__, __rmul__ = __add__, __mul__

    def _compare(self, other: "Value | float", relation: str) -> "Value":
        prefix = {"i": "icmp s", "u": "icmp u", "f": "fcmp o"}[self.element.kind]
        opcode = "icmp eq" if relation == "eq" and self.element.kind != "f" else prefix + relation
        return self._make(Type(BOOL, self.type.lanes), f"{opcode} {self.ir}, {self.like(other).name}")

    def __lt__(self, other: "Value | float") -> "Value":
        return self._compare(other, "lt")

    def __le__(self, other: "Value | float") -> "Value":
        return self._compare(other, "le")

    def __gt__(self, other: "Value | float") -> "Value":
        return self._compare(other, "gt")

    def __ge__(self, other: "Value | float") -> "Value":
        return self._compare(other, "ge")

    def equals(self, other: "Value | float") -> "Value":
        return self._compare(other, "eq")

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs: use select or Function.when")

    def to(self, element: Element) -> "Value":
        """Convert each lane. Integers are truncated; a float must lie in the integer's range and loses its fraction."""
        old, type_ = self.element, Type(element, self.type.lanes)
        if old.kind == "f" and element.kind == "f":
            opcode = "fpext" if element.bits > old.bits else "fptrunc"
        elif old.kind == "f":
            opcode = "fptosi"
        elif element.kind == "f":
            opcode = "sitofp" if old.kind == "i" else "uitofp"
        else:
            opcode = "trunc" if element.bits < old.bits else "sext" if old.kind == "i" else "zext"
        if old.ir == element.ir:
            return Value(self.code, type_, self.name)
        return self._make(type_, f"{opcode} {self.ir} to {type_.ir}")

    def view(self, element: Element) -> "Value":
        """The same bits as lanes of another type."""
        lanes = self.lanes * self.element.bits // element.bits
        type_ = Type(element, None if self.type.lanes is None and lanes == 1 else lanes)
        if type_.ir == self.type.ir:
            return Value(self.code, type_, self.name)
        return self._make(type_, f"bitcast {self.ir} to {type_.ir}")

    def splat(self, lanes: int) -> "Value":
        wide = Type(self.element, lanes)
        first = self._make(wide, f"insertelement {wide.ir} poison, {self.ir}, i32 0")
        return self._make(wide, f"shufflevector {first.ir}, {wide.ir} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, indices: Iterable[int], other: "Value | None" = None) -> "Value":
        """Pick lanes from this vector followed by `other`."""
        picks = list(indices)
        if picks == list(range(self.lanes)):
            return self
        if not all(0 <= pick < self.lanes * (1 if other is None else 2) for pick in picks):
            raise IndexError(f"lanes {picks} of {self.type}")
        second = "poison" if other is None else self.like(other).name
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self._make(Type(self.element, len(picks)), f"shufflevector {self.ir}, {self.type.ir} {second}, {mask}")

    def part(self, start: int, lanes: int) -> "Value":
        return self.shuffle(range(start, start + lanes))

    def split(self, lanes: int) -> list["Value"]:
        return [self.part(start, lanes) for start in range(0, self.lanes, lanes)]

    def widened(self, lanes: int) -> "Value":
        """This vector followed by lanes that do not matter."""
        return self.shuffle(lane % self.lanes for lane in range(lanes))

    def lane(self, index: "Value | int") -> "Value":
        position = index.ir if isinstance(index, Value) else f"i32 {index}"
        return self._make(Type(self.element), f"extractelement {self.ir}, {position}")

    def with_lane(self, index: int, scalar: "Value") -> "Value":
        return self._make(self.type, f"insertelement {self.ir}, {scalar.ir}, i32 {index}")

    def call(self, intrinsic: str, *others: "Value | float") -> "Value":
        """An LLVM intrinsic that every target has, with operands and a result of this type."""
        arguments = [(self.type.ir, value.name) for value in (self, *map(self.like, others))]
        name = self.code.call(self.type.ir, f"llvm.{intrinsic}.{self.type.suffix}", arguments)
        return Value(self.code, self.type, name)

    def add_saturating(self, other: "Value | int") -> "Value":
        return self.call("sadd.sat" if self.element.kind == "i" else "uadd.sat", other)

    def quotient(self, other: "Value") -> "Value":
        """Of integers, toward zero. The divisor must be neither 0 nor, if it is signed, -1."""
        return self._binary(other, i="sdiv", u="udiv")

    def any(self) -> "Value":
        """Whether a condition holds in any lane."""
        return self if self.type.lanes is None else self.view(Element("u", self.lanes)).lane(0) > 0


Index: TypeAlias = Value | int
_IndexT = TypeVar("_IndexT", Value, int, Index)


def constant(code: Code, type_: Type, number: float) -> Value:
    literal = type_.element.literal(number)
    return Value(code, type_, literal if type_.lanes is None else f"splat ({type_.element.ir} {literal})")


def select(condition: Value, if_true: Value, if_false: Value | float) -> Value:
    return if_true._make(if_true.type, f"select {condition.ir}, {if_true.ir}, {if_true.like(if_false).ir}")


def minimum(a: _IndexT, b: Value | float) -> _IndexT:
    """The smaller one, or `b` if `a` is NaN."""
    if isinstance(a, int):
        return minimum(b, a) if isinstance(b, Value) else min(a, int(b))  # type: ignore[return-value]
    return select(a < b, a, b) if a.element.kind == "f" else a.call("smin" if a.element.kind == "i" else "umin", b)


def maximum(a: _IndexT, b: Value | float) -> _IndexT:
    """The larger one, or `b` if `a` is NaN."""
    if isinstance(a, int):
        return maximum(b, a) if isinstance(b, Value) else max(a, int(b))  # type: ignore[return-value]
    return select(a > b, a, b) if a.element.kind == "f" else a.call("smax" if a.element.kind == "i" else "umax", b)


def clamp(value: Value, low: Value | float, high: Value | float) -> Value:
    """NaN gives `low`."""
    return minimum(maximum(value, low), high)


def concat(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    a, b = concat(parts[:half]), concat(parts[half:])
    lanes = max(a.lanes, b.lanes)
    return a.widened(lanes).shuffle([*range(a.lanes), *range(lanes, lanes + b.lanes)], b.widened(lanes))
