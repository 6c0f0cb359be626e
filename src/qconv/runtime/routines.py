"""From routines to callable code, through the cache."""

import ctypes
import hashlib
from functools import cache, lru_cache
from pathlib import Path

from qconv.codegen import llvm
from qconv.codegen.isa import best_isa
from qconv.kernels.base import Routine, Target
from qconv.runtime.cache import KernelCache
from qconv.runtime.program import Program

SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_GENERATORS = ("arithmetic", "graph", "codegen", "kernels", "runtime")


@cache
def _generator_digest() -> str:
    """Hashing the code that writes kernels, rather than what it writes, lets a warm start skip the writing."""
    package = Path(__file__).parents[1]
    sources = sorted(path for folder in _GENERATORS for path in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def host_machine(target: Target) -> llvm.Machine:
    return llvm.Machine(llvm.host_triple(), (best_isa() if target.portable else target.isa).features)


def symbol(routine: Routine, machine: llvm.Machine) -> str:
    """A name that is also the cache key."""
    description = repr((routine, machine, llvm.VERSION, _generator_digest()))
    return "qconv_" + hashlib.sha256(description.encode()).hexdigest()[:40]


@lru_cache(maxsize=16)
def load_routines(routines: tuple[Routine, ...]) -> tuple[llvm.Library, dict[Routine, int]]:
    """The addresses of distinct routines for one target, and the library that must outlive every call to them."""
    machine, disk = host_machine(routines[0].target), KernelCache()
    names, objects = [symbol(routine, machine) for routine in routines], []
    for routine, name in zip(routines, names, strict=True):
        if (code := disk.get(name)) is None:
            code = llvm.compile_object(routine.text(name), machine)
            disk.put(name, code)
        objects.append(code)
    disk.trim()
    library = llvm.Library(objects, names, machine)
    return library, {routine: library.addresses[name] for routine, name in zip(routines, names, strict=True)}


class Code:
    """A program's routines, loaded."""

    def __init__(self, program: Program) -> None:
        self._library, addresses = load_routines(program.routines)
        self.drive = SIGNATURE(addresses[program.routines[0]])
        self.addresses = {step: addresses[call.routine] for step, call in program.calls.items()}
