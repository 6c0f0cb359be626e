"""This core's peak: its fastest 8-bit dot product, saturating or not, with nothing else in the loop."""

from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from functools import partial

from qconv.codegen import llvm
from qconv.codegen.isa import amx, chosen_isa
from qconv.codegen.vector import I32, U8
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


@dataclass(frozen=True)
class _MatrixPeak(Kernel):
    def emit(self, k):
        registers = amx.matrix_registers(k.f, k.f.table)
        for _ in k.f.range(0, k.f.index):
            for sums in range(4):
                registers.multiply_add(sums, 4 + sums // 2, 6 + sums % 2, U8)
        registers.restore()

    def describe(self):
        return "peak"


def peak_loop():
    """A call to time, and the multiply-adds that it makes."""
    isa = chosen_isa()
    kernel, entries, macs = _Peak(), [0] * 64, _SUMS * isa.lanes * _fastest_dot(isa).depth
    if isa.has_matrix_registers:
        shapes = amx.configuration([(amx.MOST_ROWS, amx.ROW_BYTES)] * amx.REGISTERS)
        kernel, entries, macs = _MatrixPeak(), shapes, 4 * amx.MOST_ROWS * amx.ROW_BYTES * amx.LANES
    routine = Routine(kernel, Target(isa.name))
    function = llvm.load_function(routine.text, host_machine(routine.target), c_void_p, c_int64)
    return partial(function, table(entries), _ROUNDS), _ROUNDS * macs
