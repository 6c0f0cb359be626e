"""x86 with dot products and permutes of bytes on 512-bit vectors: Ice Lake, Zen 4 and later."""

from typing import ClassVar

from qconv.codegen.isa.avx512_vnni import Avx512Vnni
from qconv.codegen.vector import Function, Pointer, Value, select


class Avx512Vbmi(Avx512Vnni):
    name = "avx512-vbmi"
    features: tuple[str, ...] = (*Avx512Vnni.features, "avx512vbmi")
    lookup_cost = 6
    spellings: ClassVar[dict[str, str]] = Avx512Vnni.spellings | {"vpermi2b": "avx512.vpermi2var.qi.512"}

    def lookup(self, f: Function, table: Pointer, indices: Value) -> Value:
        rows = table.load(256).split(self.vector_bytes)
        low, high = (self.instruction(f, "vpermi2b", rows[at], indices, rows[at + 1]) for at in (0, 2))
        return select(indices < 128, low, high)
