"""A kernel family says which work it can do and at what price, packs its constants, and writes its code."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from qconv.codegen.isa import Isa
from qconv.kernels.base import Constants, Kernel
from qconv.kernels.views import View


class Request(ABC):
    """A computation between views, which the planner asks the families to do."""

    @property
    @abstractmethod
    def views(self) -> dict[str, View]:
        """By the name under which the kernel finds each buffer."""

    @property
    def may_refuse(self) -> bool:
        """Whether the kernel needs `Emitter.refuse_if`."""
        return False

    @property
    def unpacked_bytes(self) -> int:
        """Of the weights that the kernel must pack, as the model holds them."""
        return 0


class Resources(NamedTuple):
    isa: Isa
    threads: int
    scratch_bytes: int = 0
    """What a kernel may take for a speed-up that it could do without."""
    tile: tuple[int, ...] = ()
    """If set, the only `tile_shape` that is of interest."""


@dataclass(frozen=True, eq=False)
class Step:
    """Tasks that may run in any order, or at once. Until the planner picks it, a step is an offer."""

    kernel: "KernelFamily"
    request: Request
    tasks: int
    work: float
    """An estimate in simple instructions."""
    scratch_bytes: int = 0
    nodes: tuple[str, ...] = ()


class KernelFamily(Kernel):
    @classmethod
    @abstractmethod
    def offers(cls, request: Any, resources: Resources) -> Iterator[Step]:
        """The ways, if any, in which this family can serve a request of its type."""

    @abstractmethod
    def pack(self, request: Any, isa: Isa) -> Constants:
        """The constants that `emit` reads. Only the offer that wins is packed."""

    def tables(self, request: Any) -> Constants:
        """Integers that follow the input's size. `emit` finds each as a buffer, apart from the constants."""
        return {}

    @property
    def tile_shape(self) -> tuple[int, ...]:
        """The choices that another input size must keep in order to share this code."""
        return ()
