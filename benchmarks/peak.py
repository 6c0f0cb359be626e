"""This core's peak: its fastest 8-bit dot product, saturating or not, with nothing else in the loop."""

from ctypes import CFUNCTYPE, c_int64, c_void_p
from dataclasses import dataclass

from qconv.codegen import llvm
from qconv.codegen.isa import chosen_isa
from qconv.codegen.vector import I32
from qconv.compiler.routines import host_machine
from qconv.kernels.base import Kernel, Routine, Target
from qconv.memory import table

_SUMS, _ROUNDS = 12, 100_000


def _fastest_dot(isa):
    return isa.matrix_dot or isa.clipping_dot or isa.word_dot


@dataclass(frozen=True)
class _Peak(Kernel):
    def emit(self, k):
        dot, memory = _fastest_dot(k.isa), k.f.table
        w = memory.view(dot.weight).load(k.isa.vector_bytes * 8 // dot.weight.bits if dot.depth > 1 else k.isa.lanes)
        sums = [(memory.view(I32) + index).load(k.isa.lanes) for index in range(_SUMS)]
        for _ in k.f.range(0, k.f.index, 1, sums):
            for index in range(_SUMS):
                x = memory.view(dot.input).load(w.lanes, fresh=True)  # or the product would leave the loop
                sums[index] = dot.multiply_add(k.f, sums[index], x, w)
        memory.view(I32).store(sum(sums[1:], start=sums[0]))

    def describe(self):
        return "peak"


def peak_loop():
    """A call to time, and the multiply-adds that it makes."""
    isa = chosen_isa()
    routine = Routine(_Peak(), Target(isa.name))
    machine = host_machine(routine.target)
    library = llvm.Library(llvm.compile_objects([routine.text("peak")], machine), ["peak"], machine)
    function, memory = CFUNCTYPE(None, c_void_p, c_int64)(library.addresses["peak"]), table([0] * 64)
    macs = _ROUNDS * _SUMS * isa.lanes * _fastest_dot(isa).depth
    return lambda _keep=library: function(memory, _ROUNDS), macs
