"""Sizes that reach a kernel at run time, so that its code serves inputs of other sizes too.

The Python code that writes a kernel calculates with a `Size` as with an integer. Each calculation is recorded, and the
kernel loads the results that it needs from a table. Whatever that code learns about a size, by comparing it or by
taking it for an integer, is recorded as a condition. The kernel is right for all sizes that meet its conditions.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qconv.codegen.vector.function import Function
from qconv.codegen.vector.types import I64, Type
from qconv.codegen.vector.value import Value

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    name: getattr(operator, name)
    for name in ("add", "sub", "mul", "floordiv", "mod", "or_", "lt", "le", "gt", "ge", "eq")
} | {"smin": min, "smax": max}


class _Term(NamedTuple):
    operation: str
    """One of `_OPERATIONS` on two earlier terms, or "given" or "number"."""
    first: int
    second: int = 0


@dataclass(frozen=True)
class Sizing:
    """From the sizes of a kernel's record to its table."""

    terms: tuple[_Term, ...]
    conditions: tuple[tuple[int, int], ...]
    """Terms, and the value that each must have."""
    loaded: tuple[int, ...]
    """The term at each place of the table."""

    def table(self, given: Sequence[int]) -> list[int] | None:
        """None if these sizes need other code."""
        values, required = list[int](), dict(self.conditions)
        for operation, first, second in self.terms:
            if operation in _OPERATIONS:
                value = _OPERATIONS[operation](values[first], values[second])
            else:
                value = given[first] if operation == "given" else first
            if required.get(len(values), value) != value:
                return None
            values.append(value)
        return [values[term] for term in self.loaded]


class SizeRecorder:
    def __init__(self, f: Function, place: int) -> None:
        """The table of sizes is at this `place` among the function's pointers."""
        with f.at_entry():
            self.f, self._table, self._given = f, f.table.load_pointer(place, I64), 0
        self.conditions: dict[int, int] = {}
        self._loaded: dict[int, Value] = {}
        self._terms: dict[_Term, int] = {}

    def given(self, value: int) -> Any:
        """The next size of the record. It stands in for an integer."""
        self._given += 1
        return self.size(_Term("given", self._given - 1), value)

    def size(self, term: _Term, value: int) -> "Size":
        return Size(self, self._terms.setdefault(term, len(self._terms)), value)

    def loaded(self, term: int) -> Value:
        if term not in self._loaded:
            with self.f.at_entry():  # so that LLVM can move what it works out from a size out of the loops
                self._loaded[term] = (self._table + len(self._loaded)).load()
        return self._loaded[term]

    def sizing(self) -> Sizing:
        return Sizing(tuple(self._terms), tuple(self.conditions.items()), tuple(self._loaded))


def _calculation(operation: str, reflected: bool = False) -> Callable[["Size", Any], Any]:
    def calculate(size: "Size", other: Any) -> Any:
        if type(other) is Value:
            return _OPERATIONS[operation](*(other, size.loaded())[:: 1 if reflected else -1])  # type: ignore[arg-type]
        if operation == "mul" and isinstance(other, int) and other in (0, 1):
            return size if other else 0
        result = size.combined(operation, other, reflected)
        return bool(int(result)) if operation in ("lt", "le", "gt", "ge", "eq") else result

    return calculate


class Size(Value):
    def __init__(self, recorder: SizeRecorder, term: int, value: int) -> None:
        self.code, self.type = recorder.f.code, Type(I64)
        self._recorder, self._term, self._value = recorder, term, value

    def loaded(self) -> Value:
        return self._recorder.loaded(self._term)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.loaded().name

    def combined(self, operation: str, other: "Size | int", reflected: bool = False) -> "Size":
        other = other if isinstance(other, Size) else self._recorder.size(_Term("number", int(other)), int(other))
        a, b = (other, self) if reflected else (self, other)
        return self._recorder.size(_Term(operation, a._term, b._term), _OPERATIONS[operation](a._value, b._value))

    def call(self, intrinsic: str, *others: Any) -> Value:
        if intrinsic in _OPERATIONS and type(others[0]) is not Value:
            return self.combined(intrinsic, others[0])
        return super().call(intrinsic, *others)

    def __index__(self) -> int:
        return self._recorder.conditions.setdefault(self._term, int(self._value))

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    __add__, __sub__, __mul__, __floordiv__, __mod__ = map(_calculation, ("add", "sub", "mul", "floordiv", "mod"))
    __radd__, __rsub__, __rmul__, __rfloordiv__, __rmod__ = (
        _calculation(operation, reflected=True) for operation in ("add", "sub", "mul", "floordiv", "mod")
    )
    __or__, __lt__, __le__, __gt__, __ge__, __eq__ = map(_calculation, ("or_", "lt", "le", "gt", "ge", "eq"))
    __hash__ = None  # type: ignore[assignment]
