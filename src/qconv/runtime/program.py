"""A plan made concrete: constants packed, operands turned into slots and offsets. It holds no machine code."""

from dataclasses import dataclass, replace

import numpy as np

from qconv.arithmetic.types import Array
from qconv.compiler.steps import KernelStep, Plan
from qconv.compiler.views import View
from qconv.kernels.base import Routine, Target, aligned, place
from qconv.runtime import memory
from qconv.runtime.driver import Driver

ARENA, SCRATCH, FAULT, FIRST_EXTERNAL = range(4)
"""Slots. After them come the inputs and the outputs, then the blocks of constants."""
_HUGE_PAGE_BYTES = 2**21


@dataclass(frozen=True)
class Call:
    routine: Routine
    operands: list[tuple[int, int]]
    """The slot and the byte offset of each pointer that the routine takes."""


class Program:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target = plan, target
        self.externals = [buffer for buffer in plan.buffers if buffer.kind in ("input", "output")]
        self.blocks: list[Array] = []
        self.constant_bytes = self._used = 0
        self._constant_buffers = {}
        for index, buffer in enumerate(plan.buffers):
            if buffer.data is not None:
                self._constant_buffers[index] = self._keep([buffer.data])
        self.calls = {step: self._call(step) for step in plan.steps if isinstance(step, KernelStep)}
        driver = Routine(Driver(), replace(target, checked=False))
        self.routines = tuple(dict.fromkeys([driver, *(call.routine for call in self.calls.values())]))

    def locate(self, view: View, byte: int | None = None) -> tuple[int, int]:
        """The slot and offset of a view's first element, or of another byte of its buffer."""
        if view.buffer < len(self.externals):
            slot, start = FIRST_EXTERNAL + view.buffer, 0
        else:
            slot, start = self._constant_buffers.get(view.buffer) or (ARENA, self.plan.arena_offsets[view.buffer])
        return slot, start + (view.offset * view.dtype.itemsize if byte is None else byte)

    def _call(self, step: KernelStep) -> Call:
        constants = step.pack()
        operands = [self._keep(list(constants.values())), *map(self.locate, step.views.values()), (SCRATCH, 0)]
        if self.target.checked:
            operands += [self.locate(view, end) for view in step.views.values() for end in view.byte_range]
            operands += [(SCRATCH, 0), (SCRATCH, step.scratch_bytes), (FAULT, 0)]
        return Call(
            Routine(step.kernel, self.target, (*step.views, "scratch"), place(constants, self.target.checked)), operands
        )

    def _keep(self, arrays: list[Array]) -> tuple[int, int]:
        """Copy arrays one after another, each aligned, and give the slot and offset of the first."""
        nbytes = sum(aligned(array.nbytes) for array in arrays)
        if not self.blocks or self._used + nbytes > len(self.blocks[-1]):
            # NumPy asks for huge pages for large blocks, and streaming weights would otherwise wait on page walks.
            large = self.constant_bytes + nbytes > _HUGE_PAGE_BYTES // 2
            self.blocks.append(memory.allocate(max(nbytes, 16 * _HUGE_PAGE_BYTES if large else self.constant_bytes)))
            self._used = 0
        start = self._used
        for array in arrays:
            np.ndarray(array.shape, array.dtype, self.blocks[-1], self._used)[...] = array
            self._used += aligned(array.nbytes)
        self.constant_bytes += nbytes
        return FIRST_EXTERNAL + len(self.externals) + len(self.blocks) - 1, start
