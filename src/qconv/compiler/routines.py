"""From routines to object code, through the cache."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from qconv.cache import KERNELS
from qconv.codegen import llvm
from qconv.codegen.isa import best_isa
from qconv.compiler.open_sizes import OpenRoutine
from qconv.digest import digest
from qconv.kernels.base import Routine, Target


def host_machine(target: Target) -> llvm.Machine:
    return (best_isa() if target.portable else target.isa).machine(llvm.host_triple())


@dataclass
class _Object:
    symbol: str
    code: bytes
    """Empty until it is compiled."""


@lru_cache(maxsize=512)
def _object_of(routine: Routine | OpenRoutine, machine: llvm.Machine) -> _Object:
    # Naming a routine by its record, rather than by its text, lets a hit skip the writing.
    symbol = "qconv_" + digest(repr((routine, machine)))[:40]
    parts = KERNELS.get(symbol)
    return _Object(symbol, parts[0].tobytes() if parts else b"")


def compile_routines(
    routines: Iterable[Routine | OpenRoutine], machine: llvm.Machine, threads: int
) -> dict[str, bytes]:
    """The symbol and the object code of each distinct routine, in order. Compiling starts while they still arrive."""
    objects, missing = list[_Object](), list[_Object]()

    def texts_of_missing() -> Iterator[str]:
        for routine in routines:
            objects.append(found := _object_of(routine, machine))
            if not found.code:
                missing.append(found)
                yield routine.text(found.symbol)

    if first := next(texts := texts_of_missing(), None):  # with none, do not wait for another thread's compilation
        for new, code in zip(missing, llvm.compile_objects(chain([first], texts), machine, threads), strict=True):
            new.code = code
            KERNELS.put(new.symbol, [code])
        KERNELS.trim()
    return {each.symbol: each.code for each in objects}
