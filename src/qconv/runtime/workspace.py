"""The memory and the job tables of one call. Callers that run at the same time each take their own."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import addressof
from typing import Any

import numpy as np

from qconv.arithmetic.types import Array
from qconv.compiler.steps import KernelStep, ReferenceStep
from qconv.compiler.tiling import task_count
from qconv.compiler.views import View
from qconv.kernels.base import aligned
from qconv.reference import run_op
from qconv.runtime import memory, workers
from qconv.runtime.driver import Job, SlotRow
from qconv.runtime.program import ARENA, FAULT, FIRST_EXTERNAL, Program
from qconv.runtime.routines import Code

_first_byte: Callable[[Any], ctypes.c_char] = ctypes.c_char.from_buffer
_ROW = int(SlotRow.SIZE)
_TICKETS, _FIRST_SAMPLE = int(Job.TICKETS), int(Job.FIRST_SAMPLE)


class Workspace:
    def __init__(self, program: Program, code: Code, threads: int, by_sample: bool) -> None:
        """With `by_sample`, each thread takes whole samples and so needs an arena of its own."""
        self.program, self.code, self.threads, self.by_sample = program, code, threads, by_sample
        arena, scratch = program.plan.arena_bytes, aligned(program.plan.scratch_bytes)
        sizes = (arena * (threads if by_sample else 1), scratch * threads, 8)
        self._own = [memory.allocate(nbytes) for nbytes in sizes]
        self._own[FAULT][:] = 0
        rows = [
            (own.ctypes.data, 0, step) for own, step in zip(self._own, (arena * by_sample, scratch, 0), strict=True)
        ]
        rows += [(0, buffer.nbytes, 0) for buffer in program.externals]
        self.slots = memory.table(rows + [(block.ctypes.data, 0, 0) for block in program.blocks])

    def bind(self, externals: Sequence[Array]) -> None:
        """Point at the inputs and outputs of a call, which are C-contiguous."""
        at = FIRST_EXTERNAL * _ROW
        for array in externals:
            try:
                self.slots[at] = addressof(_first_byte(array))  # a quarter of the time that `array.ctypes` takes
            except (TypeError, ValueError):  # read-only or empty
                self.slots[at] = array.ctypes.data
            at += _ROW

    def run_reference(self, step: ReferenceStep, externals: Sequence[Array], sample: int) -> None:
        *inputs, output = (self._array(view, externals, sample) for view in step.views.values())
        output[...] = run_op(step.node.op, *inputs)

    def check_bounds(self) -> None:
        if self._own[FAULT].any():
            raise RuntimeError("a kernel reached outside its buffer")

    def _array(self, view: View, externals: Sequence[Array], sample: int) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        slot, offset = self.program.locate(view)
        buffer = [*self._own, *externals, *self.program.blocks][slot]
        if slot != ARENA:
            offset += sample * self.slots[slot * _ROW + SlotRow.SAMPLE_STRIDE]
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, buffer, offset, strides)


class Stretch:
    """Consecutive kernel steps in one workspace: one native call."""

    def __init__(self, workspace: Workspace, steps: Sequence[KernelStep]) -> None:
        # A late worker may enter at any time, so this holds everything that its tables point at.
        self._workspace, self._drive = workspace, workspace.code.drive
        self._operands = [memory.table(workspace.program.calls[step].operands) for step in steps]
        self._steps = memory.table(
            [
                (workspace.code.addresses[step], addressof(operands), len(operands) // 2, step.tasks)
                for step, operands in zip(steps, self._operands, strict=True)
            ]
        )
        tickets = _tickets(steps, workspace.threads)
        alone = len(tickets) == len(steps) and not workspace.by_sample
        self._helpers, self._by_sample = 0 if alone else workspace.threads - 1, alone or workspace.by_sample
        self._tickets, self._taken = memory.table(tickets), memory.table([0] * len(tickets))
        fields: dict[int, int] = {
            Job.TICKETS: len(tickets),
            Job.BY_SAMPLE: self._by_sample,
            Job.STEPS: addressof(self._steps),
            Job.STEP_COUNT: len(steps),
            Job.TICKET_ROWS: addressof(self._tickets),
            Job.TAKEN: addressof(self._taken),
            Job.THREADS: workspace.threads,
            Job.SLOTS: addressof(workspace.slots),
            Job.YIELD: workers.yield_address(),
        }
        self._job = memory.table([fields.get(field, 0) for field in range(Job.SIZE)])
        self._address = addressof(self._job)

    def run(self, first_sample: int = 0, samples: int = 1) -> None:
        """More than one sample needs a workspace that goes by sample."""
        self._job[_FIRST_SAMPLE] = first_sample
        if self._by_sample:
            self._job[_TICKETS] = samples
        if self._helpers:
            workers.offer(self._join, self._helpers)
        self._drive(self._address, 0)

    def _join(self, worker: int) -> None:
        self._drive(self._address, worker)


def _tickets(steps: Sequence[KernelStep], threads: int) -> list[tuple[int, ...]]:
    """Rows as `TicketRow` has them. A small step is one ticket, and so stays on one thread."""
    rows: list[tuple[int, ...]] = []
    for index, step in enumerate(steps):
        count, before = min(step.tasks, task_count(step.work, threads, per_thread=4)), len(rows)
        rows += [
            (index, step.tasks * at // count, step.tasks * (at + 1) // count, before, count) for at in range(count)
        ]
    return rows
