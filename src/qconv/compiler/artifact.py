"""What compilation yields: plain data, which is all that running and caching see. It imports none of the compiler."""

import json
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qconv.arithmetic.types import Array, DType
from qconv.graph.tensor import Shape

if TYPE_CHECKING:
    from qconv.graph.lowered import Graph

ARENA, SCRATCH, REFUSAL, FAULT, WEIGHTS, CONSTANTS, FIRST_PORT = range(7)
"""Slots: the blocks of memory that operands point into. The inputs and then the outputs come last."""


class Job(IntEnum):
    """Places in the table that the driver is called with. The two counters have a cache line each."""

    TICKETS_LEFT = 0
    TICKETS_DONE = 8
    TICKETS = 16
    BY_SAMPLE = 17
    FIRST_SAMPLE = 18
    STEPS = 19
    STEP_COUNT = 20
    TICKET_ROWS = 21
    SLOTS = 22
    YIELD = 23
    TAKEN = 24
    """A flag for each ticket row."""
    THREADS = 25
    ARRAYS = 26
    """Points at the addresses of the call's NumPy arrays, one for each port."""
    PORTS = 27
    DATA_OFFSET = 28
    """Where such an array keeps the address of its elements."""
    SIZE = 32


class StepRow(IntEnum):
    FUNCTION = 0
    OPERANDS = 1
    """Pairs of a slot and a byte offset."""
    OPERAND_COUNT = 2
    TASKS = 3
    SIZE = 4


class TicketRow(IntEnum):
    STEP = 0
    FIRST_TASK = 1
    END_TASK = 2
    TICKETS_BEFORE_STEP = 3
    TICKETS_IN_STEP = 4
    SIZE = 5


class SlotRow(IntEnum):
    ADDRESS = 0
    SAMPLE_STRIDE = 1
    WORKER_STRIDE = 2
    SIZE = 3


class Port(NamedTuple):
    """An input or an output, in C order."""

    name: str
    shape: Shape
    dtype: DType


def ports(graph: "Graph", names: Sequence[str]) -> tuple[Port, ...]:
    return tuple(Port(name, graph.tensors[name].shape, graph.tensors[name].dtype) for name in names)


class CompiledStep(NamedTuple):
    routine: int
    """Its place among the artifact's objects."""
    operands: list[int]
    """The slot, then the byte offset, of each pointer that the routine takes."""
    tasks: int
    tickets: int
    """How many shares the threads of one sample make of the tasks."""
    family: str
    kernel: str
    tile_shape: list[int]
    nodes: list[str]


class Artifact(NamedTuple):
    weights: Array
    """What is packed for the steps that have weights, as bytes. Other input sizes mostly have the same."""
    constants: Array
    """All other constants and tables."""
    objects: tuple[bytes, ...]
    """The object code of each routine. The driver is last."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    steps: tuple[CompiledStep, ...]
    symbols: list[str]
    """The function that each object defines."""
    weights_digest: str
    isa: str
    triple: str
    features: list[str]
    arena_bytes: int
    live_bytes: int
    """The most that is alive at once, and so the least that any arena could take."""
    scratch_bytes: int
    """What each thread needs for itself."""
    sample_threads: int
    """How many threads share one sample."""
    stack_threads: int
    """How many take whole samples, each with an arena of its own."""
    work: float
    """Of one sample, as an estimate in simple instructions."""
    tuned_elements: int
    """Of the inputs for which its kernels were last compared with the alternatives."""
    has_flags: bool
    """Whether any step may set `REFUSAL`, for bad data, or `FAULT`, in a checked build."""

    def to_parts(self) -> list[bytes | memoryview]:
        """All but the weights."""
        return [self.constants.data, json.dumps(self[3:], default=_plain).encode(), *self.objects]

    @classmethod
    def from_parts(cls, weights: Array, parts: Sequence[Array]) -> "Artifact":
        constants, record, *objects = parts
        inputs, outputs, steps, *rest = json.loads(record.tobytes())
        code, table = tuple(code.tobytes() for code in objects), tuple(CompiledStep(*step) for step in steps)
        return cls(weights, constants, code, _ports(inputs), _ports(outputs), table, *rest)


class Sizes(NamedTuple):
    """What the compiler knows of a model's other input sizes."""

    are_open: bool = False
    """Whether more are expected. Kernels then take their sizes at run time."""
    earlier: Artifact | None = None
    """For another size. Its choices are kept where that costs little, so that its code serves again."""


FIXED_SIZES = Sizes()


def _plain(value: DType | np.generic) -> object:
    return value.name if isinstance(value, np.dtype) else value.item()


def _ports(rows: list[Any]) -> tuple[Port, ...]:
    return tuple(Port(name, tuple(shape), np.dtype(dtype)) for name, shape, dtype in rows)
