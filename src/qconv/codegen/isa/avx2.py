"""x86 with AVX2 and FMA."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from qconv.codegen.isa.dot import Dot, lane_products, portable_dot
from qconv.codegen.isa.generic import (
    SEGMENT_BYTES,
    Isa,
    portable_pack,
    portable_pair_products,
    portable_round,
    portable_shuffle,
)
from qconv.codegen.vector import (
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    Element,
    Function,
    Intrinsic,
    Pointer,
    Type,
    Value,
    clamp,
    concat,
)


def _clipped_pairs(x: Value, w: Value) -> Value:
    first, second = lane_products(x, w, 2)
    return clamp(first + second, *I16.range).to(I16)


def _permuted(first: Value, indices: Value, second: Value) -> Value:
    both, found = concat([first, second]), first
    for lane in range(first.lanes):
        found = found.with_lane(lane, both.lane((indices.lane(lane) % both.lanes).to(I64)))
    return found


DEFINITIONS: dict[str, tuple[Element, Callable[..., Value]]] = {
    "pmaddwd": (I32, portable_pair_products),
    "pmaddubsw": (I16, _clipped_pairs),
    "packssdw": (I16, partial(portable_pack, element=I16)),
    "packsswb": (I8, partial(portable_pack, element=I8)),
    "packuswb": (U8, partial(portable_pack, element=U8)),
    "pshufb": (U8, portable_shuffle),
    "cvtps2dq": (I32, lambda x, *_: portable_round(x)),
    "vpermi2w": (U16, _permuted),
    "vpermi2b": (U8, _permuted),
    "pdpbusd": (I32, portable_dot),
    "pdpwssd": (I32, portable_dot),
}
"""The result and the meaning of each x86 instruction, at any width."""


class Avx2(Isa):
    name = "avx2"
    architecture = "x86_64"
    features: tuple[str, ...] = ("avx2", "fma")
    vector_bytes = 32
    has_fma = has_rounding = True
    lookup_cost = 80
    spellings: ClassVar[dict[str, str]] = {
        "pmaddwd": "avx2.pmadd.wd",
        "pmaddubsw": "avx2.pmadd.ub.sw",
        "packssdw": "avx2.packssdw",
        "packsswb": "avx2.packsswb",
        "packuswb": "avx2.packuswb",
        "pshufb": "avx2.pshuf.b",
        "cvtps2dq": "avx.cvt.ps2dq.256",
    }

    def instruction(self, f: Function, mnemonic: str, *arguments: Value) -> Value:
        element, portable = DEFINITIONS[mnemonic]
        intrinsic = Intrinsic(f"llvm.x86.{self.spellings[mnemonic]}", self.features[-1], portable)
        return f.intrinsic(intrinsic, Type(element, self.vector_bytes // element.bytes), *arguments)

    @property
    def clipping_dot(self) -> Dot:
        def multiply_add(f: Function, sums: Value, x: Value, w: Value) -> Value:
            pairs = self.instruction(f, "pmaddubsw", x, w)
            return self.word_dot.multiply_add(f, sums, pairs, pairs.like(1))

        return Dot(U8, I8, 4, multiply_add, cost=3, spare_registers=2)

    def pair_products(self, f: Function, x: Value, w: Value) -> Value:
        return self.instruction(f, "pmaddwd", x, w)

    def pack(self, f: Function, a: Value, b: Value, element: Element) -> Value:
        return self.instruction(f, {I16: "packssdw", I8: "packsswb", U8: "packuswb"}[element], a, b)

    def round_to_int(self, f: Function, x: Value) -> Value:
        return self.instruction(f, "cvtps2dq", x)

    def shuffle_bytes(self, f: Function, values: Value, indices: Value) -> Value:
        return self.instruction(f, "pshufb", values, indices)

    def lookup(self, f: Function, table: Pointer, indices: Value) -> Value:
        # A shuffle reads 16 entries and gives 0 where an index has its top bit set. So each row is looked up with
        # an index that is saturated past 127 unless it falls in that row.
        found = indices.like(0)
        for start in range(0, 256, SEGMENT_BYTES):
            row = (table + start).load(SEGMENT_BYTES).widened(self.vector_bytes)
            found |= self.shuffle_bytes(f, row, (indices - start).add_saturating(128 - SEGMENT_BYTES))
        return found

    def pause(self, f: Function) -> None:
        f.hint("llvm.x86.sse2.pause")
