"""Runs a lowered graph on the native engine in hostile memory, and compares it with the reference."""

import ctypes
import mmap
from unittest import mock

import numpy as np

from qconv import memory
from qconv.codegen.isa import ISAS, runs_here
from qconv.compiler.artifact import FIXED_SIZES
from qconv.compiler.assembly import compile_graph
from qconv.graph.limits import Limits
from qconv.kernels.base import Target
from qconv.reference import run_graph
from qconv.runtime.native_executable import NativeExecutable

NATIVE_ISAS = [name for name, isa in ISAS.items() if runs_here(isa)]


def target(isa, checked=False):
    """The real instructions if this CPU has them, and otherwise their portable definitions."""
    return Target(isa, portable=isa not in NATIVE_ISAS, checked=checked)


def guarded_allocator(at_end, garbage):
    """Memory filled with `garbage` that touches an unmapped page at its end, or else at its start."""
    protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
        ("mprotect", ctypes.CDLL(None))
    )

    def allocate(nbytes):
        inner = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
        pages[:] = garbage
        for guard in (0, mmap.PAGESIZE + inner):
            assert protect(pages.ctypes.data + guard, mmap.PAGESIZE, 0) == 0
        return pages[mmap.PAGESIZE + (inner - nbytes if at_end else 0) :][:nbytes]

    return allocate


def run_native(graph, inputs, target, threads, allocate, sizes=FIXED_SIZES):
    """The outputs, with every buffer that native code sees taken from `allocate`."""

    def array(tensor):
        return allocate(tensor.nbytes).view(tensor.dtype).reshape(tensor.shape)

    externals = [array(graph.tensors[name]) for name in (*graph.inputs, *graph.outputs)]
    for placed, x in zip(externals, inputs, strict=False):
        placed[...] = x
    with mock.patch.object(memory, "allocate", allocate):
        artifact = compile_graph(graph, graph.outputs, target, threads, Limits(), sizes)
        assert NativeExecutable(artifact, None).run_in_place(tuple(externals)), "a kernel refused its data"
    for placed, x in zip(externals, inputs, strict=False):
        assert placed.tobytes() == x.tobytes(), "an input was changed"
    return externals[len(inputs) :]


def assert_engines_agree(graph, inputs, target, threads=1, allocators=None, sizes=FIXED_SIZES):
    expected = run_graph(graph, dict(zip(graph.inputs, inputs, strict=True)), graph.outputs)
    for allocate in allocators or (guarded_allocator(True, 0xA5), guarded_allocator(False, 0x7F)):
        for found, wanted in zip(run_native(graph, inputs, target, threads, allocate, sizes), expected, strict=True):
            assert_same_bits(found, wanted)


def assert_same_bits(found, wanted):
    """Except in a NaN, whose sign and payload are the CPU's."""
    np.testing.assert_array_equal(found, wanted, strict=True)
    if wanted.dtype.kind == "f":
        assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all(), "the sign of a zero differs"
