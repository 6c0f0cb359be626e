"""The memory and the job tables of one call. Callers that run at the same time each take their own."""

import ctypes
import math
from collections.abc import Callable, Sequence
from ctypes import addressof
from functools import lru_cache, partial

from qconv import memory
from qconv.arithmetic.types import Array
from qconv.codegen import llvm
from qconv.compiler.artifact import Artifact, CompiledStep, Job
from qconv.runtime import workers

_TICKETS, _FIRST_SAMPLE, _ARRAYS = int(Job.TICKETS), int(Job.FIRST_SAMPLE), int(Job.ARRAYS)
# Both are fixed by the binary interfaces of CPython and NumPy: a tuple's items and an array's data follow the header.
_ITEMS_OFFSET, _DATA_OFFSET = tuple.__basicsize__, object.__basicsize__

# A function such as `qlinear_conv` makes an artifact on every call, mostly with the same code.
load_library = lru_cache(maxsize=16)(lambda *arguments: llvm.Library(*arguments))


class Functions:
    """An artifact's code, loaded. It stays mapped for as long as this lives."""

    def __init__(self, artifact: Artifact) -> None:
        machine = llvm.Machine(artifact.triple, tuple(artifact.features))
        self._library = load_library(artifact.objects, tuple(artifact.symbols), machine)
        self.addresses = [self._library.addresses[symbol] for symbol in artifact.symbols]
        self._drive = ctypes.CFUNCTYPE(None)(self.addresses[-1])
        self._drive.argtypes = None  # type: ignore[assignment]

    def driver_call(self, job: int, worker: int) -> Callable[[], None]:
        """With its arguments converted beforehand, which halves the cost of a call."""
        return partial(self._drive, ctypes.c_void_p.from_param(job), ctypes.c_int64.from_param(worker))


class Workspace:
    def __init__(self, artifact: Artifact, functions: Functions, by_sample: bool) -> None:
        """With `by_sample`, each thread takes whole samples and so needs an arena of its own."""
        self.functions, self.by_sample = functions, by_sample
        self.threads = artifact.stack_threads if by_sample else artifact.sample_threads
        arena, scratch = artifact.arena_bytes, artifact.scratch_bytes
        sizes = (arena * (self.threads if by_sample else 1), scratch * self.threads)
        self._blocks = [*map(memory.allocate, sizes), artifact.constants]
        self.refusal, self.fault = memory.table([0]), memory.table([0])
        arena_address, scratch_address, constants_address = (block.ctypes.data for block in self._blocks)
        rows = [(arena_address, 0, arena * by_sample), (scratch_address, 0, scratch)]
        rows += [(address, 0, 0) for address in (addressof(self.refusal), addressof(self.fault), constants_address)]
        rows += [(0, math.prod(shape) * dtype.itemsize, 0) for _, shape, dtype in artifact.inputs + artifact.outputs]
        self.slots, self.ports = memory.table(rows), len(artifact.inputs + artifact.outputs)


class Launch:
    """The driver's tables for some steps in one workspace. Running it is one native call."""

    def __init__(self, workspace: Workspace, steps: Sequence[CompiledStep]) -> None:
        # A late worker may enter at any time, so this holds everything that its tables point at.
        self.workspace = workspace
        self._operands = [memory.table(step.operands) for step in steps]
        self._steps = memory.table(
            [
                (workspace.functions.addresses[step.routine], addressof(operands), len(operands) // 2, step.tasks)
                for step, operands in zip(steps, self._operands, strict=True)
            ]
        )
        tickets = _tickets(steps)
        alone = len(tickets) == len(steps) and not workspace.by_sample
        self._helpers, self._by_sample = 0 if alone else workspace.threads - 1, alone or workspace.by_sample
        self._tickets, self._taken = memory.table(tickets), memory.table([0] * len(tickets))
        fields: dict[int, int] = {
            Job.TICKETS: 1 if self._by_sample else len(tickets),
            Job.BY_SAMPLE: self._by_sample,
            Job.STEPS: addressof(self._steps),
            Job.STEP_COUNT: len(steps),
            Job.TICKET_ROWS: addressof(self._tickets),
            Job.TAKEN: addressof(self._taken),
            Job.THREADS: workspace.threads,
            Job.SLOTS: addressof(workspace.slots),
            Job.YIELD: workers.yield_address(),
            Job.PORTS: workspace.ports,
            Job.DATA_OFFSET: _DATA_OFFSET,
        }
        self._job = memory.table([fields.get(field, 0) for field in range(Job.SIZE)])
        self._drive = [workspace.functions.driver_call(addressof(self._job), n) for n in range(1 + self._helpers)]

    def run(self, arrays: tuple[Array, ...], first_sample: int = 0, samples: int = 1) -> None:
        """`arrays` has a C-contiguous one for each port. More than one sample needs a workspace that goes by sample."""
        job = self._job
        job[_ARRAYS], job[_FIRST_SAMPLE] = id(arrays) + _ITEMS_OFFSET, first_sample
        if self.workspace.by_sample:
            job[_TICKETS] = samples
        if self._helpers:
            workers.offer(self._join, self._helpers)
        self._drive[0]()

    def _join(self, worker: int) -> None:
        self._drive[worker]()


def _tickets(steps: Sequence[CompiledStep]) -> list[tuple[int, ...]]:
    """Rows as `TicketRow` has them. A small step is one ticket, and so stays on one thread."""
    rows: list[tuple[int, ...]] = []
    for index, step in enumerate(steps):
        count, before = step.tickets, len(rows)
        rows += [
            (index, step.tasks * at // count, step.tasks * (at + 1) // count, before, count) for at in range(count)
        ]
    return rows
