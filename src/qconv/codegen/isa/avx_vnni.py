"""x86 with dot products on 256-bit vectors: Alder Lake, Zen 5 and later."""

from typing import ClassVar

from qconv.codegen.isa.avx2 import Avx2
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I8, I16, U8


class AvxVnni(Avx2):
    name = "avx-vnni"
    features: tuple[str, ...] = (*Avx2.features, "avxvnni")
    tuning: tuple[str, ...] = ("fast-dpwssd",)  # or LLVM splits `vpdpwssd` in two
    spellings: ClassVar[dict[str, str]] = Avx2.spellings | {
        "pdpbusd": "avx512.vpdpbusd.256",
        "pdpwssd": "avx512.vpdpwssd.256",
    }

    @property
    def word_dot(self) -> Dot:
        return Dot(I16, I16, 2, lambda f, *operands: self.instruction(f, "pdpwssd", *operands))

    @property
    def byte_dot(self) -> Dot:
        return Dot(U8, I8, 4, lambda f, *operands: f.settle(self.instruction(f, "pdpbusd", *operands)))
