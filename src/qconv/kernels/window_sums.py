"""Lets weights with a zero point stay bytes, although their distances from it may take nine bits.

sum(x * (w - zero point)) = sum(x * byte) + excess * sum(x), where `byte` is the weight as int8 and `excess` is the same
for a whole channel. The last sum is the same for every channel, so a task works it out once for each of its windows.
"""

from collections.abc import Sequence

import numpy as np

from qconv.arithmetic.types import Array
from qconv.codegen.isa import Isa
from qconv.codegen.isa.dot import Dot
from qconv.codegen.vector import I32, I64, Index, Pointer, Value
from qconv.kernels.band import Band
from qconv.kernels.base import Constants, Emitter, ceil_div, dot_product
from qconv.kernels.convolution import Convolution


def window_sum_cost(isa: Isa, dot: Dot, runs: int, run_length: int) -> float:
    """For each pixel."""
    return runs * (ceil_div(run_length, dot.depth * isa.lanes) * (dot.cost + 2) + 3) + 12


def pack_window_sums(conv: Convolution, isa: Isa, dot: Dot, run_length: int, lanes: Array) -> Constants:
    ones = np.pad(np.ones(run_length, dot.weight.dtype_name), (0, -run_length % (dot.depth * isa.lanes)))
    return {"ones": ones, "excess": conv.excess[lanes].astype(np.int32)}


def sum_windows(
    k: Emitter, dot: Dot, band: Band, staged: Pointer, rows: Index, runs: int, run_length: int, target: Pointer
) -> None:
    """Store the sum of each window of a band, row after row. The table "runs" says where its inputs lie."""
    f, width, count = k.f, band.output_size[2], dot.depth * k.isa.lanes
    for row in f.range(0, rows):
        for column in f.range(0, width):
            window, state = staged + dot_product((row, column), band.output_steps), [f.constant(I32, 0, k.isa.lanes)]
            for run in f.range(0, runs, 1, state):
                inputs = window + (k.buffer("runs", I64) + run).load()
                for at in f.range(0, run_length, count, state):
                    ones = (k.constant("ones") + at).load(count)
                    state[0] = dot.multiply_add(f, state[0], (inputs + at).load(count), ones)
            (total,) = state
            while total.lanes > 1:
                low, high = total.split(total.lanes // 2)
                total = low + high
            (target + (row * width + column)).store(total)


def with_excess(k: Emitter, sums: Sequence[Value], windows: Sequence[Pointer], position: Index) -> list[Value]:
    """A tile's sums, made whole. `windows` points at each pixel's sum of inputs."""
    lanes, vectors = k.isa.lanes, len(sums) // len(windows)
    excess = k.constant("excess") + position
    return [
        total + (excess + at % vectors * lanes).load(lanes, fresh=True) * windows[at // vectors].load()
        for at, total in enumerate(sums)
    ]
