"""Typed pointers. In a checked build, each carries its buffer's bounds and every access tests them."""

from dataclasses import dataclass, replace

from qconv.codegen.vector.code import Code
from qconv.codegen.vector.types import Element, Type
from qconv.codegen.vector.value import Index, Value

FAULT_LABEL = "fault"


@dataclass(frozen=True)
class Pointer:
    code: Code
    element: Element
    base: str
    offset: int = 0
    """Constant bytes from `base`, kept apart so that they end up in the addressing mode."""
    bounds: tuple[str, str] | None = None

    def __add__(self, elements: Index) -> "Pointer":
        if isinstance(elements, int):
            return Pointer(self.code, self.element, self.base, self.offset + elements * self.element.bytes, self.bounds)
        moved = self.code.assign(f"getelementptr {self.element.ir}, ptr {self.base}, {elements.ir}")
        return Pointer(self.code, self.element, moved, self.offset, self.bounds)

    def view(self, element: Element) -> "Pointer":
        return replace(self, element=element)

    def address(self, extra_bytes: int = 0) -> str:
        offset = self.offset + extra_bytes
        return self.code.assign(f"getelementptr i8, ptr {self.base}, i64 {offset}") if offset else self.base

    def load(self, lanes: int | None = None, *, fresh: bool = False) -> Value:
        """A scalar, or exactly `lanes` elements. A `fresh` load is repeated instead of held in a register."""
        type_ = Type(self.element, lanes)
        opcode = "load volatile" if fresh else "load"
        return Value(self.code, type_, self.code.assign(f"{opcode} {type_.ir}, ptr {self._access(type_)}, align 1"))

    def store(self, value: Value) -> None:
        if value.element != self.element:
            raise TypeError(f"expected {self.element}, got {value.type}")
        self.code.do(f"store {value.ir}, ptr {self._access(value.type)}, align 1")

    def prefetch(self) -> None:
        """A hint, which may point anywhere, to bring a line into the second-level cache."""
        self.code.call("void", "llvm.prefetch.p0", [("ptr", self.address()), ("i32", "0"), ("i32", "2"), ("i32", "1")])

    def load_pointer(self, index: Index, element: Element) -> "Pointer":
        """The pointer stored at an index of this array of 64-bit entries."""
        return Pointer(self.code, element, self.code.assign(f"load ptr, ptr {(self + index).address()}, align 8"))

    def store_pointer(self, index: Index, pointer: "Pointer") -> None:
        self.code.do(f"store ptr {pointer.address()}, ptr {(self + index).address()}, align 8")

    def load_acquire(self) -> Value:
        name = self.code.assign(f"load atomic {self.element.ir}, ptr {self.address()} acquire, align 8")
        return Value(self.code, Type(self.element), name)

    def store_release(self, value: Value) -> None:
        self.code.do(f"store atomic {value.ir}, ptr {self.address()} release, align 8")

    def fetch_add(self, amount: int) -> Value:
        name = self.code.assign(f"atomicrmw add ptr {self.address()}, {self.element.ir} {amount} acq_rel, align 8")
        return Value(self.code, Type(self.element), name)

    def _access(self, type_: Type) -> str:
        address = self.address()
        if self.bounds:
            code, inside = self.code, self.code.fresh("inside")
            below = code.assign(f"icmp ult ptr {address}, {self.bounds[0]}")
            above = code.assign(f"icmp ugt ptr {self.address(type_.bytes)}, {self.bounds[1]}")
            code.do(f"br i1 {code.assign(f'or i1 {below}, {above}')}, label %{FAULT_LABEL}, label %{inside}")
            code.start_block(inside)
        return address
