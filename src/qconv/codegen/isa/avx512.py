"""x86 with 512-bit vectors but no dot products: Skylake servers."""

from typing import ClassVar

from qconv.codegen.isa.avx2 import Avx2
from qconv.codegen.vector import I32, U8, U16, Function, Pointer, Value, select

_CURRENT_ROUNDING = 4


class Avx512(Avx2):
    name = "avx512"
    features: tuple[str, ...] = (*Avx2.features, "avx512f", "avx512dq", "avx512vl", "avx512bw")
    vector_bytes = 64
    registers = 32
    lookup_cost = 20
    spellings: ClassVar[dict[str, str]] = {
        "pmaddwd": "avx512.pmaddw.d.512",
        "pmaddubsw": "avx512.pmaddubs.w.512",
        "packssdw": "avx512.packssdw.512",
        "packsswb": "avx512.packsswb.512",
        "packuswb": "avx512.packuswb.512",
        "pshufb": "avx512.pshuf.b.512",
        "cvtps2dq": "avx512.mask.cvtps2dq.512",
        "vpermi2w": "avx512.vpermi2var.hi.512",
    }

    def round_to_int(self, f: Function, x: Value) -> Value:
        unmasked = (f.constant(I32, 0, self.lanes), f.constant(U16, 0xFFFF))
        return self.instruction(f, "cvtps2dq", x, *unmasked, f.constant(I32, _CURRENT_ROUNDING))

    def lookup(self, f: Function, table: Pointer, indices: Value) -> Value:
        # A permute of two registers reads 64 words, each two entries. Even and odd bytes take turns as its index.
        rows, words = table.view(U16).load(128).split(32), indices.view(U16)
        found = []
        for index in (words & 0xFF, words >> 8):
            low, high = (self.instruction(f, "vpermi2w", rows[at], index >> 1, rows[at + 1]) for at in (0, 2))
            found.append(select(index < 128, low, high) >> ((index << 3) & 8))
        return ((found[0] & 0xFF) | (found[1] << 8)).view(U8)
