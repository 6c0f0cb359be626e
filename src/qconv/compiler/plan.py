"""A plan: buffers, and the steps that read and write them."""

from dataclasses import dataclass
from typing import Literal

from qconv.arithmetic.types import Array
from qconv.kernels.family import Step


@dataclass(frozen=True, eq=False)
class Buffer:
    kind: Literal["input", "output", "arena", "constant"]
    nbytes: int
    data: Array | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    buffers: tuple[Buffer, ...]
    """The inputs first, then the outputs, each in order and in C order."""
    steps: tuple[Step, ...]
    arena_offsets: dict[int, int]
    arena_bytes: int
    live_bytes: int
    """The most that is alive at once, and so the least that any arena could take."""
    tuned_elements: int
    """As in `Artifact`."""

    @property
    def scratch_bytes(self) -> int:
        """What each thread needs for itself."""
        return max((step.scratch_bytes for step in self.steps), default=0)

    @property
    def work(self) -> float:
        return sum(step.work for step in self.steps)
