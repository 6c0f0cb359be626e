"""Instruction sets: one small record each, with the few operations that differ between CPUs."""

import os

from qconv.codegen.isa import host
from qconv.codegen.isa.amx import Amx
from qconv.codegen.isa.avx2 import Avx2
from qconv.codegen.isa.avx512 import Avx512
from qconv.codegen.isa.avx512_vbmi import Avx512Vbmi
from qconv.codegen.isa.avx512_vnni import Avx512Vnni
from qconv.codegen.isa.avx_vnni import AvxVnni
from qconv.codegen.isa.generic import Isa
from qconv.codegen.isa.neon import Neon
from qconv.codegen.isa.neon_dot import NeonDot
from qconv.codegen.isa.neon_i8mm import NeonI8mm
from qconv.errors import InvalidValueError

__all__ = ["ISAS", "Isa", "best_isa", "chosen_isa", "runs_here"]

ISAS = {
    isa.name: isa
    for isa in (Isa(), Avx2(), Avx512(), AvxVnni(), Avx512Vnni(), Avx512Vbmi(), Amx(), Neon(), NeonDot(), NeonI8mm())
}
"""From the slowest to the fastest of each architecture."""


def runs_here(isa: Isa) -> bool:
    has_features = isa.architecture in (None, host.architecture()) and host.features().issuperset(isa.features)
    return has_features and (not isa.has_matrix_registers or host.grants_matrix_registers())


def best_isa() -> Isa:
    return [isa for isa in ISAS.values() if runs_here(isa)][-1]


def chosen_isa() -> Isa:
    """The one that QCONV_ISA names, or else the best."""
    name = os.environ.get("QCONV_ISA", "").strip().lower()
    if not name:
        return best_isa()
    if name not in ISAS:
        raise InvalidValueError(f"QCONV_ISA: expected one of {', '.join(ISAS)}; got {name!r}")
    if not runs_here(ISAS[name]):
        usable = ", ".join(isa.name for isa in ISAS.values() if runs_here(isa))
        raise InvalidValueError(f"QCONV_ISA: this CPU cannot run {name}; it runs {usable}")
    return ISAS[name]
