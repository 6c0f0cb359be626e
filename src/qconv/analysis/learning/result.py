"""What learning reports."""

from dataclasses import dataclass, field
from typing import Any

from qconv.profiles.keys import Table


@dataclass(frozen=True)
class Choice:
    """One choice of arithmetic, and what the dump says about it."""

    key: str
    value: Any
    """What the file says."""
    others: tuple[Any, ...] = ()
    """What fits the dump as well. The choice is settled if nothing does."""
    matters: bool = False
    """Whether one of those may give other bytes for this model."""
    layers: tuple[str, ...] = ()
    """The tensors that it is about, unless it is about all that its key covers."""


@dataclass(frozen=True)
class Learned:
    file: str | None
    """None if no rule fits, and so nothing was written."""
    extends: str
    settled: tuple[Choice, ...] = ()
    open: tuple[Choice, ...] = ()
    unexplained: str | None = None
    """The first tensor that no rule gives."""


@dataclass
class Findings:
    """What the two halves of learning hand over. Rules are written as the overrides of a file."""

    overrides: list[Table] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    rivals: dict[str, Table] = field(default_factory=dict)
    """By a description, further overrides that fit the dump and can give other bytes."""


class UnexplainedError(Exception):
    """Its argument is the tensor that no rule gives."""
