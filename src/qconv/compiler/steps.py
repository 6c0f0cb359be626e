"""A plan: buffers, and the steps that read and write them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from qconv.arithmetic.types import Array
from qconv.compiler.views import View
from qconv.graph.lowered import Node
from qconv.kernels.base import Constants, Kernel


@dataclass(frozen=True, eq=False)
class Buffer:
    kind: Literal["input", "output", "arena", "constant"]
    nbytes: int
    data: Array | None = None


@dataclass(frozen=True, eq=False)
class KernelStep:
    """Tasks that may run in any order, or at once."""

    kernel: Kernel
    tasks: int
    views: dict[str, View]
    pack: Callable[[], Constants]
    """Makes the constants. It is put off so that a plan is cheap, and so that they exist only once."""
    work: float
    """An estimate in simple instructions."""
    scratch_bytes: int = 0
    added_bytes: int = 0
    """How much larger the packed weights are than the model's own."""
    nodes: tuple[str, ...] = ()
    may_refuse: bool = False
    """Whether the kernel has a buffer "refusal": one int64, which it sets to 1 when it meets bad data."""


@dataclass(frozen=True, eq=False)
class ReferenceStep:
    node: Node
    views: dict[str, View]
    """The node's inputs in order, then "output"."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.node.output,)


Step = KernelStep | ReferenceStep


@dataclass(frozen=True, eq=False)
class Plan:
    buffers: tuple[Buffer, ...]
    """The inputs first, then the outputs, each in order and in C order."""
    steps: tuple[Step, ...]
    arena_offsets: dict[int, int]
    arena_bytes: int
    live_bytes: int
    """The most that is alive at once, and so the least that any arena could take."""

    @property
    def scratch_bytes(self) -> int:
        """What each thread needs for itself."""
        return max((step.scratch_bytes for step in self.steps if isinstance(step, KernelStep)), default=0)

    @property
    def work(self) -> float:
        return sum(step.work for step in self.steps if isinstance(step, KernelStep))
