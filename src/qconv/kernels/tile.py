"""The register tile at the centre of the dense kernels: pixels by output channels, summed over a run of inputs."""

from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import F32, I16, I32, I64, Element, Function, Index, Pointer, Value, clamp
from qconv.kernels.base import Constants, Emitter, Resize, ceil_div

DotKind: TypeAlias = Literal[
    "words", "pairs", "bytes", "matrix", "long", "clipped-bytes", "clipped-words", "fused", "unfused"
]
_MOST_STEPS_WITHOUT_LOOP = 12
_OPEN_PREFETCH_LINES = 2


def dot_of(isa: Isa, kind: DotKind, element: Element = F32) -> Dot:
    """Only an "unfused" dot, a plain multiply and add, is of any `element`."""

    def long(f: Function, sums: Value, x: Value, w: Value) -> Value:
        return f.settle(sums + isa.pair_products(f, x, w).to(I64))

    def clipped(f: Function, sums: Value, x: Value, w: Value) -> Value:
        return f.settle(sums + clamp(isa.pair_products(f, x, w), *I16.range))

    dot = {
        "words": isa.word_dot,
        "bytes": isa.byte_dot,
        "matrix": isa.matrix_dot,
        "long": Dot(I16, I16, 2, long, cost=5, spare_registers=isa.registers // 2),
        "clipped-bytes": isa.clipping_dot,
        "clipped-words": Dot(I16, I16, 2, clipped, cost=4, spare_registers=3),
        "pairs": isa.pair_dot,
        "fused": Dot(F32, F32, 1, lambda f, sums, x, w: f.settle(isa.fma(x, w, sums)), cost=1 if isa.has_fma else 16),
        "unfused": Dot(
            element, element, 1, lambda f, sums, x, w: sums + x * w, cost=2, spare_registers=isa.registers // 2
        ),
    }[kind]
    assert dot is not None
    return dot


@dataclass(frozen=True)
class Tile:
    pixels: int
    vectors: int
    stored: Element
    """The packed weights' type. Bytes are widened in the loop if the dot takes words."""
    prefetch_bytes: int = 0
    """How much of the next block of weights to ask for in each round of the inner loop."""

    def resized(self, resize: Resize) -> Self:
        return replace(self, prefetch_bytes=self.prefetch_bytes and resize(self.prefetch_bytes))

    def step(self, k: Emitter, dot: Dot, state: list[Any], inputs: Iterable[Value], weights: Pointer) -> None:
        """One dot product for every sum. `state` holds the sums, then the pointer to prefetch from."""
        count, vectors = k.isa.lanes * dot.depth, len(state[:-1]) // self.pixels
        row = [(weights + vector * count).load(count).to(dot.weight) for vector in range(vectors)]
        dot.accumulate(k.f, state, inputs, row)

    def step_size(self, isa: Isa, dot: Dot) -> int:
        """The packed weights that one step consumes."""
        return self.vectors * isa.lanes * dot.depth

    def run(
        self, k: Emitter, dot: Dot, state: list[Any], inputs: Sequence[Pointer], weights: Pointer, steps: int
    ) -> None:
        """`steps` steps along each pixel's inputs."""
        size, is_fixed = self.step_size(k.isa, dot), isinstance(steps, int)

        def unrolled(first: Index, count: int, w: Pointer) -> None:
            x = [pointer + first * dot.depth for pointer in inputs]
            for step in range(count):
                values = (dot.broadcast(pointer + step * dot.depth, k.isa.lanes) for pointer in x)
                self.step(k, dot, state, values, w + step * size)

        lines = ceil_div(self.prefetch_bytes, 64) if isinstance(self.prefetch_bytes, int) else _OPEN_PREFETCH_LINES
        looped = 0 if is_fixed and steps <= _MOST_STEPS_WITHOUT_LOOP else steps - steps % dot.unroll
        # Carried round the loop, since working it out from the counter takes an instruction more.
        state.append(weights)
        for first in k.f.range(0, looped, dot.unroll, state):
            w = state.pop()
            for line in range(lines):
                (state[-1] + 64 * line).prefetch()
            state[-1] += self.prefetch_bytes
            unrolled(first, dot.unroll, w)
            state.append(w + dot.unroll * size)
        state.pop()
        for first in [looped] if is_fixed else k.f.range(looped, steps, 1, state):
            unrolled(first, steps - looped if is_fixed else 1, weights + first * size)

    def pack(self, isa: Isa, dot: Dot, weights: Array) -> Array:
        """[..., channel of a block, depth] as [..., step, channel, depth within the step], with zeros in the gaps."""
        *blocks, channels, depth = weights.shape
        gaps = [(0, 0)] * len(blocks) + [(0, self.vectors * isa.lanes - channels), (0, -depth % dot.depth)]
        padded = np.pad(weights, gaps) if any(after for _, after in gaps) else weights
        stored = np.ascontiguousarray(padded, self.stored.dtype_name)
        # Moving a step's weights as one wide integer is several times quicker than moving them one by one.
        steps = stored.view(f"i{dot.depth * self.stored.bytes}")
        return np.ascontiguousarray(steps.swapaxes(-1, -2)).view(stored.dtype)


def zero_sums(k: Emitter, count: int, element: Element = I32) -> list[Value]:
    return [k.f.constant(element, 0, k.isa.lanes)] * count


def sum_in_blocks(
    k: Emitter, zeros: list[Value], blocks: int, add_term: Callable[[list[Any], Index], None]
) -> list[Value]:
    """A tile of float sums in a `ProductOrder`, whose blocks start and end where the table "ends" says."""
    totals = list(zeros)
    for block in k.f.range(0, blocks, 1, totals):
        ends, state = k.buffer("ends", I64) + block, list(zeros)
        end = (ends + 1).load()
        state.append(ends.load())
        with k.f.loop(state) as repeat_if:
            add_term(state, state[-1])
            state[-1] += 1
            repeat_if(state[-1] < end)
        totals[:] = [total + part for total, part in zip(totals, state, strict=False)]
    return totals


def block_ends(blocks: Sequence[Sized]) -> Constants:
    return {"ends": np.cumsum([0, *map(len, blocks)], dtype=np.int64)}
