"""x86 with dot products on 512-bit vectors: Cascade Lake and Cooper Lake."""

from typing import ClassVar

from qconv.codegen.isa.avx512 import Avx512
from qconv.codegen.isa.avx_vnni import AvxVnni


class Avx512Vnni(Avx512, AvxVnni):
    name = "avx512-vnni"
    features: tuple[str, ...] = (*Avx512.features, "avx512vnni")
    spellings: ClassVar[dict[str, str]] = Avx512.spellings | {
        "pdpbusd": "avx512.vpdpbusd.512",
        "pdpwssd": "avx512.vpdpwssd.512",
    }
