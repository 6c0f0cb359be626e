"""Types. Unlike LLVM's, integers know their sign, which picks the shift, comparison or extension."""

import struct
from functools import cache
from typing import Literal, NamedTuple

from qconv.arithmetic.types import DType


class Element(NamedTuple):
    kind: Literal["i", "u", "f"]
    bits: int

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def dtype_name(self) -> str:
        return f"{self.kind}{self.bytes}"

    @property
    def range(self) -> tuple[int, int]:
        return (0, 2**self.bits - 1) if self.kind == "u" else (-(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1)

    @property
    def ir(self) -> str:
        return {32: "float", 64: "double"}[self.bits] if self.kind == "f" else f"i{self.bits}"

    def literal(self, number: float) -> str:
        if self.kind != "f":
            half = 2 ** (self.bits - 1)
            return str((int(number) + half) % (2 * half) - half)
        if self.bits == 32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()


class Type(NamedTuple):
    element: Element
    lanes: int | None = None
    """None for a scalar."""

    @property
    def bytes(self) -> int:
        return self.element.bytes * (self.lanes or 1)

    @property
    def ir(self) -> str:
        return _spelling(self)

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        scalar = f"{'f' if self.element.kind == 'f' else 'i'}{self.element.bits}"
        return scalar if self.lanes is None else f"v{self.lanes}{scalar}"


@cache
def _spelling(type_: Type) -> str:
    return type_.element.ir if type_.lanes is None else f"<{type_.lanes} x {type_.element.ir}>"


BOOL = Element("u", 1)
I8, I16, I32, I64 = (Element("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Element("u", bits) for bits in (8, 16, 32, 64))
F32, F64 = Element("f", 32), Element("f", 64)


def element_of(dtype: DType) -> Element:
    """Booleans and float16 are held as their bits."""
    return Element(
        "f" if dtype.kind == "f" and dtype.itemsize > 2 else "i" if dtype.kind == "i" else "u", 8 * dtype.itemsize
    )
