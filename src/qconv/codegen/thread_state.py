"""Resets what other runtimes leave behind in a thread."""

from collections.abc import Callable
from functools import cache

from qconv.codegen import llvm
from qconv.codegen.isa import ISAS, runs_here
from qconv.codegen.vector import Function


@cache
def matrix_register_release() -> Callable[[], None]:
    """A call that clears the shapes of the matrix registers, where there are any."""
    if not (runs_here(isa := ISAS["amx"]) and llvm.can_execute()):
        return lambda: None
    f = Function(isa.features)
    f.effect("llvm.x86.tilerelease")
    return llvm.load_function(f.text, isa.machine(llvm.host_triple()))
