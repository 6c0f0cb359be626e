"""The smallest keys of each row, by a knockout tournament: one pass to build it, and one path for each winner."""

from collections.abc import Iterator
from dataclasses import dataclass

from qconv.codegen.isa import Isa
from qconv.codegen.vector import I64, Index, Pointer, maximum, select
from qconv.kernels.base import Constants, Emitter
from qconv.kernels.family import KernelFamily, Request, Resources, Step
from qconv.kernels.views import View


@dataclass(frozen=True, eq=False)
class Ranking(Request):
    keys: View
    output: View
    """Like `keys` it is dense, with the rows along its last axis."""

    @property
    def views(self) -> dict[str, View]:
        return {"input": self.keys, "output": self.output}


@dataclass(frozen=True)
class Tournament(KernelFamily):
    """A task is one row. Node n of the tree holds the winner of nodes 2n and 2n + 1, or -1 if none is left."""

    length: int
    count: int

    @property
    def _rounds(self) -> int:
        return (self.length - 1).bit_length()

    @classmethod
    def offers(cls, request: Ranking, resources: Resources) -> Iterator[Step]:
        kernel = cls(request.keys.shape[-1], request.output.shape[-1])
        rows = request.keys.size // kernel.length
        yield Step(
            kernel, request, rows, rows * 12 * (kernel.length + kernel.count * kernel._rounds), 16 << kernel._rounds
        )

    def pack(self, request: Ranking, isa: Isa) -> Constants:
        return {}

    def emit(self, k: Emitter) -> None:
        f, tree, leaves = k.f, k.buffer("scratch", I64), 1 << self._rounds
        keys = k.buffer("input", I64) + f.index * self.length
        for leaf in f.range(0, leaves):
            (tree + leaves + leaf).store(select(f.scalar(leaf) < self.length, f.scalar(leaf), -1))
        for back in f.range(1, leaves):
            _play(keys, tree, leaves - back)
        for place in f.range(0, self.count):
            winner = (tree + 1).load()
            (k.buffer("output", I64) + (f.index * self.count + place)).store(winner)
            (tree + leaves + winner).store(f.scalar(-1))
            for level in f.range(1, self._rounds + 1):
                _play(keys, tree, (winner + leaves) >> level)

    def describe(self) -> str:
        return "top-k"


def _play(keys: Pointer, tree: Pointer, node: Index) -> None:
    left, right = ((tree + (2 * node + side)).load() for side in (0, 1))
    smaller = (keys + maximum(right, 0)).load() < (keys + maximum(left, 0)).load()
    (tree + node).store(select((right >= 0) & ((left < 0) | smaller), right, left))
