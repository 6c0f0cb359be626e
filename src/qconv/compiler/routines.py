"""From routines to object code, through the cache."""

from functools import lru_cache, partial

from qconv.cache import KERNELS
from qconv.codegen import llvm
from qconv.codegen.isa import best_isa
from qconv.digest import digest
from qconv.kernels.base import Routine, Target


def host_machine(target: Target) -> llvm.Machine:
    return llvm.Machine(llvm.host_triple(), (best_isa() if target.portable else target.isa).features)


@lru_cache(maxsize=16)
def compile_routines(routines: tuple[Routine, ...], machine: llvm.Machine, threads: int) -> dict[str, bytes]:
    """The symbol and the object code of each of some distinct routines, in order."""
    # Naming a routine by its record, rather than by its text, lets a hit skip the writing.
    named = {"qconv_" + digest(repr((routine, machine)))[:40]: routine for routine in routines}
    objects = {symbol: parts[0].tobytes() for symbol in named if (parts := KERNELS.get(symbol))}
    if missing := [symbol for symbol in named if symbol not in objects]:
        writers = [partial(named[symbol].text, symbol) for symbol in missing]
        objects.update(zip(missing, llvm.compile_objects(writers, machine, threads), strict=True))
        for symbol in missing:
            KERNELS.put(symbol, [objects[symbol]])
        KERNELS.trim()
    return {symbol: objects[symbol] for symbol in named}
