"""From routines to object code, through the cache."""

from functools import lru_cache

from qconv.cache import KERNELS
from qconv.codegen import llvm
from qconv.codegen.isa import best_isa
from qconv.digest import digest
from qconv.kernels.base import Routine, Target


def host_machine(target: Target) -> llvm.Machine:
    return llvm.Machine(llvm.host_triple(), (best_isa() if target.portable else target.isa).features)


@lru_cache(maxsize=16)
def compile_routines(routines: tuple[Routine, ...], machine: llvm.Machine) -> dict[str, bytes]:
    """The symbol and the object code of each of some distinct routines, in order."""
    objects, has_grown = {}, False
    for routine in routines:
        # Naming a routine by its record, rather than by its text, lets a hit skip the writing.
        symbol = "qconv_" + digest(repr((routine, machine)))[:40]
        if cached := KERNELS.get(symbol):
            objects[symbol] = cached[0].tobytes()
        else:
            objects[symbol], has_grown = llvm.compile_object(routine.text(symbol), machine), True
            KERNELS.put(symbol, [objects[symbol]])
    if has_grown:
        KERNELS.trim()
    return objects
