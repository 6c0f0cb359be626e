"""The instruction set that every CPU has. Its methods define what the others must compute."""

from typing import Literal

from qconv.codegen.isa.dot import Dot, lane_products
from qconv.codegen.llvm import Machine
from qconv.codegen.vector import (
    F32,
    F64,
    I16,
    I32,
    I64,
    U32,
    U64,
    Element,
    Function,
    Pointer,
    Value,
    clamp,
    concat,
    select,
)

SEGMENT_BYTES = 16
"""Wider x86 vectors pack and interleave within each 16 bytes."""
ROUNDING_MAGIC = 1.5 * 2**23
"""Adding this to a float32 below 2**22 in magnitude rounds it, half to even, into the low bits."""


class Isa:
    name = "generic"
    architecture: str | None = None
    features: tuple[str, ...] = ()
    tuning: tuple[str, ...] = ()
    """What LLVM must know beyond the features to pick the right instructions."""
    vector_bytes = 16
    registers = 16
    has_fma = False
    has_rounding = False
    has_matrix_registers = False
    lookup_cost = 48
    """The instructions that `lookup` takes."""

    def machine(self, triple: str) -> Machine:
        return Machine(triple, self.features + self.tuning)

    @property
    def lanes(self) -> int:
        """The 32-bit lanes of one vector."""
        return self.vector_bytes // 4

    @property
    def word_dot(self) -> Dot:
        """The best exact dot on 16-bit operands."""
        return self.pair_dot

    @property
    def pair_dot(self) -> Dot:
        return Dot(
            I16, I16, 2, lambda f, sums, x, w: f.settle(sums + self.pair_products(f, x, w)), cost=2, spare_registers=1
        )

    @property
    def byte_dot(self) -> Dot | None:
        """Exact, on bytes, four to a lane."""
        return None

    @property
    def matrix_dot(self) -> Dot | None:
        """The best exact dot on bytes for dense layers."""
        return self.byte_dot

    @property
    def clipping_dot(self) -> Dot | None:
        """Unsigned by signed bytes, each pair of products saturated at 16 bits."""
        return None

    def pair_products(self, f: Function, x: Value, w: Value) -> Value:
        """The int32 sum of each two adjacent int16 products."""
        return portable_pair_products(x, w)

    def pack(self, f: Function, a: Value, b: Value, element: Element) -> Value:
        """Saturate two signed vectors to elements of half the width: a segment of `a`, then one of `b`, and so on."""
        return portable_pack(a, b, element)

    def round_to_int(self, f: Function, x: Value) -> Value:
        """float32 to int32, half to even. `x` is below 2**31; beyond 2**22 only its sign and its size matter."""
        return portable_round(x)

    def round_whole(self, x: Value, rounding: Literal["half-even", "floor", "truncate"]) -> Value:
        """To whole numbers of the same float type."""
        if self.has_rounding:
            return x.call({"half-even": "roundeven", "floor": "floor", "truncate": "trunc"}[rounding])
        size, magic = x.call("fabs"), 2.0 ** (23 if x.element == F32 else 52)
        nearest = select(size < magic, size + magic - magic, size)
        if rounding == "truncate":
            return select(nearest > size, nearest - 1, nearest).call("copysign", x)
        nearest = nearest.call("copysign", x)
        return select(nearest > x, nearest - 1, nearest) if rounding == "floor" else nearest

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        """a * b + c in float32 with one rounding."""
        if self.has_fma:
            return a.call("fma", b, c)
        product, addend = a.to(F64) * a.like(b).to(F64), a.like(c).to(F64)
        total = product + addend
        part = total - product
        lost = (product - (total - part)) + (addend - part)
        # Rounding the float64 sum to odd keeps the second rounding from adding an error of its own.
        bits, inexact = total.view(I64), (lost < 0) | (lost > 0)
        toward_zero = bits - ((lost < 0) ^ (total < 0)).to(I64)
        return select(inexact, toward_zero | 1, bits).view(F64).to(F32)

    def multiply_high(self, a: Value, factors: tuple[Value, Value], addends: tuple[Value, Value]) -> Value:
        """The high half of a * factor + addend for uint32 `a`. Even and odd lanes have a uint64 vector of each."""
        pairs = a.view(U64)
        halves = (pairs & 0xFFFFFFFF, pairs >> 32)
        even, odd = (
            (half * (factor & 0xFFFFFFFF) + addend).view(U32)
            for half, factor, addend in zip(halves, factors, addends, strict=True)
        )
        return even.shuffle((lane + 1 if lane % 2 == 0 else a.lanes + lane for lane in range(a.lanes)), odd).view(I32)

    def lookup(self, f: Function, table: Pointer, indices: Value) -> Value:
        """table[index] for a whole vector of unsigned bytes."""
        return gather(table, indices)

    def shuffle_bytes(self, f: Function, values: Value, indices: Value) -> Value:
        """Each byte picked from its own segment of `values`, or 0 where the index has its top bit set."""
        return portable_shuffle(values, indices)

    def pause(self, f: Function) -> None:
        """Tell the CPU that this is a spin loop."""


def gather(pointer: Pointer, offsets: Value) -> Value:
    """The element at each offset, one load at a time."""
    found = (pointer + offsets.lane(0).to(I64)).load().splat(offsets.lanes)
    for lane in range(1, offsets.lanes):
        found = found.with_lane(lane, (pointer + offsets.lane(lane).to(I64)).load())
    return found


def portable_pair_products(x: Value, w: Value) -> Value:
    first, second = lane_products(x, w, 2)
    return first + second


def portable_pack(a: Value, b: Value, element: Element) -> Value:
    per_segment = SEGMENT_BYTES // a.element.bytes
    starts = [start + source for start in range(0, a.lanes, per_segment) for source in (0, a.lanes)]
    narrow = clamp(concat([a, b]), *element.range).to(element)
    return narrow.shuffle(start + lane for start in starts for lane in range(per_segment))


def portable_shuffle(values: Value, indices: Value) -> Value:
    found, wanted = values, indices % SEGMENT_BYTES
    for place in range(SEGMENT_BYTES):
        candidates = values.shuffle(lane - lane % SEGMENT_BYTES + place for lane in range(values.lanes))
        found = select(wanted.equals(place), candidates, found)
    return select(indices < 128, found, 0)


def portable_round(x: Value) -> Value:
    return (clamp(x, -(2.0**22), 2.0**22) + ROUNDING_MAGIC).view(I32) - x.like(ROUNDING_MAGIC).view(I32)


def interleave(a: Value, b: Value) -> tuple[Value, Value]:
    """Alternate lanes of `a` and `b`: those of each segment's low half, and those of its high half."""
    per_segment = min(SEGMENT_BYTES // a.element.bytes, a.lanes)
    low = [
        start + lane + source
        for start in range(0, a.lanes, per_segment)
        for lane in range(per_segment // 2)
        for source in (0, a.lanes)
    ]
    return a.shuffle(low, b), a.shuffle((lane + per_segment // 2 for lane in low), b)


def packed_order(vectors: int, lanes: int) -> list[int]:
    """For each lane of `vectors` int32 vectors in turn, where packing puts it, and so where interleaving takes it."""
    return [(lane // 4 * vectors + vector) * 4 + lane % 4 for vector in range(vectors) for lane in range(lanes)]
