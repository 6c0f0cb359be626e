"""The native loop that runs a model's steps, on the calling thread and on any workers that join it.

Work is handed out as tickets from one counter. A ticket is a whole sample if there are enough to go round, and
otherwise one task of one step, which waits until every ticket of the earlier steps is done. Nobody waits for a
worker to arrive, so the caller can always finish alone.
"""

from dataclasses import dataclass
from enum import IntEnum

from qconv.codegen.vector import I64, U8, Function, Index, Pointer, Value, select
from qconv.compiler.artifact import FIRST_PORT, Job, SlotRow, StepRow, TicketRow
from qconv.kernels.base import Emitter, Kernel

_SPINS_PER_YIELD = 256
_LINGERING_SPINS = 8192


def _field(row: Pointer, field: IntEnum) -> Value:
    return (row + int(field)).load()


@dataclass(frozen=True)
class Driver(Kernel):
    """Its index is the worker's number. The caller is 0, and returns once everything is done."""

    most_operands: int
    """Of any step."""

    def emit(self, k: Emitter) -> None:
        f, job = k.f, k.f.table
        left, done = job + Job.TICKETS_LEFT, job + Job.TICKETS_DONE
        is_caller = f.index.equals(0)
        with f.when(is_caller):
            _bind_ports(f)
            with f.when(_field(job, Job.BY_SAMPLE).equals(0)):
                for ticket in f.range(0, _field(job, Job.TICKETS)):
                    (job.load_pointer(Job.TAKEN, I64) + ticket).store(f.scalar(0))
            done.store_release(f.scalar(0))
            left.store_release(_field(job, Job.TICKETS))
        # A worker lingers for a moment, because waking it for the next call would take longer.
        spins = [f.scalar(0)]
        with f.loop(spins) as repeat_if:
            has_work = left.load_acquire() > 0
            with f.when(has_work):
                # The job's other fields may change unless this thread holds a ticket.
                claimed = left.fetch_add(-1)
                with f.when(claimed > 0):
                    self._serve(k, _field(job, Job.TICKETS) - claimed)
                    done.fetch_add(1)
            with f.when((has_work | is_caller) ^ 1):
                self._relax(k, spins[0])
            spins[0] = (spins[0] + 1) * (has_work ^ 1).to(I64)
            repeat_if(has_work | ((is_caller ^ 1) & (spins[0] < _LINGERING_SPINS)))
        with f.when(is_caller):
            self._wait(k, _field(job, Job.TICKETS))

    def _serve(self, k: Emitter, ticket: Value) -> None:
        f, job = k.f, k.f.table
        steps, sample = job.load_pointer(Job.STEPS, I64), _field(job, Job.FIRST_SAMPLE)
        by_sample, pointers = _field(job, Job.BY_SAMPLE) > 0, f.stack_array(self.most_operands)
        with f.when(by_sample):
            for index in f.range(0, _field(job, Job.STEP_COUNT)):
                step = steps + index * StepRow.SIZE
                _run_tasks(f, pointers, step, sample + ticket, 0, _field(step, StepRow.TASKS))
        with f.when(by_sample ^ 1):
            rows = job.load_pointer(Job.TICKET_ROWS, I64)
            row = rows + _take_nearest(f, rows + ticket * TicketRow.SIZE) * TicketRow.SIZE
            self._wait(k, _field(row, TicketRow.TICKETS_BEFORE_STEP))
            step = steps + _field(row, TicketRow.STEP) * StepRow.SIZE
            _run_tasks(f, pointers, step, sample, _field(row, TicketRow.FIRST_TASK), _field(row, TicketRow.END_TASK))

    def _wait(self, k: Emitter, tickets: Value) -> None:
        spins = [k.f.scalar(0)]
        with k.f.loop(spins) as repeat_if:
            waiting = (k.f.table + Job.TICKETS_DONE).load_acquire() < tickets
            with k.f.when(waiting):
                self._relax(k, spins[0])
            spins[0] += 1
            repeat_if(waiting)

    def _relax(self, k: Emitter, spins: Value) -> None:
        k.isa.pause(k.f)
        # The thread that holds things up may be waiting for this core.
        with k.f.when((spins % _SPINS_PER_YIELD).equals(_SPINS_PER_YIELD - 1)):
            k.f.call(k.f.table.load_pointer(Job.YIELD, U8), k.f.table, 0)

    def describe(self) -> str:
        return "driver"


def _bind_ports(f: Function) -> None:
    """Asking NumPy for these addresses from Python would take longer than the smallest models do."""
    arrays, slots = f.table.load_pointer(Job.ARRAYS, I64), f.table.load_pointer(Job.SLOTS, I64)
    for port in f.range(0, _field(f.table, Job.PORTS)):
        data = (arrays.load_pointer(port, U8) + _field(f.table, Job.DATA_OFFSET)).view(I64)
        (slots + (port + FIRST_PORT) * SlotRow.SIZE + SlotRow.ADDRESS).store(data.load())


def _take_nearest(f: Function, row: Pointer) -> Value:
    """A ticket is good for any row of its step. Each thread starts from its own share, which its cache still holds."""
    first, count = _field(row, TicketRow.TICKETS_BEFORE_STEP), _field(row, TicketRow.TICKETS_IN_STEP)
    start = count * f.index // _field(f.table, Job.THREADS)
    # Odd threads walk their share backwards, so that two neighbours meet wherever their speeds decide.
    backwards = (f.index & 1).equals(1)
    step = select(backwards, count - 1, 1)
    end = count * (f.index + 1) // _field(f.table, Job.THREADS)
    place = [select(backwards, end + step, start) % count]
    with f.loop(place) as repeat_if:
        found, flag = first + place[0], f.table.load_pointer(Job.TAKEN, I64) + (first + place[0])
        place[0] = (place[0] + step) % count
        repeat_if(flag.fetch_add(1) > 0)
    return found


def _run_tasks(f: Function, pointers: Pointer, step: Pointer, sample: Value, first: Index, end: Value) -> None:
    operands, slots = step.load_pointer(StepRow.OPERANDS, I64), f.table.load_pointer(Job.SLOTS, I64)
    for index in f.range(0, _field(step, StepRow.OPERAND_COUNT)):
        slot, offset = slots + (operands + index * 2).load() * SlotRow.SIZE, (operands + index * 2 + 1).load()
        offset += sample * _field(slot, SlotRow.SAMPLE_STRIDE) + f.index * _field(slot, SlotRow.WORKER_STRIDE)
        pointers.store_pointer(index, slot.load_pointer(SlotRow.ADDRESS, U8) + offset)
    for task in f.range(first, end):
        f.call(step.load_pointer(StepRow.FUNCTION, U8), pointers, task)
