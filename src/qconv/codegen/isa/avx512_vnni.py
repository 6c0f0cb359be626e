"""x86 with dot products on 512-bit vectors: Cascade Lake, Zen 4 and later."""

from typing import ClassVar

from qconv.codegen.isa.avx2 import Avx2
from qconv.codegen.isa.avx_vnni import AvxVnni
from qconv.codegen.vector import I32, U16, Function, Value

_CURRENT_ROUNDING = 4


class Avx512Vnni(AvxVnni):
    name = "avx512-vnni"
    features = (*Avx2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
    vector_bytes = 64
    registers = 32
    spellings: ClassVar[dict[str, str]] = {
        "pmaddwd": "avx512.pmaddw.d.512",
        "pmaddubsw": "avx512.pmaddubs.w.512",
        "packssdw": "avx512.packssdw.512",
        "packsswb": "avx512.packsswb.512",
        "packuswb": "avx512.packuswb.512",
        "pshufb": "avx512.pshuf.b.512",
        "cvtps2dq": "avx512.mask.cvtps2dq.512",
        "pdpbusd": "avx512.vpdpbusd.512",
        "pdpwssd": "avx512.vpdpwssd.512",
    }

    def round_to_int(self, f: Function, x: Value) -> Value:
        unmasked = (f.constant(I32, 0, self.lanes), f.constant(U16, 0xFFFF))
        return self.instruction(f, "cvtps2dq", x, *unmasked, f.constant(I32, _CURRENT_ROUNDING))
