"""Arm64 without dot products."""

from qconv.codegen.isa.dot import Dot, portable_dot
from qconv.codegen.isa.generic import Isa, portable_round
from qconv.codegen.vector import I16, I32, I64, U8, Function, Intrinsic, Pointer, Type, Value, concat, select


def _table_extend(found: Value, *rows_then_indices: Value) -> Value:
    table, indices = concat(rows_then_indices[:-1]), rows_then_indices[-1]
    looked_up = found
    for lane in range(found.lanes):
        looked_up = looked_up.with_lane(lane, table.lane((indices.lane(lane) % table.lanes).to(I64)))
    return select(indices < table.lanes, looked_up, found)


_FCVTNS = Intrinsic("llvm.aarch64.neon.fcvtns.v4i32.v4f32", "neon", portable_round)
_TBX = Intrinsic("llvm.aarch64.neon.tbx4.v16i8", "neon", _table_extend)


class Neon(Isa):
    name = "neon"
    architecture = "aarch64"
    features: tuple[str, ...] = ("neon",)
    registers = 32
    has_fma = has_rounding = True
    lookup_cost = 24

    @property
    def word_dot(self) -> Dot:
        # One product to a lane is a single widening multiply-add.
        return Dot(I16, I16, 1, lambda f, *operands: f.settle(portable_dot(*operands)), spare_registers=1)

    def round_to_int(self, f: Function, x: Value) -> Value:
        return f.intrinsic(_FCVTNS, Type(I32, 4), x)

    def lookup(self, f: Function, table: Pointer, indices: Value) -> Value:
        found = indices.like(0)
        for start in range(0, 256, 64):
            found = f.intrinsic(_TBX, Type(U8, 16), found, *(table + start).load(64).split(16), indices - start)
        return found

    def pause(self, f: Function) -> None:
        f.hint("llvm.aarch64.hint", f.constant(I32, 1))
