"""What a kernel is, and how it reaches its buffers and constants."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from qconv.arithmetic.types import Array
from qconv.codegen.isa import ISAS, Isa
from qconv.codegen.vector import I64, U8, Element, Function, Index, Pointer, Value, element_of, minimum
from qconv.memory import ALIGNMENT as ALIGNMENT
from qconv.memory import aligned as aligned

Constants: TypeAlias = dict[str, Array]
Resize: TypeAlias = Callable[[int], int]


class Kernel(ABC):
    """A frozen record of shapes and choices, with no weights and no names in it: equal records share their code."""

    @abstractmethod
    def emit(self, k: "Emitter") -> None:
        """Write the code for one task."""

    @abstractmethod
    def describe(self) -> str: ...

    def resized(self, resize: Resize) -> Self:
        """With each number that follows the input's size replaced. `emit` must work with a `Size` in its place."""
        return self


def resized_axes(numbers: Sequence[int], resize: Resize) -> tuple[int, ...]:
    """Of a shape or strides. Axes of one and unit strides stay as they are, since they decide the code."""
    return tuple(resize(number) if abs(number) > 1 else number for number in numbers)


def always_divides(divisor: Index, number: Index) -> bool:
    """Whether that holds for every input size that the code may serve. Unlike `%`, it makes no condition."""
    return isinstance(divisor, int) and (divisor == 1 or (isinstance(number, int) and number % divisor == 0))


def always_one(number: Index) -> bool:
    return isinstance(number, int) and number == 1


@dataclass(frozen=True)
class Target:
    isa_name: str
    portable: bool = False
    """Whether each intrinsic is replaced by its definition, so that the code runs on any CPU."""
    checked: bool = False
    """Whether each load and store tests its buffer's bounds."""

    @property
    def isa(self) -> Isa:
        return ISAS[self.isa_name]


class Placement(NamedTuple):
    """Where one constant lies in a step's block of constants."""

    name: str
    element: Element
    offset: int
    nbytes: int


def uniform(numbers: Sequence[float], dtype: DTypeLike) -> Array:
    """Each number as a row that fills the widest vector. Integers wrap."""
    return np.repeat(np.array(numbers).astype(dtype), ALIGNMENT // np.dtype(dtype).itemsize)


def place(constants: Constants, checked: bool) -> tuple[Placement, ...]:
    """Only a checked build needs the sizes. Without them, the last constant may vary without changing the code."""
    placements, offset = [], 0
    for name, array in constants.items():
        placements.append(Placement(name, element_of(array.dtype), offset, array.nbytes if checked else 0))
        offset += aligned(array.nbytes)
    return tuple(placements)


@dataclass(frozen=True)
class Routine:
    """A kernel with its calling convention: all that decides its code.

    The table it receives holds a pointer to its constants, then one for each buffer. In a checked build each
    buffer's bounds follow, and last a pointer to the fault flag.
    """

    kernel: Kernel
    target: Target
    buffers: tuple[str, ...] = ()
    constants: tuple[Placement, ...] = ()

    def text(self, name: str) -> str:
        k = Emitter(self)
        self.kernel.emit(k)
        return k.f.text(name)


class Emitter:
    def __init__(self, routine: Routine) -> None:
        self.isa = routine.target.isa
        self.f = Function(self.isa.features, routine.target.portable)
        self._buffers, self._checked = routine.buffers, routine.target.checked
        self._placements = {placement.name: placement for placement in routine.constants}
        self._constants = self.f.table.load_pointer(0, U8)
        if self._checked:
            self.f.on_fault_set(self.f.table.load_pointer(1 + 3 * len(self._buffers), I64))

    def buffer(self, name: str, element: Element) -> Pointer:
        table, index = self.f.table, self._buffers.index(name)
        pointer = table.load_pointer(1 + index, element)
        if not self._checked:
            return pointer
        low, high = (table.load_pointer(1 + len(self._buffers) + 2 * index + end, U8).base for end in (0, 1))
        return replace(pointer, bounds=(low, high))

    def constant(self, name: str) -> Pointer:
        placement = self._placements[name]
        start = self._constants + placement.offset
        bounds = (start.address(), start.address(placement.nbytes)) if self._checked else None
        return replace(start, element=placement.element, bounds=bounds)

    def uniform(self, name: str, index: int = 0, lanes: int | None = None) -> Value:
        """A number that `uniform` packed, in every lane. As a memory operand it takes no register."""
        rows = self.constant(name)
        row = rows + index * (ALIGNMENT // rows.element.bytes)
        return row.load(lanes or self.isa.vector_bytes // rows.element.bytes, fresh=True)

    def refuse_if(self, condition: Value) -> None:
        """Report bad data. The kernel goes on, so it must still keep inside its buffers."""
        with self.f.when(condition.any()):
            self.buffer("refusal", I64).store(self.f.scalar(1))

    def task(self, *counts: int) -> list[Index]:
        """This task's coordinates in a grid with these counts, after a first one whose count is left to run time."""
        return unravel(self.f.index, counts)


def unravel(index: Index, counts: Sequence[int]) -> list[Index]:
    coordinates: list[Index] = []
    for count in reversed(counts):
        coordinates.append(0 if always_one(count) else index % count)
        index = index // count
    return [index, *reversed(coordinates)]


def dot_product(coordinates: Sequence[Index], strides: Sequence[int]) -> Index:
    offset: Index = 0
    for coordinate, stride in zip(coordinates, strides, strict=True):
        offset = offset + coordinate * stride if stride else offset
    return offset


def cover(f: Function, count: Index, width: int, carry: list[Any] | None = None) -> Iterator[Index]:
    """The starts of pieces of `width` that cover `count`, which is at least that. The last may overlap another."""
    for start in f.range(0, count, width, carry):
        yield start if always_divides(width, count) else minimum(start, count - width)


def cover_starts(count: int, width: int) -> Array:
    """The starts that `cover` gives."""
    return np.minimum(np.arange(0, count, width), max(count - width, 0))


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def prefixed(prefix: str, constants: Constants) -> Constants:
    return {prefix + name: array for name, array in constants.items()}
