"""The memory and the job tables of one call. Callers that run at the same time each take their own."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qconv.arithmetic.rounding import Array
from qconv.kernels.base import Routine, aligned
from qconv.plan.steps import KernelStep, ReferenceStep
from qconv.plan.tiling import task_count
from qconv.plan.views import View
from qconv.reference import run_op
from qconv.runtime import workers
from qconv.runtime.driver import Driver, Job, SlotRow
from qconv.runtime.program import ARENA, FAULT, FIRST_EXTERNAL, Program, aligned_bytes
from qconv.runtime.routines import load_routines

_DRIVER_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_ROW = int(SlotRow.SIZE)
_TICKETS, _FIRST_SAMPLE = int(Job.TICKETS), int(Job.FIRST_SAMPLE)


class Code:
    """A program's routines, loaded."""

    def __init__(self, program: Program) -> None:
        driver = Routine(Driver(), replace(program.target, checked=False))
        routines = tuple(dict.fromkeys([driver, *(call.routine for call in program.calls.values())]))
        self._library, addresses = load_routines(routines)
        self.drive = _DRIVER_TYPE(addresses[driver])
        self.addresses = {step: addresses[call.routine] for step, call in program.calls.items()}


class Workspace:
    def __init__(self, program: Program, code: Code, threads: int, by_sample: bool) -> None:
        """With `by_sample`, each thread takes whole samples and so needs an arena of its own."""
        self.program, self.code, self.threads, self.by_sample = program, code, threads, by_sample
        arena, scratch = program.plan.arena_bytes, aligned(program.plan.scratch_bytes)
        self.memory = [aligned_bytes(arena * (threads if by_sample else 1)), aligned_bytes(scratch * threads)]
        self.memory.append(np.zeros(8, np.uint8))
        rows = [(self.memory[0].ctypes.data, 0, arena * by_sample), (self.memory[1].ctypes.data, 0, scratch)]
        rows += [(self.memory[2].ctypes.data, 0, 0), *((0, buffer.nbytes, 0) for buffer in program.externals)]
        rows += [(block.ctypes.data, 0, 0) for block in program.blocks]
        self.slots = (ctypes.c_int64 * (_ROW * len(rows)))(*(entry for row in rows for entry in row))

    def bind(self, externals: Sequence[Array]) -> None:
        """Point at the inputs and outputs of a call, which are C-contiguous."""
        at = FIRST_EXTERNAL * _ROW
        for array in externals:
            self.slots[at] = array.ctypes.data
            at += _ROW

    def run_reference(self, step: ReferenceStep, externals: Sequence[Array], sample: int) -> None:
        *inputs, output = (self._array(view, externals, sample) for view in step.views.values())
        output[...] = run_op(step.node.op, *inputs)

    def check_bounds(self) -> None:
        if self.memory[FAULT].any():
            raise RuntimeError("a kernel reached outside its buffer")

    def _array(self, view: View, externals: Sequence[Array], sample: int) -> Array:
        if not view.size:
            return np.empty(view.shape, view.dtype)
        slot, offset = self.program.locate(view)
        memory = [*self.memory, *externals, *self.program.blocks][slot]
        if slot != ARENA:
            offset += sample * self.slots[slot * _ROW + SlotRow.SAMPLE_STRIDE]
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, memory, offset, strides)


class Stretch:
    """Consecutive kernel steps in one workspace: one native call."""

    def __init__(self, workspace: Workspace, steps: Sequence[KernelStep]) -> None:
        # A late worker may enter at any time, so this holds everything that its tables point at.
        self._workspace, self._drive = workspace, workspace.code.drive
        self._operands = [np.array(workspace.program.calls[step].operands, np.int64) for step in steps]
        rows = [
            (workspace.code.addresses[step], operands.ctypes.data, len(operands), step.tasks)
            for step, operands in zip(steps, self._operands, strict=True)
        ]
        tickets = _tickets(steps, workspace.threads)
        alone = len(tickets) == len(steps) and not workspace.by_sample
        self._helpers, self._by_sample = 0 if alone else workspace.threads - 1, alone or workspace.by_sample
        self._steps, self._tickets = np.array(rows, np.int64), np.array(tickets, np.int64)
        self._job = (ctypes.c_int64 * Job.SIZE)()
        self._address = ctypes.addressof(self._job)
        for field, value in {
            Job.TICKETS: len(tickets),
            Job.BY_SAMPLE: self._by_sample,
            Job.STEPS: self._steps.ctypes.data,
            Job.STEP_COUNT: len(steps),
            Job.TICKET_ROWS: self._tickets.ctypes.data,
            Job.SLOTS: ctypes.addressof(workspace.slots),
            Job.YIELD: workers.yield_address(),
        }.items():
            self._job[field] = value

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


def _tickets(steps: Sequence[KernelStep], threads: int) -> list[tuple[int, int, int, int]]:
    """Rows as `TicketRow` has them. A small step is one ticket, and so stays on one thread."""
    rows: list[tuple[int, int, int, int]] = []
    for index, step in enumerate(steps):
        count, before = min(step.tasks, task_count(step.work, threads, per_thread=16)), len(rows)
        rows += [(index, step.tasks * at // count, step.tasks * (at + 1) // count, before) for at in range(count)]
    return rows
