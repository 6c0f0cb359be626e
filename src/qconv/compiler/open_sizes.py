"""Routines that take their sizes at run time. A new input size then needs new tables, but seldom new code."""

from dataclasses import dataclass, field, replace
from functools import lru_cache

from qconv.codegen.vector.size import SizeRecorder, Sizing
from qconv.kernels.base import Emitter, Routine

_ANY_SIZE = 2**62
_ANY_NAME = "open_routine"


@dataclass(frozen=True)
class OpenRoutine:
    outline: Routine
    """With `_ANY_SIZE` for each size."""
    sizing: Sizing
    body: str = field(compare=False, repr=False)

    def text(self, name: str) -> str:
        return self.body.replace(_ANY_NAME, name)


@lru_cache(maxsize=256)
def _written_for(outline: Routine) -> list[OpenRoutine]:
    return []


def with_open_sizes(routine: Routine) -> tuple[OpenRoutine, list[int]]:
    """The routine that does the same, and what its buffer "sizes" must hold for that."""
    sizes: list[int] = []

    def taken_out(size: int) -> int:
        sizes.append(int(size))
        return _ANY_SIZE

    outline = replace(routine, kernel=routine.kernel.resized(taken_out))
    for known in (written := _written_for(outline)):
        if (table := known.sizing.table(sizes)) is not None:
            return known, table
    k = Emitter(routine)
    recorder = SizeRecorder(k.f, 1 + routine.buffers.index("sizes"))
    routine.kernel.resized(lambda size: recorder.given(int(size))).emit(k)
    written.append(new := OpenRoutine(outline, recorder.sizing(), k.f.text(_ANY_NAME)))
    return new, new.sizing.table(sizes) or []
