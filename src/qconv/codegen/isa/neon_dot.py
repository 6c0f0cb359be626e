"""Arm64 with dot products: Cortex-A55, A76, Neoverse N1, Apple M1 and later."""

from qconv.codegen.isa.dot import Dot, portable_dot
from qconv.codegen.isa.neon import Neon
from qconv.codegen.vector import I8, I32, Intrinsic, Type

_SDOT = Intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", "dotprod", portable_dot)


class NeonDot(Neon):
    name = "neon-dot"
    features: tuple[str, ...] = (*Neon.features, "dotprod")

    @property
    def byte_dot(self) -> Dot:
        return Dot(
            I8, I8, 4, lambda f, *operands: f.settle(f.intrinsic(_SDOT, Type(I32, 4), *operands)), spare_registers=1
        )
