"""What an executable tells `inspect` and `bench` about itself."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StepSummary:
    nodes: tuple[str, ...]
    """The outputs of the lowered nodes that this step computes, or prepares for."""
    kernel: str
    native: bool


@dataclass(frozen=True)
class Summary:
    isa: str
    arena_bytes: int
    constant_bytes: int
    stretches: int
    steps: tuple[StepSummary, ...]
