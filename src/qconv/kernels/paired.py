"""Dense layers on x86's saturating byte multiply, made exact by choosing which inputs pair up.

That multiply does twice the work of the exact one, but clips the sum of two adjacent products at 16 bits. Two
weights whose sum is at most 128 in magnitude cannot clip, whatever the input. So each block of output channels
has its own order of inputs, within every 16, in which its pairs are safe. The few weights that find no safe partner
are left out, and added by extra steps at the end.
"""

from dataclasses import dataclass
from typing import Any

from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I64, Index, Pointer
from qconv.kernels.base import Emitter, aligned, ceil_div
from qconv.kernels.dense import Dense


@dataclass(frozen=True)
class Paired(Dense):
    """Its `run_length` is rounded up to a multiple of 16."""

    @property
    def depth(self) -> int:
        return len(self.runs) * self.run_length

    @property
    def stride(self) -> int:
        """Of one pixel's reordered inputs. An odd number of cache lines keeps the pixels in different sets."""
        return (ceil_div(self.depth + 16, 64) | 1) * 64

    @property
    def scratch_bytes(self) -> int:
        return aligned(self.band.nbytes) + self.tile.pixels * self.stride

    def reduce(
        self, k: Emitter, dot: Dot, state: list[Any], inputs: list[Pointer], weights: Pointer, block: Index
    ) -> None:
        start = k.buffer("scratch", dot.input) + aligned(self.band.nbytes)
        reordered = [start + pixel * self.stride for pixel in range(len(inputs))]
        for run in k.f.range(0, len(self.runs)):
            offset, place = self.run_start(k, run), run * self.run_length
            for at in k.f.range(0, self.run_length, 32):
                order = (k.constant("orders") + (block * self.depth + place + at)).load(32)
                for source, target in zip(inputs, reordered, strict=True):
                    values = (source + (offset + at)).load(32)
                    (target + (place + at)).store(k.isa.shuffle_bytes(k.f, values, order))

        self.tile.run(k, dot, state, reordered, weights, self.depth // dot.depth)

        ends = k.constant("extra_starts") + block
        for extra in k.f.range(ends.load(), (ends + 1).load(), 1, state):
            place = (k.constant("extra_places") + extra).load().to(I64)
            steps = (dot.broadcast(pixel + place, k.isa.lanes) for pixel in reordered)
            self.tile.step(k, dot, state, steps, k.constant("extra_weights") + extra * self.tile.step_size(k.isa, dot))

    def describe(self) -> str:
        return f"dense paired {self.tile.pixels}x{self.block_channels}{self.epilogue.describe()}"
