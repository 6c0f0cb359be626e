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
    """Working memory for one call. A model's input sizes share it, so it grows to suit the largest."""

    def __init__(self) -> None:
        self._blocks = [memory.allocate(0)] * 2
        self.addresses: tuple[int, ...] = ()
        """Of the arena and the scratch memory. Growing makes a new tuple."""

    def reserve(self, arena_bytes: int, scratch_bytes: int) -> None:
        sizes = list(zip(self._blocks, (arena_bytes, scratch_bytes), strict=True))
        if not self.addresses or any(len(block) < size for block, size in sizes):
            self._blocks = [block if len(block) >= size else memory.allocate(size) for block, size in sizes]
            self.addresses = tuple(block.ctypes.data for block in self._blocks)


class Launch:
    """The driver's tables for some steps in one workspace. Running it is one native call."""

    def __init__(
        self,
        artifact: Artifact,
        functions: Functions,
        steps: Sequence[CompiledStep],
        workspace: Workspace,
        by_sample: bool,
    ) -> None:
        """With `by_sample`, each thread takes whole samples and so needs an arena of its own."""
        # A late worker may enter at any time, so this holds the code and the tables that it would look at.
        self._artifact, self._functions, self._by_sample = artifact, functions, by_sample
        threads = artifact.stack_threads if by_sample else artifact.sample_threads
        arena, scratch, ports = artifact.arena_bytes, artifact.scratch_bytes, artifact.inputs + artifact.outputs
        workspace.reserve(arena * (threads if by_sample else 1), scratch * threads)
        self.addresses, self.refusal, self.fault = workspace.addresses, memory.table([0]), memory.table([0])
        fixed = (
            addressof(self.refusal),
            addressof(self.fault),
            artifact.weights.ctypes.data,
            artifact.constants.ctypes.data,
        )
        rows = [(self.addresses[0], 0, arena * by_sample), (self.addresses[1], 0, scratch)]
        rows += [(address, 0, 0) for address in fixed]
        self._slots = memory.table(rows + [(0, math.prod(shape) * dtype.itemsize, 0) for _, shape, dtype in ports])
        self._operands = [memory.table(step.operands) for step in steps]
        self._steps = memory.table(
            [
                (functions.addresses[step.routine], addressof(operands), len(operands) // 2, step.tasks)
                for step, operands in zip(steps, self._operands, strict=True)
            ]
        )
        tickets = _tickets(steps)
        alone = len(tickets) == len(steps) and not by_sample
        self._helpers = 0 if alone else threads - 1
        self._tickets, self._taken = memory.table(tickets), memory.table([0] * len(tickets))
        fields: dict[int, int] = {
            Job.TICKETS: 1 if alone else len(tickets),
            Job.BY_SAMPLE: alone or by_sample,
            Job.STEPS: addressof(self._steps),
            Job.STEP_COUNT: len(steps),
            Job.TICKET_ROWS: addressof(self._tickets),
            Job.TAKEN: addressof(self._taken),
            Job.THREADS: threads,
            Job.SLOTS: addressof(self._slots),
            Job.YIELD: workers.yield_address(),
            Job.PORTS: len(ports),
            Job.DATA_OFFSET: _DATA_OFFSET,
        }
        self._job = memory.table([fields.get(field, 0) for field in range(Job.SIZE)])
        self._drive = [functions.driver_call(addressof(self._job), n) for n in range(1 + self._helpers)]

    def run(self, arrays: tuple[Array, ...], first_sample: int = 0, samples: int = 1) -> None:
        """`arrays` has a C-contiguous one for each port. More than one sample needs `by_sample`."""
        job = self._job
        job[_ARRAYS], job[_FIRST_SAMPLE] = id(arrays) + _ITEMS_OFFSET, first_sample
        if self._by_sample:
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
